"""Which part of each input a part of a layer's output depends on."""

import functools
import math
from typing import assert_never

from snapshot_format import operators as ops
from snapshot_format.boxes import Box
from snapshot_format.layer import PREVIOUS, LayerSpec
from snapshot_format.numbers import CHANNELS, ROWS, WIDTH, Shape, ceil_div

Span = tuple[int, int]
Spans = tuple[Span, Span, Span]


def footprints(layer: LayerSpec, output: Box) -> list[Box | None]:
    """For each input, the box that `output` reads, or None. Padding channels read nothing."""
    wanted = ((output.h0, output.h1), (output.w0, output.w1), (output.c0, min(output.c1, layer.shape[CHANNELS])))
    boxes: list[Box | None] = [None] * len(layer.inputs)
    for stage in layer.stages:
        for position, operand in enumerate(stage.operands):
            if operand == PREVIOUS:
                continue
            tensor = layer.inputs[operand]
            rows, width, channels = _spans(layer, stage.operator, stage.operands, position, wanted)
            if rows[0] < rows[1] and width[0] < width[1] and channels[0] < channels[1]:
                samples = (0, 1) if tensor.constant else (output.n0, output.n1)
                boxes[operand] = Box(*samples, *rows, *width, *channels)
    for prologue in layer.prologues:
        if (prepared := boxes[prologue.prepared]) is not None:
            for index, box in zip(prologue.inputs, footprints(layer.prologue_layer(prologue), prepared), strict=True):
                boxes[index] = box
    return boxes


def _spans(layer: LayerSpec, operator: ops.Operator, operands: tuple[int, ...], position: int, wanted: Spans) -> Spans:
    shape = layer.inputs[operands[position]].shape
    rows, width, channels = wanted
    match operator:
        case ops.Conv(window, groups):
            inputs, outputs = shape[CHANNELS] // groups, layer.shape[CHANNELS] // groups
            read = (channels[0] // outputs * inputs, ceil_div(channels[1], outputs) * inputs)
            return _slide(window, ROWS, rows, shape), _slide(window, WIDTH, width, shape), read
        case ops.Pool(_, window):
            return _slide(window, ROWS, rows, shape), _slide(window, WIDTH, width, shape), channels
        case ops.Elementwise() | ops.Lookup():
            return _whole_along(tuple(axis for axis in range(3) if shape[axis] == 1), wanted, shape)
        case ops.Reduce() | ops.Softmax() | ops.Normalize():
            return _whole_along(operator.axes, wanted, shape)
        case ops.Recurrent():
            return _whole_along((ROWS, CHANNELS) if position != 1 else (ROWS, WIDTH, CHANNELS), wanted, shape)
        case ops.Resize():
            return _sampled(operator.rows, rows), _sampled(operator.width, width), channels
        case ops.MatMul():
            return _matmul(operator, position, shape, layer.shape, wanted)
        case ops.Move():
            return _moved(operator, shape, wanted)
        case ops.Concat(axis):
            before = sum(layer.inputs[operand].shape[axis] for operand in operands[:position])
            spans = list(wanted)
            spans[axis] = (max(wanted[axis][0] - before, 0), min(wanted[axis][1] - before, shape[axis]))
            return spans[0], spans[1], spans[2]
        case _:
            assert_never(operator)


def _slide(window: ops.Window, axis: int, span: Span, shape: Shape) -> Span:
    first = span[0] * window.stride[axis] - window.pad_before[axis]
    last = (span[1] - 1) * window.stride[axis] - window.pad_before[axis]
    reach = (window.size[axis] - 1) * window.dilation[axis] + 1
    return max(first, 0), min(last + reach, shape[axis])


def _whole_along(axes: tuple[int, ...], wanted: Spans, shape: Shape) -> Spans:
    return (
        (0, shape[ROWS]) if ROWS in axes else wanted[ROWS],
        (0, shape[WIDTH]) if WIDTH in axes else wanted[WIDTH],
        (0, shape[CHANNELS]) if CHANNELS in axes else wanted[CHANNELS],
    )


def _sampled(positions: tuple[float, ...], span: Span) -> Span:
    used = positions[span[0] : span[1]]
    return math.floor(min(used)), math.ceil(max(used)) + 1


def _matmul(operator: ops.MatMul, position: int, shape: Shape, result: Shape, wanted: Spans) -> Spans:
    rows, heads, columns = wanted
    if operator.packed[2]:
        per_head = result[CHANNELS] // operator.heads
        heads = (columns[0] // per_head, ceil_div(columns[1], per_head))
        before = heads[0] * per_head
        one_head = heads[1] - heads[0] == 1
        columns = (columns[0] - before, columns[1] - before) if one_head else (0, per_head)
    packed = operator.packed[position]
    inner = shape[CHANNELS] // operator.matrices(position) if packed else shape[CHANNELS]
    if position == 1:
        heads = (heads[0] // operator.group, ceil_div(heads[1], operator.group))
    channels = (0, inner)
    if position == 1 and operator.transpose_second:
        rows = columns
    elif position == 1:
        rows, channels = (0, shape[ROWS]), columns
    if packed:
        return rows, (0, 1), (heads[0] * inner + channels[0], (heads[1] - 1) * inner + channels[1])
    return rows, (0, 1) if shape[WIDTH] == 1 else heads, channels


def _moved(operator: ops.Move, shape: Shape, wanted: Spans) -> Spans:
    """Bounds each input coordinate apart; where one may carry into the next, takes it whole."""
    _, width, channels = shape
    low = list(_coordinates(operator.first, width, channels))
    high = list(low)
    for digits, span in zip(operator.digits, wanted, strict=True):
        for axis, (least, most) in enumerate(_reach(digits, span, width, channels)):
            low[axis] += least
            high[axis] += most
    for axis in (CHANNELS, WIDTH):
        if low[axis] < 0 or high[axis] >= shape[axis]:
            least, most = low[axis] // shape[axis], high[axis] // shape[axis]
            low[axis - 1] += least
            high[axis - 1] += most
            if least == most:
                low[axis] -= least * shape[axis]
                high[axis] -= least * shape[axis]
            else:
                low[axis], high[axis] = 0, shape[axis] - 1
    rows = (max(low[ROWS], 0), min(high[ROWS] + 1, shape[ROWS]))
    return rows, (low[WIDTH], high[WIDTH] + 1), (low[CHANNELS], high[CHANNELS] + 1)


def _coordinates(flat: int, width: int, channels: int) -> tuple[int, int, int]:
    sign = -1 if flat < 0 else 1
    pixel, channel = divmod(abs(flat), channels)
    return sign * (pixel // width), sign * (pixel % width), sign * channel


@functools.lru_cache(maxsize=1 << 14)
def _reach(digits: ops.Digits, span: Span, width: int, channels: int) -> tuple[Span, ...]:
    """The least and most that the indexes in `span` add to each input coordinate."""
    low, high = [0, 0, 0], [0, 0, 0]
    first, last = span[0], span[1] - 1
    for extent, step in reversed(digits):
        wraps = first // extent != last // extent
        ends = (0, extent - 1) if wraps else (first % extent, last % extent)
        for axis, move in enumerate(_coordinates(step, width, channels)):
            low[axis] += min(ends[0] * move, ends[1] * move)
            high[axis] += max(ends[0] * move, ends[1] * move)
        first, last = first // extent, last // extent
    return tuple(zip(low, high, strict=True))
