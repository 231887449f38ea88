"""Each primitive in real numbers, straight from its definition, with no thought for speed."""

import itertools
import math

import ml_dtypes
import numpy as np

from snapshot_format import operators as ops


def reals(codes, number_type):
    return (codes.astype(np.float64) - number_type.zero_point) * number_type.scale


def nearest_bf16(values):
    fractions, exponents = np.frexp(values)
    return np.ldexp(np.rint(fractions * 256), exponents - 8)


def _taps(window, row, width):
    for down, along in itertools.product(*map(range, window.size)):
        yield (
            row * window.stride[0] - window.pad_before[0] + down * window.dilation[0],
            width * window.stride[1] - window.pad_before[1] + along * window.dilation[1],
        )


def conv_sums(operator, source, weights, shape):
    """`weights` is (output channels, flat window and inputs)."""
    inputs = source.shape[3] // operator.groups
    read = (np.arange(shape[2]) // (shape[2] // operator.groups))[:, None] * inputs + np.arange(inputs)
    sums = np.zeros((len(source), *shape), source.dtype)
    for row, width in np.ndindex(*shape[:2]):
        for tap, (y, x) in enumerate(_taps(operator.window, row, width)):
            if 0 <= y < source.shape[1] and 0 <= x < source.shape[2]:
                sums[:, row, width] += (source[:, y, x][:, read] * weights[:, tap * inputs :][:, :inputs]).sum(-1)
    return sums


def _conv(case, source):
    records, stage = case.records, case.layer.stages[0]
    if stage.arithmetic == "float":
        weights = records["weights"].view(ml_dtypes.bfloat16).astype(np.float64)
        return conv_sums(stage.operator, source, weights, case.layer.shape) + records["bias"]
    weights = records["weights"].astype(np.float64) - records["weight_zero_point"][:, None]
    sums = conv_sums(stage.operator, source / case.layer.inputs[0].type.scale, weights, case.layer.shape)
    return (sums + records["bias"]) * records["multiplier"] / 2.0 ** records["shift"] * stage.result.scale


def _pool(operator, source, shape):
    result = np.zeros((len(source), *shape))
    _, rows, widths, _ = source.shape
    top, left, bottom, right = operator.counted_pads
    for row, width in np.ndindex(*shape[:2]):
        taps = list(_taps(operator.window, row, width))
        seen = [source[:, y, x] for y, x in taps if 0 <= y < rows and 0 <= x < widths]
        counted = sum(-top <= y < rows + bottom and -left <= x < widths + right for y, x in taps)
        result[:, row, width] = np.max(seen, 0) if operator.function == "max" else sum(seen) / counted
    return result


def _matmul(operator, values, shape):
    left, right = (
        each.reshape(*each.shape[:2], operator.heads, -1) if packed else each
        for each, packed in zip(values, operator.packed, strict=False)
    )
    product = np.einsum("smhk,snhk->smhn" if operator.transpose_second else "smhk,skhn->smhn", left, right)
    product = np.broadcast_to(product, (*product.shape[:2], operator.heads, product.shape[3]))
    return product.reshape(-1, *shape) * operator.factor


def _resize(operator, source):
    rows, width = (
        np.maximum(0, 1 - np.abs(np.array(positions)[:, None] - np.arange(side)))
        for positions, side in zip((operator.rows, operator.width), source.shape[1:3], strict=True)
    )
    return np.einsum("ry,wx,syxc->srwc", rows, width, source)


def _move(operator, source, shape):
    digits = [digit for axis in operator.digits for digit in axis]
    reaches = itertools.product(*([index * step for index in range(extent)] for extent, step in digits))
    return source.reshape(len(source), -1)[:, [operator.first + sum(each) for each in reaches]].reshape(-1, *shape)


def _along_axes(operator, source):
    axes = tuple(axis + 1 for axis in operator.axes)
    if isinstance(operator, ops.Reduce):
        return getattr(np, operator.function)(source, axes, keepdims=True)
    if isinstance(operator, ops.Softmax):
        return np.exp(source) / np.exp(source).sum(axes, keepdims=True)
    if operator.subtract_mean:
        source = source - source.mean(axes, keepdims=True)
    return source / np.sqrt((source**2).mean(axes, keepdims=True) + operator.epsilon)


def _elementwise(function, left, right):
    with np.errstate(all="ignore"):
        results = {"add": left + right, "sub": left - right, "mul": left * right, "div": left / right}
    results |= {"max": np.maximum(left, right), "min": np.minimum(left, right)}
    return results.get(function, np.maximum(left, 0) + np.minimum(left, 0) * right)


def first_stage(case):
    """Clamped, but not rounded."""
    stage, shape = case.layer.stages[0], case.layer.shape
    operator = stage.operator
    values = [reals(codes, tensor.type) for codes, tensor in zip(case.inputs, case.layer.inputs, strict=True)]
    if stage.arithmetic == "float" and isinstance(operator, ops.Conv | ops.MatMul):
        values = [nearest_bf16(each) for each in values]
    source = values[0]
    definitions = {
        ops.Conv: lambda: _conv(case, source),
        ops.Pool: lambda: _pool(operator, source, shape),
        ops.MatMul: lambda: _matmul(operator, values, shape),
        ops.Elementwise: lambda: _elementwise(operator.function, *values),
        ops.Lookup: lambda: source / (1 + np.exp(-source)) if operator.steps else source,
        ops.Resize: lambda: _resize(operator, source),
        ops.Move: lambda: _move(operator, source, shape),
        ops.Concat: lambda: np.concatenate(
            [np.broadcast_to(each, (max(map(len, values)), *each.shape[1:])) for each in values], operator.axis + 1
        ),
    }
    result = definitions.get(type(operator), lambda: _along_axes(operator, source))()
    least = -math.inf if stage.minimum is None else stage.minimum
    return np.clip(result, least, math.inf if stage.maximum is None else stage.maximum)
