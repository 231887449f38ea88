"""The input of a sliding window, with its border."""

from collections.abc import Callable

import numpy as np

from mapper.machine.kernels.call import KernelCall, Span, require_room, spans_of
from mapper.target.arithmetic import Array
from snapshot_format.numbers import ROWS, WIDTH
from snapshot_format.operators import Window


def bordered_input(
    call: KernelCall, window: Window, channels: Span, to_values: Callable[[Array], Array], border: Array
) -> Array:
    """From the first tap of the box's first window to the last of its last, with `border` outside the input."""
    operand = call.operands[0]
    reach, inside = [], []
    for axis in (ROWS, WIDTH):
        first, last = spans_of(call.box)[axis]
        low = first * window.stride[axis] - window.pad_before[axis]
        high = low + (last - 1 - first) * window.stride[axis] + (window.size[axis] - 1) * window.dilation[axis] + 1
        reach.append((low, high))
        inside.append((max(low, 0), min(high, operand.tensor.shape[axis])))
    if reach == inside:
        return to_values(operand.read(call.box, inside[ROWS], inside[WIDTH], channels))
    (top, bottom), (left, right) = reach
    (h0, h1), (w0, w1) = inside
    samples = call.box.n1 - call.box.n0
    require_room(samples * (bottom - top) * (right - left) * (channels[1] - channels[0]))
    values = np.full((samples, bottom - top, right - left, channels[1] - channels[0]), border)
    if h0 < h1 and w0 < w1:
        codes = operand.read(call.box, (h0, h1), (w0, w1), channels)
        values[:, h0 - top : h1 - top, w0 - left : w1 - left] = to_values(codes)
    return values


def patches(values: Array, window: Window, rows: int, width: int) -> Array:
    """A view of a bordered input as (samples, rows, width, window rows, window width, channels)."""
    values = np.ascontiguousarray(values)
    sample_step, row_step, width_step, channel_step = values.strides
    shape = (len(values), rows, width, *window.size, values.shape[-1])
    strides = (
        sample_step,
        row_step * window.stride[ROWS],
        width_step * window.stride[WIDTH],
        row_step * window.dilation[ROWS],
        width_step * window.dilation[WIDTH],
        channel_step,
    )
    return np.ndarray(shape, values.dtype, values.data, 0, strides)
