"""Each primitive in float64, straight from its definition: the oracle for both the compiler and the emulator.

It shares no arithmetic with either of them.
"""

import functools
import itertools
import math
from typing import assert_never

import numpy as np

from mapper.ir.graph import BlockWeights, IntegerWeights
from snapshot_format import operators as ops
from snapshot_format.layer import PREVIOUS
from snapshot_format.numbers import INTEGER_RANGES

_FUNCTIONS = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide, "pow": np.power, "max": np.maximum,
    "min": np.minimum, "neg": np.negative, "abs": np.abs, "exp": np.exp, "log": np.log, "sqrt": np.sqrt,
    "tanh": np.tanh, "sin": np.sin, "cos": np.cos,
    "erf": np.vectorize(math.erf, otypes=[float]),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "softplus": lambda x: np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x))),
    "prelu": lambda x, slope: np.where(x < 0, x * slope, x),
    "if_negative": lambda test, then, otherwise: np.where(test < 0, then, otherwise),
}  # fmt: skip


def reals(codes, number_type):
    return (codes.astype(np.float64) - number_type.zero_point) * number_type.scale


def nearest_bf16(values):
    fractions, exponents = np.frexp(values)
    return np.ldexp(np.rint(fractions * 256), exponents - 8)


def run_graph(graph, inputs):
    """Every input and every stage's result, for a graph not yet quantized. A `given_type` rounds as the model would."""
    values = {name: tensor.data.astype(np.float64) for name, tensor in graph.tensors.items() if tensor.data is not None}
    values |= {name: _rounded(inputs[name].astype(np.float64), graph.tensors[name].given_type) for name in graph.inputs}
    for layer in graph.layers:
        result = None
        for stage in layer.stages:
            operands = [result if operand == PREVIOUS else values[layer.inputs[operand]] for operand in stage.operands]
            weights = stage.weights and _real_weights(stage.weights, graph.tensors[layer.inputs[0]].given_type)
            exact = run_stage(stage, operands, graph.tensors[layer.output].shape, weights)
            values[stage.name] = result = _rounded(exact, stage.given_type)
    return values


def run_stage(stage, operands, shape, weights=None, narrow=lambda values: values):
    """One sample's result, clamped but not rounded. `weights` are a Conv's values and bias.

    `narrow` rounds what a recurrent cell multiplies.
    """
    with np.errstate(all="ignore"):
        result = _compute(stage.operator, operands, shape, weights, narrow)
    least = -math.inf if stage.minimum is None else stage.minimum
    return np.clip(result, least, math.inf if stage.maximum is None else stage.maximum)


def _rounded(values, number_type):
    if number_type is None:
        return values
    codes = np.rint(values / number_type.scale) + number_type.zero_point
    return reals(np.clip(codes, *INTEGER_RANGES[number_type.dtype]), number_type)


def _compute(operator, operands, shape, weights, narrow):
    x = operands[0]
    match operator:
        case ops.Conv():
            return _conv(operator, x, *weights, shape)
        case ops.MatMul():
            return _matmul(operator, *operands, shape)
        case ops.Pool():
            return _pool(operator, x, shape)
        case ops.Elementwise(function):
            return _FUNCTIONS[function](*operands)
        case ops.Lookup(steps):
            return _lookup(steps, x)
        case ops.Reduce(function, axes):
            return getattr(np, function)(x, axes, keepdims=True)
        case ops.Softmax(axes):
            powers = np.exp(x - x.max(axes, keepdims=True))
            return powers / powers.sum(axes, keepdims=True)
        case ops.Normalize(axes, epsilon, subtract_mean, floor):
            centred = x - x.mean(axes, keepdims=True) if subtract_mean else x
            return centred / np.sqrt(np.maximum((centred**2).mean(axes, keepdims=True) + epsilon, floor))
        case ops.Recurrent():
            return _recurrent(operator, narrow, *operands)
        case ops.Resize(rows, width):
            return _interpolated(_interpolated(x, rows).swapaxes(0, 1), width).swapaxes(0, 1)
        case ops.Move(first, digits):
            offsets = np.ix_(*(np.arange(extent) * step for axis in digits for extent, step in axis))
            return np.reshape(x.ravel()[first + sum(offsets)], shape)
        case ops.Concat(axis):
            return np.concatenate(operands, axis)
        case _:
            assert_never(operator)


