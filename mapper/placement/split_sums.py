"""Long sums cut in parts, so that more columns can share them and each reads only its own terms.

A layer becomes two. The first makes the parts' sums in 32 bits, and the second adds those and finishes as the layer
did. Only integer layers qualify, whose result then does not change.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mapper.ir.graph import Graph, IntegerWeights, Layer, Piece, Stage, Tensor, View
from mapper.placement.plan import SplitSum
from snapshot_format.numbers import CHANNEL_GROUP, CHANNELS, ROWS, NumberType, padded_channels
from snapshot_format.operators import Conv, Reduce, Window

_MOST_PARTS = 1024
_MOST_TERMS = 1 << 15
"""Of a part, so that its sum fits in 32 bits."""


def partial_name(name: str) -> str:
    return f"{name}:partial"


def possible_parts(graph: Graph, layer: Layer) -> list[int]:
    """A reduction is cut into its input's rows, and a Conv into equal groups of its input's channels."""
    stage, source = layer.stages[0], graph.tensors[layer.inputs[layer.stages[0].operands[0]]]
    if stage.arithmetic != "integer" or source.type.element_bytes > 1 or source.data is not None:
        return []
    rows, width, channels = source.shape
    if isinstance(stage.operator, Reduce):
        other_terms = math.prod(source.shape[axis] for axis in stage.operator.axes if axis != ROWS)
        is_one_line = graph.tensors[layer.output].shape[1] == 1 or width == 1
        fits = ROWS in stage.operator.axes and 1 < rows <= _MOST_PARTS and 1 < other_terms <= _MOST_TERMS
        return [rows] if fits and is_one_line else []
    if isinstance(stage.operator, Conv) and stage.operator.groups == 1 and isinstance(stage.weights, IntegerWeights):
        groups, taps = channels // CHANNEL_GROUP, math.prod(stage.operator.window.size)
        counts = range(2, min(groups, _MOST_PARTS) + 1) if channels % CHANNEL_GROUP == 0 else ()
        first = graph.pieces(source.name)[0]
        most_filler = first.shape[CHANNELS] if first.shape[:CHANNELS] == (rows, width) else 0
        return [
            parts
            for parts in counts
            if _filler(channels, parts) <= min(most_filler, channels // parts - 1)
            and taps * channels <= _MOST_TERMS * parts
        ]
    return []


def _filler(channels: int, parts: int) -> int:
    """The channels that make the parts equal. The first ones are read again for them, with weights of zero."""
    return -channels % (parts * CHANNEL_GROUP)


def with_split_sums(graph: Graph, sums: Sequence[SplitSum]) -> Graph:
    parts_of = {each.layer: each.parts for each in sums}
    layers: list[Layer] = []
    tensors, views = dict(graph.tensors), dict(graph.views)
    for layer in graph.layers:
        if layer.name not in parts_of:
            layers.append(layer)
            continue
        stage, shape = layer.stages[0], graph.tensors[layer.output].shape
        source = graph.tensors[layer.inputs[stage.operands[0]]]
        if isinstance(stage.operator, Reduce):
            first, last = _reduction_stages(stage, stage.operator, source, shape[CHANNELS])
            read = tensors[first.name] = Tensor(first.name, (source.shape[ROWS], *shape[1:]), first.result)
        else:
            parts = parts_of[layer.name]
            first, last = _conv_stages(stage, source, parts, shape[1])
            if filler := _filler(source.shape[CHANNELS], parts):
                (*area, terms), own = source.shape, graph.pieces(source.name)
                again = Piece(own[0].tensor, own[0].start, (area[0], area[1], filler), (0, 0, terms))
                source = Tensor(f"{first.name} terms", (area[0], area[1], terms + filler), source.type)
                tensors[source.name], views[source.name] = source, View((*own, again), ())
            rows, width, channels = shape
            step = padded_channels(channels)
            tensors[first.name] = Tensor(first.name, (rows, width, parts * step), first.result)
            read = Tensor(f"{first.name}s", (rows, parts * width, channels), first.result)
            pieces = (Piece(first.name, (0, 0, part * step), shape, (0, part * width, 0)) for part in range(parts))
            tensors[read.name], views[read.name] = read, View(tuple(pieces), ())
        inputs = tuple(read.name if at == stage.operands[0] else name for at, name in enumerate(layer.inputs))
        layers.append(Layer(partial_name(layer.name), (source.name,), (first,), layer.nodes))
        layers.append(replace(layer, inputs=inputs, stages=(last, *layer.stages[1:])))
    return replace(graph, tensors=tensors, layers=tuple(layers), views=views)


def _reduction_stages(stage: Stage, reduce: Reduce, source: Tensor, channels: int) -> tuple[Stage, Stage]:
    name, rows = partial_name(stage.name), source.shape[ROWS]
    axes = tuple(axis for axis in reduce.axes if axis != ROWS)
    if reduce.function in ("max", "min"):
        first = Stage(name, Reduce(reduce.function, axes), (0,), source.type, "integer")
        return first, replace(stage, operator=Reduce(reduce.function, (ROWS,)))
    first = Stage(name, Reduce("sum", axes), (0,), NumberType("int32", source.type.scale), "integer")
    divisor = math.prod(source.shape[axis] for axis in reduce.axes) if reduce.function == "mean" else 1
    ones = _ones(Window((rows, 1)), np.full(channels, 1 / divisor), np.zeros(channels, np.int32))
    return first, replace(stage, operator=Conv(Window((rows, 1)), channels), weights=ones)


def _conv_stages(stage: Stage, source: Tensor, parts: int, width: int) -> tuple[Stage, Stage]:
    """The parts' sums lie side by side along the width, where a dilated window finds one pixel's."""
    conv, weights = stage.operator, stage.weights
    assert isinstance(conv, Conv) and isinstance(weights, IntegerWeights)
    channels = len(weights.values)
    padding = (0, padded_channels(channels) - channels)
    filler_shape = (*weights.values.shape[:-1], _filler(source.shape[CHANNELS], parts))
    zeros = np.broadcast_to(weights.zero_points.astype(np.int8).reshape(-1, 1, 1, 1), filler_shape)
    values = np.pad(np.concatenate((weights.values, zeros), axis=-1), (padding, (0, 0), (0, 0), (0, 0)))
    grouped = np.concatenate(np.split(values, parts, axis=-1))
    zero_points = np.tile(np.pad(weights.zero_points, padding), parts)
    unscaled = IntegerWeights(grouped, np.ones(len(grouped)), zero_points, np.zeros(len(grouped), np.int32))
    sums = NumberType("int32", source.type.scale)
    first = Stage(partial_name(stage.name), Conv(conv.window, parts), (0,), sums, "integer", weights=unscaled)
    window = Window((1, parts), dilation=(1, width))
    return first, replace(stage, operator=Conv(window, channels), weights=_ones(window, weights.scales, weights.bias))


def _ones(window: Window, scales: np.ndarray, bias: np.ndarray) -> IntegerWeights:
    """A depthwise Conv's, which then adds up its window and rescales each channel."""
    return IntegerWeights(
        np.ones((len(scales), *window.size, 1), np.int8), scales, np.zeros(len(scales), np.int16), bias
    )
