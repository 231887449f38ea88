"""Maximum and average pooling."""

import math

import numpy as np

from mapper.machine.kernels.call import KernelCall, require_room, spans_of
from mapper.machine.kernels.rounding import centred, convert, finish_fixed, finish_real, fixed_point, magnitude
from mapper.machine.kernels.windows import bordered_input
from mapper.target.arithmetic import Array, decode
from snapshot_format.numbers import INTEGER_RANGES, ROWS, WIDTH
from snapshot_format.operators import Pool


def pool(call: KernelCall, operator: Pool) -> Array:
    source = call.operands[0].tensor.type
    channels = (call.box.c0, call.box.c1)
    if operator.function == "max" and source.is_integer:
        least = np.array(INTEGER_RANGES[source.dtype][0], source.dtype)
        codes = bordered_input(call, operator.window, channels, np.asarray, least)
        return convert(_slide(np.maximum, codes, call, operator), source, call.stage)

    def to_values(codes: Array) -> Array:
        return centred(codes, source) if call.integer else decode(codes, source, np.float64)

    if operator.function == "max":
        values = bordered_input(call, operator.window, channels, to_values, np.array(-np.inf))
        return finish_real(_slide(np.maximum, values, call, operator), call.stage)
    zero = np.zeros((), np.int64 if call.integer else np.float64)
    sums = _slide(np.add, bordered_input(call, operator.window, channels, to_values, zero), call, operator)
    divisors = np.maximum(np.outer(_counted(call, operator, ROWS), _counted(call, operator, WIDTH)), 1)[..., None]
    if not call.integer:
        return finish_real(sums / divisors, call.stage)
    distinct = np.unique(divisors)
    bound = math.prod(operator.window.size) * magnitude(source)
    ratio = source.scale / call.stage.result.scale
    rescales = np.array([fixed_point(ratio / int(divisor), bound) for divisor in distinct], np.int64)
    chosen = rescales[np.searchsorted(distinct, divisors)]
    return finish_fixed(sums * chosen[..., 0], chosen[..., 1], call.stage)


def _slide(combine: np.ufunc, values: Array, call: KernelCall, operator: Pool) -> Array:
    """Down the rows and then along the width, tap by tap, so the order never depends on the box."""
    window = operator.window
    for axis in (ROWS, WIDTH):
        lines = values.swapaxes(0, axis + 1)
        reach = (call.box.extent[axis + 1] - 1) * window.stride[axis] + 1
        total = lines[: reach : window.stride[axis]].copy(order="K")
        for tap in range(1, window.size[axis]):
            start = tap * window.dilation[axis]
            combine(total, lines[start : start + reach : window.stride[axis]], out=total)
        values = total.swapaxes(0, axis + 1)
    return values


def _counted(call: KernelCall, operator: Pool, axis: int) -> Array:
    """For each output position along an axis, the taps that count in the divisor."""
    window = operator.window
    starts = np.arange(*spans_of(call.box)[axis]) * window.stride[axis] - window.pad_before[axis]
    require_room(starts.size * window.size[axis])
    taps = starts[:, None] + np.arange(window.size[axis]) * window.dilation[axis]
    end = call.operands[0].tensor.shape[axis] + operator.counted_pads[axis + 2]
    counts: Array = ((taps >= -operator.counted_pads[axis]) & (taps < end)).sum(axis=1)
    return counts
