"""A Move as ONNX's Reshape, Slice, Transpose and Expand."""

import math

import numpy as np

from mapper.quantize.onnx_export.writer import OnnxWriter
from snapshot_format import operators as ops
from snapshot_format.numbers import Shape

TO_CHANNELS_LAST = (0, 2, 3, 1)
BEFORE_FIRST = np.iinfo(np.int64).min


def nchw(shape: Shape) -> tuple[int, int, int, int]:
    rows, width, channels = shape
    return (1, channels, rows, width)


def write_move(writer: OnnxWriter, move: ops.Move, operand: str, source: Shape, shape: Shape) -> str:
    rows, width, channels = move.digits
    digits = [digit for digit in (*channels, *rows, *width) if digit[0] > 1]
    flat = writer.transpose(operand, TO_CHANNELS_LAST)
    cut = _cut_nested(writer, flat, math.prod(source), move.first, digits)
    return writer.reshape(cut or _gather(writer, flat, move.first, digits), nchw(shape))


def _cut_nested(writer: OnnxWriter, value: str, length: int, first: int, digits: list[tuple[int, int]]) -> str | None:
    """Cuts one axis for each digit off the flat value, largest step first. None if digits overlap."""
    order = sorted((index for index, (_, step) in enumerate(digits) if step), key=lambda index: -abs(digits[index][1]))
    first += sum((extent - 1) * step for extent, step in digits if step < 0)
    reach = sum((extent - 1) * abs(step) for extent, step in digits)
    offset = first
    for index in order:
        extent, step = digits[index]
        reach -= (extent - 1) * abs(step)
        offset %= abs(step)
        if offset + reach >= abs(step):
            return None

    extents: list[int] = []
    for extent, step in [*((digits[index][0], abs(digits[index][1])) for index in order), (1, 1)]:
        count = -(-length // step)
        if length % step:
            pads = [0] * (2 * len(extents) + 1) + [count * step - length]
            value = writer.node("Pad", writer.reshape(value, [*extents, length]), writer.integers(pads))
        start, first = divmod(first, step)
        if extent < count:
            value = writer.slice(writer.reshape(value, [*extents, count, step]), len(extents), start, start + extent)
        extents.append(extent)
        length = step

    broadcast = [index for index, (_, step) in enumerate(digits) if step == 0]
    value = writer.reshape(value, extents[:-1] + [1] * len(broadcast))
    value = writer.transpose(value, np.argsort(order + broadcast).tolist())
    for axis, (_, step) in enumerate(digits):
        if step < 0:
            value = writer.slice(value, axis, -1, BEFORE_FIRST, -1)
    return writer.node("Expand", value, writer.integers([extent for extent, _ in digits])) if broadcast else value


def _gather(writer: OnnxWriter, value: str, first: int, digits: list[tuple[int, int]]) -> str:
    positions = np.array(first)
    for extent, step in digits:
        positions = positions[..., None] + np.arange(extent) * step
    return writer.node("Gather", writer.reshape(value, [-1]), writer.integers(positions.reshape(-1)))
