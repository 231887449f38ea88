"""Move, Concat and Resize: the primitives that pick elements by position."""

from typing import Final

import numpy as np

from mapper.machine.kernels.call import KernelCall, Span, require_room, spans_of
from mapper.machine.kernels.rounding import centred, convert, finish_real, finish_scaled, magnitude
from mapper.target.arithmetic import Array, decode, storage_dtype
from snapshot_format.operators import Concat, Digits, Move, Resize

RESIZE_FRACTION_BITS: Final = 12
"""Integer arithmetic rounds a position between two elements to this many bits."""


def move(call: KernelCall, operator: Move) -> Array:
    operand = call.operands[0]
    _, width, channels = operand.tensor.shape
    down, along, deep = (_offsets(*each) for each in zip(operator.digits, spans_of(call.box), strict=True))
    flat = (operator.first + down[:, None] + along)[..., None] + deep
    pixels = flat // channels
    rows = pixels // width
    coordinates = (rows, pixels - rows * width, flat - pixels * channels)
    spans = [(int(each.min()), int(each.max()) + 1) for each in coordinates]
    codes = operand.read(call.box, *spans)
    _, _, held_width, held_channels = codes.shape
    positions = (coordinates[0] * held_width + coordinates[1]) * held_channels + coordinates[2]
    positions -= (spans[0][0] * held_width + spans[1][0]) * held_channels + spans[2][0]
    return convert(codes.reshape(len(codes), -1).take(positions, axis=1), operand.tensor.type, call.stage)


def _offsets(digits: Digits, span: Span) -> Array:
    indexes = np.arange(*span)
    offsets = np.zeros_like(indexes)
    for extent, step in reversed(digits):
        indexes, digit = np.divmod(indexes, extent)
        offsets += digit * step
    return offsets


def concat(call: KernelCall, operator: Concat) -> Array:
    joined = np.empty(call.box.extent, storage_dtype(call.stage.result))
    spans = list(spans_of(call.box))
    first, last = spans[operator.axis]
    before = 0
    for operand in call.operands:
        length = operand.tensor.shape[operator.axis]
        low, high = max(first, before), min(last, before + length)
        if low < high:
            spans[operator.axis] = (low - before, high - before)
            place = (*[slice(None)] * (operator.axis + 1), slice(low - first, high - first))
            joined[place] = convert(operand.read(call.box, *spans), operand.tensor.type, call.stage)
        before += length
    return joined


def resize(call: KernelCall, operator: Resize) -> Array:
    box, source = call.box, call.operands[0].tensor.type
    rows, width = np.array(operator.rows[box.h0 : box.h1]), np.array(operator.width[box.w0 : box.w1])
    spans = [(int(each.min()), int(np.ceil(each.max())) + 1) for each in (rows, width)]
    codes = call.operands[0].read(box, spans[0], spans[1], (box.c0, box.c1))
    require_room(codes.size // codes.shape[1] * len(rows))
    # The choice rests on the whole layer, so that every box is rounded alike.
    if all(map(float.is_integer, map(float, operator.rows + operator.width))):
        picked = codes.take(rows.astype(np.int64) - spans[0][0], axis=1)
        return convert(picked.take(width.astype(np.int64) - spans[1][0], axis=2), source, call.stage)
    values = centred(codes, source) if call.integer else decode(codes, source, np.float64)
    values = _interpolate(_interpolate(values, rows, spans[0][0], 1), width, spans[1][0], 2)
    if not call.integer:
        return finish_real(values, call.stage)
    whole = 1 << (2 * RESIZE_FRACTION_BITS)
    return finish_scaled(values, source.scale / whole, whole * magnitude(source), call.stage)


def _interpolate(values: Array, positions: Array, first: int, axis: int) -> Array:
    below = values.take(np.floor(positions).astype(np.int64) - first, axis)
    above = values.take(np.ceil(positions).astype(np.int64) - first, axis)
    fractions = (positions - np.floor(positions)).reshape(-1, *[1] * (3 - axis))
    if values.dtype != np.int64:
        # A whole position takes its element as it is, even an infinite one.
        return np.where(fractions == 0, below, below * (1 - fractions) + above * fractions)
    above -= below
    above *= np.rint(fractions * (1 << RESIZE_FRACTION_BITS)).astype(np.int64)
    above += below << RESIZE_FRACTION_BITS
    return above
