"""Layers where one output reads more than a memory tile holds, cut into parts that fit.

It runs after the folds, so that the parts share them, and before stages are attached, so that each part's Add is one.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, assert_never

import numpy as np

from mapper.ir.graph import BlockWeights, Layer, Stage
from mapper.ir.moves import natural_steps
from mapper.ir.passes.fuse_editor import Editor
from mapper.ir.sizes import MAX_FOOTPRINT_ELEMENTS, MAX_SUM_TERMS
from snapshot_format import operators as ops
from snapshot_format.numbers import CHANNEL_GROUP, CHANNELS, ROWS, WIDTH, Shape, ceil_div, padded_channels, round_up

Block = Sequence[range]


class _Parts:
    """The layers that replace one."""

    def __init__(self, editor: Editor, layer: Layer) -> None:
        self.editor, self.layer = editor, layer
        self.shape = editor.tensors[layer.output].shape

    def add(self, stage: Stage, inputs: Sequence[str], shape: Shape) -> str:
        name, layer_name = (self.editor.names.fresh(f"{each}/part") for each in (self.layer.output, self.layer.name))
        part = Layer(layer_name, tuple(inputs), (replace(stage, name=name),), self.layer.nodes)
        self.editor.insert(part, self.layer, shape)
        return name

    def move(self, source: str, move: ops.Move) -> str:
        tensor = self.editor.tensors[source]
        rows, width, channels = (math.prod(extent for extent, _ in digits) for digits in move.digits)
        if (rows, width, channels) == tensor.shape:
            return source
        return self.add(Stage("", move, (0,), given_type=tensor.given_type), [source], (rows, width, channels))

    def block(self, source: str, block: Block) -> str:
        steps = natural_steps(self.editor.tensors[source].shape)
        rows, width, channels = (((len(indexes), step),) for indexes, step in zip(block, steps, strict=True))
        first = sum(indexes.start * step for indexes, step in zip(block, steps, strict=True))
        return self.move(source, ops.Move(first, (rows, width, channels)))

    def finish(self, stage: Stage, inputs: Sequence[str]) -> None:
        whole = self.layer.stages[0]
        last = replace(
            stage, name=whole.name, minimum=whole.minimum, maximum=whole.maximum, given_type=whole.given_type
        )
        self.editor.put(replace(self.layer, inputs=tuple(inputs), stages=(last,)))

    def add_up(self, count: int, term: Callable[[int], tuple[Stage, Sequence[str]]]) -> None:
        stage, inputs = term(0)
        for index in range(1, count):
            inputs = [self.add(stage, inputs, self.shape), self.add(*term(index), self.shape)]
            stage = Stage("", ops.Elementwise("add"), (0, 1))
        self.finish(stage, inputs)


def split_large_sums(editor: Editor, layer: Layer) -> None:
    match operator := layer.stages[0].operator:
        case ops.Conv():
            _split_conv(_Parts(editor, layer), operator)
        case ops.MatMul():
            _split_matmul(_Parts(editor, layer), operator)
        case ops.Pool():
            _split_pool(_Parts(editor, layer), operator)
        case ops.Reduce() | ops.Softmax() | ops.Normalize() | ops.Recurrent():
            pass  # Lowering keeps these within the sizes.
        case ops.Elementwise() | ops.Lookup() | ops.Resize() | ops.Move() | ops.Concat():
            pass  # One output reads a few elements.
        case _:
            assert_never(operator)


def _pixels_read(window: ops.Window, size: Sequence[int], source: Shape) -> int:
    return math.prod(min((size[axis] - 1) * window.dilation[axis] + 1, source[axis]) for axis in (ROWS, WIDTH))


def _even_cuts(whole: range, most: int, unit: int = 1) -> list[range]:
    size = round_up(ceil_div(len(whole), ceil_div(len(whole), most)), unit)
    return [whole[start : start + size] for start in range(0, len(whole), size)]


def _split_conv(parts: _Parts, conv: ops.Conv) -> None:
    layer, window = parts.layer, conv.window
    source, weights = parts.editor.tensors[layer.inputs[0]].shape, layer.stages[0].weights
    assert weights is not None
    groups_read = min(ceil_div(CHANNEL_GROUP * conv.groups, parts.shape[CHANNELS]), conv.groups)

    def fits(size: Sequence[int]) -> bool:
        footprint = _pixels_read(window, size, source) * padded_channels(size[CHANNELS] * groups_read)
        return footprint <= MAX_FOOTPRINT_ELEMENTS and math.prod(size) <= MAX_SUM_TERMS

    if fits(weights.values.shape[1:]):
        return
    whole = [
        *(_taps_that_read(window, axis, source, parts.shape) for axis in (ROWS, WIDTH)),
        range(weights.values.shape[-1]),
    ]
    size = [len(indexes) for indexes in whole]
    if not all(size):
        return
    for axis in (ROWS, WIDTH):
        while size[axis] > 1 and not fits(size):
            size[axis] -= 1
    unit = CHANNEL_GROUP
    if conv.blocks and conv.blocks.size < size[CHANNELS]:
        unit = math.lcm(unit, conv.blocks.size)
    channels = [whole[CHANNELS]] if conv.groups > 1 or fits(size) else _even_cuts(whole[CHANNELS], MAX_SUM_TERMS, unit)
    blocks = itertools.product(_even_cuts(whole[ROWS], size[ROWS]), _even_cuts(whole[WIDTH], size[WIDTH]), channels)
    reading = [
        block
        for block in blocks
        if all(_read(window, axis, block[axis], source, parts.shape) for axis in (ROWS, WIDTH))
    ]
    parts.add_up(len(reading), lambda index: _conv_part(parts, conv, reading[index], with_bias=index == 0))


def _read(window: ops.Window, axis: int, taps: range, source: Shape, result: Shape) -> range:
    """The part of the input that some taps of the window pass over."""
    first = taps.start * window.dilation[axis] - window.pad_before[axis]
    last = first + (len(taps) - 1) * window.dilation[axis] + (result[axis] - 1) * window.stride[axis]
    return range(max(first, 0), min(last + 1, source[axis]))


def _taps_that_read(window: ops.Window, axis: int, source: Shape, result: Shape) -> range:
    taps = [tap for tap in range(window.size[axis]) if _read(window, axis, range(tap, tap + 1), source, result)]
    return range(taps[0], taps[-1] + 1) if taps else range(0)


def _conv_part(parts: _Parts, conv: ops.Conv, block: Block, with_bias: bool) -> tuple[Stage, list[str]]:
    window, name, weights = conv.window, parts.layer.inputs[0], parts.layer.stages[0].weights
    assert weights is not None
    source = parts.editor.tensors[name].shape
    read = [_read(window, axis, block[axis], source, parts.shape) for axis in (ROWS, WIDTH)]
    top, left = (max(window.pad_before[axis] - block[axis].start * window.dilation[axis], 0) for axis in (ROWS, WIDTH))
    smaller = ops.Window((len(block[ROWS]), len(block[WIDTH])), window.stride, window.dilation, (top, left))
    values = np.ascontiguousarray(weights.values[:, *(slice(indexes.start, indexes.stop) for indexes in block)])
    if isinstance(weights, BlockWeights):
        weights = weights.of_inputs(block[CHANNELS])
    changes: dict[str, Any] = {"values": values, "bias": weights.bias if with_bias else np.zeros_like(weights.bias)}
    stage = Stage("", ops.Conv(smaller, conv.groups, conv.blocks), (0,), weights=replace(weights, **changes))
    return stage, [parts.block(name, [*read, block[CHANNELS] if conv.groups == 1 else range(source[CHANNELS])])]


def _split_matmul(parts: _Parts, matmul: ops.MatMul) -> None:
    names = parts.layer.inputs
    shapes = [parts.editor.tensors[name].shape for name in names]
    depth = shapes[0][CHANNELS] // (matmul.heads if matmul.packed[0] else 1)
    if depth <= MAX_SUM_TERMS:
        return
    cuts = _even_cuts(range(depth), MAX_SUM_TERMS, CHANNEL_GROUP)

    def operand(position: int, terms: range) -> str:
        rows, width, channels = shapes[position]
        if position == 1 and not matmul.transpose_second:
            return parts.block(names[1], [terms, range(width), range(channels)])
        if not matmul.packed[position]:
            return parts.block(names[position], [range(rows), range(width), terms])
        digits = (((rows, channels),), ((1, channels),), ((matmul.matrices(position), depth), (len(terms), 1)))
        return parts.move(names[position], ops.Move(terms.start, digits))

    parts.add_up(
        len(cuts), lambda index: (Stage("", matmul, (0, 1)), [operand(0, cuts[index]), operand(1, cuts[index])])
    )


def _split_pool(parts: _Parts, pool: ops.Pool) -> None:
    """Along the width, then along the rows: an average's divisor is the product of the two counts."""
    window, source = pool.window, parts.editor.tensors[parts.layer.inputs[0]]
    if (
        min(window.size) == 1
        or _pixels_read(window, window.size, source.shape) * CHANNEL_GROUP <= MAX_FOOTPRINT_ELEMENTS
    ):
        return
    top, left, bottom, right = pool.counted_pads
    across = ops.Window((1, window.size[1]), (1, window.stride[1]), (1, window.dilation[1]), (0, window.pad_before[1]))
    down = ops.Window((window.size[0], 1), (window.stride[0], 1), (window.dilation[0], 1), (window.pad_before[0], 0))
    first = Stage(
        "", ops.Pool(pool.function, across, (0, left, 0, right)), (0,), given_type=parts.layer.stages[0].given_type
    )
    narrow = parts.add(first, [source.name], (source.shape[ROWS], *parts.shape[WIDTH:]))
    parts.finish(Stage("", ops.Pool(pool.function, down, (top, 0, bottom, 0)), (0,)), [narrow])
