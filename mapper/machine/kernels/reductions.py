"""Reductions, softmax and normalisation: the primitives that read whole axes."""

from collections.abc import Callable

import numpy as np

from mapper.machine.kernels.call import KernelCall, spans_of
from mapper.machine.kernels.rounding import centred, finish_real, finish_scaled, magnitude
from mapper.target.arithmetic import Array, decode
from snapshot_format.operators import Normalize, Reduce, Softmax


def reduce(call: KernelCall, operator: Reduce) -> Array:
    source = call.operands[0].tensor.type
    lines, shape = _lines(call, operator.axes)
    count = lines.shape[-1]
    combine: np.ufunc = {"max": np.maximum, "min": np.minimum}.get(operator.function, np.add)
    kept = tuple(1 if axis - 1 in operator.axes else length for axis, length in enumerate(shape))
    totals = combine.reduce(lines, axis=-1).reshape(kept)
    divisor = count if operator.function == "mean" else 1
    if not call.integer:
        return finish_real(totals / divisor, call.stage)
    return finish_scaled(totals, source.scale / divisor, count * magnitude(source), call.stage)


def softmax(call: KernelCall, operator: Softmax) -> Array:
    def along(lines: Array) -> Array:
        powers: Array = np.exp(lines - lines.max(axis=-1, keepdims=True))
        powers /= powers.sum(axis=-1, keepdims=True)
        return powers

    return _map_lines(call, operator.axes, along)


def normalize(call: KernelCall, operator: Normalize) -> Array:
    def along(lines: Array) -> Array:
        if operator.subtract_mean:
            lines -= lines.mean(axis=-1, keepdims=True)
        lines /= np.sqrt(np.maximum(np.square(lines).mean(axis=-1, keepdims=True) + operator.epsilon, operator.floor))
        return lines

    return _map_lines(call, operator.axes, along)


def _order(axes: tuple[int, ...]) -> list[int]:
    return sorted(range(4), key=lambda axis: axis - 1 in axes)


def _lines(call: KernelCall, axes: tuple[int, ...]) -> tuple[Array, tuple[int, ...]]:
    """The values read, with `axes` as one last and contiguous axis, and the shape that they had.

    numpy then sums every line in the same order, whatever the box.
    """
    operand = call.operands[0]
    source = operand.tensor.type
    spans = ((0, operand.tensor.shape[axis]) if axis in axes else span for axis, span in enumerate(spans_of(call.box)))
    codes = operand.read(call.box, *spans)
    moved = np.ascontiguousarray(codes.transpose(_order(axes)))
    moved = moved.reshape(*moved.shape[: 4 - len(set(axes))], -1)
    return centred(moved, source) if call.integer else decode(moved, source, np.float64), codes.shape


def _map_lines(call: KernelCall, axes: tuple[int, ...], function: Callable[[Array], Array]) -> Array:
    lines, shape = _lines(call, axes)
    order = _order(axes)
    values = function(lines).reshape([shape[axis] for axis in order]).transpose(np.argsort(order))
    rows, width, channels = (
        slice(*span) if axis in axes else slice(None) for axis, span in enumerate(spans_of(call.box))
    )
    return finish_real(values[:, rows, width, channels], call.stage)