def _recurrent(operator, narrow, sums, weights, state, running=None):
    f, g, h, *_ = [functools.partial(_lookup, steps) for steps in operator.activations] + [None] * 2
    weights = narrow(weights)[:, 0].reshape(-1, operator.gates, state.shape[-1])
    matrices, vectors = weights[:-1].swapaxes(0, 1), weights[-1]
    hidden, cell, rows = state[0], state[-1], []
    for step, row in enumerate(sums):
        given = row.reshape(len(row), operator.gates, -1).swapaxes(0, 1)
        total, new_cell = given + narrow(hidden) @ matrices, cell
        if operator.cell == "rnn":
            new = f(total[0])
        elif operator.cell == "gru":
            z, r = f(total[0]), f(total[1])
            late = r * (narrow(hidden) @ matrices[2] + vectors[2])
            new = (1 - z) * g(given[2] + (late if operator.resets_product else narrow(r * hidden) @ matrices[2]))
            new = new + z * hidden
        else:
            i = f(total[0] + vectors[0] * cell)
            new_cell = (1 - i if operator.couples_gates else f(total[2] + vectors[2] * cell)) * cell + i * g(total[3])
            new = f(total[1] + vectors[1] * new_cell) * h(new_cell)
        goes = True if running is None else running[step] >= 0.5
        hidden, cell = np.where(goes, new, hidden), np.where(goes, new_cell, cell)
        rows.append(hidden)
    return np.stack([*rows, cell] if operator.cell == "lstm" else rows)


def _lookup(steps, x):
    values = [x]
    for step in steps:
        operands = [values[index] for index in step.operands]
        values.append(
            np.float64(step.constant) if step.function == "constant" else _FUNCTIONS[step.function](*operands)
        )
    return np.broadcast_to(values[-1], x.shape)


def _real_weights(weights, input_type):
    if isinstance(weights, BlockWeights):
        block = np.arange(weights.values.shape[-1]) // weights.size
        return (weights.values - weights.zero_points[:, None, None, block]) * weights.scales[
            :, None, None, block
        ], weights.bias
    if not isinstance(weights, IntegerWeights):
        return weights.values, weights.bias
    steps = weights.values - weights.zero_points[:, None, None, None]
    return steps * weights.scales[:, None, None, None], weights.bias * weights.scales * input_type.scale


def _taps(window, x, shape, fill):
    """For each place in the window, what every output sees there."""
    ends = [(shape[i] - 1) * window.stride[i] + 1 for i in (0, 1)]
    after = [
        max(ends[i] + (window.size[i] - 1) * window.dilation[i] - window.pad_before[i] - x.shape[i], 0) for i in (0, 1)
    ]
    padded = np.pad(x, [*zip(window.pad_before, after, strict=True), (0, 0)], constant_values=fill)
    for row, column in itertools.product(*map(range, window.size)):
        shifted = padded[row * window.dilation[0] :, column * window.dilation[1] :]
        yield row, column, shifted[: ends[0] : window.stride[0], : ends[1] : window.stride[1]]


def _conv(operator, x, weights, bias, shape):
    groups, border = operator.groups, np.array(operator.border or 0, x.dtype)
    total = np.zeros((groups, shape[0] * shape[1], shape[2] // groups))
    for row, column, seen in _taps(operator.window, x - border, shape, 0.0):
        seen = seen + border
        matrices = weights[:, row, column].reshape(groups, shape[2] // groups, -1).swapaxes(1, 2)
        total += seen.reshape(shape[0] * shape[1], groups, -1).swapaxes(0, 1) @ matrices.astype(np.float64)
    return total.swapaxes(0, 1).reshape(shape) + bias


def _pool(operator, x, shape):
    window = operator.window
    if operator.function == "max":
        return np.max([seen for _, _, seen in _taps(window, x, shape, -np.inf)], axis=0)
    counts = []
    for axis in (0, 1):
        starts = np.arange(shape[axis]) * window.stride[axis] - window.pad_before[axis]
        places = starts[:, None] + np.arange(window.size[axis]) * window.dilation[axis]
        counted = (places >= -operator.counted_pads[axis]) & (places < x.shape[axis] + operator.counted_pads[axis + 2])
        counts.append(counted.sum(axis=1))
    return sum(seen for _, _, seen in _taps(window, x, shape, 0.0)) / np.outer(*counts)[:, :, None]


def _matmul(operator, first, second, shape):
    left, right = (
        (each.reshape(len(each), count, -1) if packed else each).swapaxes(0, 1)
        for each, packed, count in zip(
            (first, second), operator.packed, (operator.heads, operator.heads // operator.group), strict=False
        )
    )
    right = right.repeat(operator.group, axis=0) if len(right) > 1 else right
    product = (left @ (right.swapaxes(1, 2) if operator.transpose_second else right)).swapaxes(0, 1) * operator.factor
    return np.broadcast_to(product, (len(product), operator.heads, product.shape[2])).reshape(shape)


def _interpolated(x, positions):
    places = np.array(positions)
    below, above = np.floor(places).astype(int), np.ceil(places).astype(int)
    share = (places - below)[:, None, None]
    return np.where(share > 0, x[below] * (1 - share) + x[above] * share, x[below])
