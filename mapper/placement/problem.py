"""What there is to place: a graph, a target and a batch."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from mapper.ir.graph import Graph, Layer, Piece
from snapshot_format.boxes import Box, overlap, shift
from snapshot_format.layer import LayerSpec
from snapshot_format.numbers import WORD_BYTES, round_up
from snapshot_format.target import Target


@dataclass(frozen=True, eq=False)
class Problem:
    graph: Graph
    target: Target
    samples: int

    @cached_property
    def layers(self) -> Mapping[str, Layer]:
        return {layer.name: layer for layer in self.graph.layers}

    @cached_property
    def specs(self) -> Mapping[str, LayerSpec]:
        """Equal layers share one object, which makes looking them up in caches quick."""
        shared: dict[LayerSpec, LayerSpec] = {}
        specs = {layer.name: self.graph.spec(layer) for layer in self.graph.layers}
        return {name: shared.setdefault(spec, spec) for name, spec in specs.items()}

    @cached_property
    def feeders(self) -> Mapping[str, tuple[str, ...]]:
        """The layers whose outputs each layer reads."""
        producers = self.graph.producers
        return {
            layer.name: tuple(producers[name].name for name in self.graph.sources(layer) if name in producers)
            for layer in self.graph.layers
        }

    @cached_property
    def readers(self) -> Mapping[str, tuple[str, ...]]:
        """The layers that read each layer's output."""
        readers = self.graph.consumers
        return {layer.name: tuple(reader.name for reader in readers[layer.output]) for layer in self.graph.layers}

    @cached_property
    def output_layers(self) -> frozenset[str]:
        return frozenset(self.graph.producers[name].name for name in self.graph.outputs)

    @property
    def l2_bytes(self) -> int:
        """Of one column."""
        return self.target.device.memory_rows * self.target.device.memory_tile_bytes


def piece_offset(piece: Piece) -> tuple[int, int, int]:
    """What to add to a position in the piece's tensor to get its position in the view."""
    return piece.origin[0] - piece.start[0], piece.origin[1] - piece.start[1], piece.origin[2] - piece.start[2]


def whole_words(box: Box) -> Box:
    n0, n1, h0, h1, w0, w1, c0, c1 = box
    if c0 % WORD_BYTES or c1 % WORD_BYTES:
        return Box(n0, n1, h0, h1, w0, w1, c0 - c0 % WORD_BYTES, round_up(c1, WORD_BYTES))
    return box


def read_from(piece: Piece, need: Box) -> Box | None:
    """The box of the piece's tensor, in whole words, that holds its part of `need`."""
    (top, left, front), (rows, width, channels) = piece.origin, piece.shape
    common = overlap(need, Box(need.n0, need.n1, top, top + rows, left, left + width, front, front + channels))
    if common is None:
        return None
    words = whole_words(common)
    if piece.origin == piece.start:
        return words
    down, across, deep = piece_offset(piece)
    return shift(words, -down, -across, -deep)
