"""Turns the Concats and slices that addressing can do into views, which cost nothing."""

import dataclasses
from collections.abc import Mapping

from mapper.ir.graph import Graph, Layer, Piece, View
from mapper.ir.moves import slice_start
from snapshot_format import operators as ops
from snapshot_format.numbers import CHANNEL_GROUP, CHANNELS, WORD_BYTES, Shape

MAX_PIECES = 32
"""Each piece costs every consumer descriptors, so past this a copy is cheaper."""

Position = tuple[int, int, int]


def resolve_views(graph: Graph) -> Graph:
    views: dict[str, View] = dict(graph.views)
    layers = []
    for layer in graph.layers:
        pieces = _pieces(graph, views, layer)
        if pieces is not None and len(pieces) <= MAX_PIECES and _whole_words(pieces, graph.tensors[layer.output].shape):
            views[layer.output] = View(pieces, layer.nodes)
        else:
            layers.append(layer)
    return dataclasses.replace(graph, layers=tuple(layers), views=views)


def _pieces(graph: Graph, views: Mapping[str, View], layer: Layer) -> tuple[Piece, ...] | None:
    stage, output = layer.stages[0], graph.tensors[layer.output]
    operands = [graph.tensors[layer.inputs[operand]] for operand in stage.operands]
    copies = len(layer.stages) == 1 and not stage.is_clamped
    if not copies or any(operand.type != output.type for operand in operands):
        return None
    if layer.output in graph.outputs and not _is_written_from_its_source(graph, views, layer):
        return None
    if isinstance(stage.operator, ops.Concat):
        pieces: list[Piece] = []
        origin = [0, 0, 0]
        for operand in operands:
            pieces += _flatten(views, Piece(operand.name, (0, 0, 0), operand.shape, _position(origin)))
            origin[stage.operator.axis] += operand.shape[stage.operator.axis]
        return tuple(pieces)
    if isinstance(stage.operator, ops.Move) and (start := slice_start(stage.operator, operands[0].shape)):
        return tuple(_flatten(views, Piece(operands[0].name, start, output.shape, (0, 0, 0))))
    return None


def _is_written_from_its_source(graph: Graph, views: Mapping[str, View], layer: Layer) -> bool:
    """A cache's new rows are a slice of one layer's result. Copying them would add a layer to every block."""
    output, source = graph.tensors[layer.output], layer.inputs[0]
    is_slice = isinstance(layer.stages[0].operator, ops.Move) and source in graph.producers and source not in views
    return output.is_state and is_slice and output.shape[CHANNELS] % CHANNEL_GROUP == 0


def _flatten(views: Mapping[str, View], outer: Piece) -> list[Piece]:
    """The same block, in terms of stored tensors."""
    if outer.tensor not in views:
        return [outer]
    pieces = []
    for inner in views[outer.tensor].pieces:
        low = [max(inner.origin[axis], outer.start[axis]) for axis in range(3)]
        high = [min(inner.origin[axis] + inner.shape[axis], outer.start[axis] + outer.shape[axis]) for axis in range(3)]
        if all(low[axis] < high[axis] for axis in range(3)):
            start = [inner.start[axis] + low[axis] - inner.origin[axis] for axis in range(3)]
            origin = [outer.origin[axis] + low[axis] - outer.start[axis] for axis in range(3)]
            shape = [high[axis] - low[axis] for axis in range(3)]
            pieces.append(Piece(inner.tensor, _position(start), _position(shape), _position(origin)))
    return pieces


def _whole_words(pieces: tuple[Piece, ...], shape: Shape) -> bool:
    def is_aligned(piece: Piece) -> bool:
        end = piece.origin[CHANNELS] + piece.shape[CHANNELS]
        starts = piece.start[CHANNELS] % WORD_BYTES == 0 and piece.origin[CHANNELS] % WORD_BYTES == 0
        return starts and (end % WORD_BYTES == 0 or end == shape[CHANNELS])

    return all(map(is_aligned, pieces))


def _position(values: list[int]) -> Position:
    return values[0], values[1], values[2]
