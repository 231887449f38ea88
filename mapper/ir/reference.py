"""A plain float interpreter of a graph: what each primitive means, for tests and for checking rewrites."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from mapper.ir.graph import FloatWeights, Graph, Stage
from mapper.ir.moves import moved
from snapshot_format import operators as ops
from snapshot_format.expression import evaluate
from snapshot_format.layer import PREVIOUS
from snapshot_format.numbers import INTEGER_RANGES, NumberType, Shape

Values = NDArray[np.float64]

_BINARY: Final[dict[str, Any]] = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide, "max": np.maximum, "min": np.minimum,
    "prelu": lambda x, slope: np.where(x < 0, x * slope, x),
}  # fmt: skip
_REDUCTIONS: Final[dict[str, Any]] = {"mean": np.mean, "sum": np.sum, "max": np.max, "min": np.min}


def run_graph(graph: Graph, inputs: Mapping[str, NDArray[Any]]) -> dict[str, Values]:
    """Every input and every stage's result, for a graph not yet quantized. A `given_type` rounds as the model would."""
    values = {name: tensor.data.astype(np.float64) for name, tensor in graph.tensors.items() if tensor.data is not None}
    values |= {name: _rounded(inputs[name].astype(np.float64), graph.tensors[name].given_type) for name in graph.inputs}
    for layer in graph.layers:
        previous = ""
        for stage in layer.stages:
            names = [previous if operand == PREVIOUS else layer.inputs[operand] for operand in stage.operands]
            input_type = graph.tensors[layer.inputs[0]].given_type
            values[stage.name] = run_stage(
                stage, [values[name] for name in names], graph.tensors[layer.output].shape, input_type
            )
            previous = stage.name
    return values


def run_stage(stage: Stage, operands: Sequence[Values], shape: Shape, input_type: NumberType | None = None) -> Values:
    """`shape` matters only to sliding windows, and `input_type` only to integer weights."""
    with np.errstate(all="ignore"):
        if isinstance(stage.operator, ops.Conv):
            result = _conv(stage.operator, operands[0], *_real_weights(stage, input_type), shape)
        else:
            result = _compute(stage.operator, operands, shape)
    if stage.minimum is not None or stage.maximum is not None:
        result = np.clip(result, stage.minimum, stage.maximum)
    return _rounded(result, stage.given_type)


def _rounded(values: Values, kind: NumberType | None) -> Values:
    if kind is None:
        return values
    codes = np.clip(np.rint(values / kind.scale) + kind.zero_point, *INTEGER_RANGES[kind.dtype])
    return np.asarray((codes - kind.zero_point) * kind.scale)


def _compute(operator: ops.Operator, operands: Sequence[Values], shape: Shape) -> Values:
    x = operands[0]
    match operator:
        case ops.MatMul():
            result = _matmul(operator, x, operands[1])
        case ops.Pool():
            result = _pool(operator, x, shape)
        case ops.Elementwise(function):
            result = _BINARY[function](x, operands[1])
        case ops.Lookup(steps):
            result = evaluate(steps, x)
        case ops.Reduce(reduction, axes):
            result = _REDUCTIONS[reduction](x, axis=axes, keepdims=True)
        case ops.Softmax(axes):
            powers = np.exp(x - x.max(axes, keepdims=True))
            result = powers / powers.sum(axes, keepdims=True)
        case ops.Normalize(axes, epsilon, subtract_mean, floor):
            centred = x - x.mean(axes, keepdims=True) if subtract_mean else x
            result = centred / np.sqrt(np.maximum((centred**2).mean(axes, keepdims=True) + epsilon, floor))
        case ops.Resize(rows, width):
            result = _interpolated(_interpolated(x, rows).swapaxes(0, 1), width).swapaxes(0, 1)
        case ops.Move():
            result = moved(operator, x)
        case ops.Concat(axis):
            result = np.concatenate(operands, axis)
    return result


def _real_weights(stage: Stage, input_type: NumberType | None) -> tuple[NDArray[Any], NDArray[Any]]:
    weights = stage.weights
    if isinstance(weights, FloatWeights):
        return weights.values, weights.bias
    assert weights is not None and input_type is not None
    steps = weights.values - weights.zero_points[:, None, None, None]
    return steps * weights.scales[:, None, None, None], weights.bias * weights.scales * input_type.scale


def _taps(window: ops.Window, x: Values, shape: Shape, fill: float) -> Iterator[tuple[int, int, Values]]:
    """For each place in the window, what every output sees there."""
    ends = [(shape[i] - 1) * window.stride[i] + 1 for i in (0, 1)]
    after = [
        max(ends[i] + (window.size[i] - 1) * window.dilation[i] - window.pad_before[i] - x.shape[i], 0) for i in (0, 1)
    ]
    padded = np.pad(x, [*zip(window.pad_before, after, strict=True), (0, 0)], constant_values=fill)
    for row, column in itertools.product(*map(range, window.size)):
        shifted = padded[row * window.dilation[0] :, column * window.dilation[1] :]
        yield row, column, shifted[: ends[0] : window.stride[0], : ends[1] : window.stride[1]]


def _conv(operator: ops.Conv, x: Values, weights: NDArray[Any], bias: NDArray[Any], shape: Shape) -> Values:
    groups = operator.groups
    total = np.zeros((groups, shape[0] * shape[1], shape[2] // groups))
    for row, column, seen in _taps(operator.window, x, shape, 0.0):
        matrices = weights[:, row, column].reshape(groups, shape[2] // groups, -1).swapaxes(1, 2)
        total += seen.reshape(shape[0] * shape[1], groups, -1).swapaxes(0, 1) @ matrices.astype(np.float64)
    return np.asarray(total.swapaxes(0, 1).reshape(shape) + bias)


def _pool(operator: ops.Pool, x: Values, shape: Shape) -> Values:
    window = operator.window
    if operator.function == "max":
        return np.asarray(np.max([seen for _, _, seen in _taps(window, x, shape, -np.inf)], axis=0))
    counts = []
    for axis in (0, 1):
        starts = np.arange(shape[axis]) * window.stride[axis] - window.pad_before[axis]
        places = starts[:, None] + np.arange(window.size[axis]) * window.dilation[axis]
        counted = (places >= -operator.counted_pads[axis]) & (places < x.shape[axis] + operator.counted_pads[axis + 2])
        counts.append(counted.sum(axis=1))
    return np.asarray(sum(seen for _, _, seen in _taps(window, x, shape, 0.0)) / np.outer(*counts)[:, :, None])


def _matmul(operator: ops.MatMul, first: Values, second: Values) -> Values:
    left, right = (
        (each.reshape(len(each), operator.heads, -1) if packed else each).swapaxes(0, 1)
        for each, packed in zip((first, second), operator.packed, strict=False)
    )
    product = (left @ (right.swapaxes(1, 2) if operator.transpose_second else right)).swapaxes(0, 1) * operator.factor
    return product.reshape(len(product), 1, -1) if operator.packed[2] else product


def _interpolated(x: Values, positions: Sequence[float]) -> Values:
    places = np.array(positions)
    below, above = np.floor(places).astype(int), np.ceil(places).astype(int)
    share = (places - below)[:, None, None]
    return np.asarray(np.where(share > 0, x[below] * (1 - share) + x[above] * share, x[below]))
