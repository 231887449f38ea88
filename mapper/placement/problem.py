"""What there is to place: a graph, a target and a batch."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, assert_never

from mapper.ir.graph import Graph, Layer, Piece
from mapper.placement.plan import SplitSum
from mapper.placement.split_sums import with_split_sums
from snapshot_format import operators as ops
from snapshot_format.boxes import Box, overlap, shift
from snapshot_format.layer import LayerSpec
from snapshot_format.numbers import WORD_BYTES, round_up
from snapshot_format.target import Target

_MAX_UNIT_SAMPLES = 32


@dataclass(frozen=True, eq=False)
class Problem:
    graph: Graph
    target: Target
    samples: int
    keeps_weights: bool = False
    """Whether weights may stay in L2 from one inference to the next."""
    split_sums: tuple[SplitSum, ...] = ()
    """Those that the graph has had split."""

    def with_split_sums(self, sums: tuple[SplitSum, ...]) -> "Problem":
        if sums not in self._split:
            self._split[sums] = replace(self, graph=with_split_sums(self.graph, sums), split_sums=sums)
        return self._split[sums]

    @cached_property
    def _split(self) -> dict[tuple[SplitSum, ...], "Problem"]:
        return {self.split_sums: self}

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
        """Each layer's producers: the layers whose outputs it reads."""
        producers = self.graph.producers
        return {
            layer.name: tuple(producers[name].name for name in self.graph.sources(layer) if name in producers)
            for layer in self.graph.layers
        }

    @cached_property
    def readers(self) -> Mapping[str, tuple[str, ...]]:
        """Each layer's consumers: the layers that read its output."""
        consumers = self.graph.consumers
        return {layer.name: tuple(each.name for each in consumers[layer.output]) for layer in self.graph.layers}

    @cached_property
    def output_layers(self) -> frozenset[str]:
        pieces = (piece for name in self.graph.outputs for piece in self.graph.pieces(name))
        return frozenset(self.graph.producers[piece.tensor].name for piece in pieces)

    def unit_samples(self, unit_count: int) -> list[int]:
        """The samples that each of so many units can take at a time, fewest first."""
        most = min(self.samples // unit_count, _MAX_UNIT_SAMPLES)
        return [count for count in range(1, most + 1) if self.samples % count == 0]


def footprint_kind(layer: LayerSpec) -> Literal["regular", "irregular", "concatenated", "scattered"]:
    """How what a layer reads follows from where its output lies."""
    match layer.operator:
        case ops.Conv() | ops.Pool() | ops.Reduce() | ops.Softmax() | ops.Normalize() | ops.Recurrent():
            return "regular"
        case ops.Elementwise() | ops.Lookup():
            return "regular"  # It moves steadily with the output.
        case ops.MatMul() | ops.Resize():
            return "irregular"
        case ops.Concat():
            return "concatenated"  # Each output reads only one of the inputs.
        case ops.Move():
            return "scattered"  # Neighbouring outputs may read places far apart.
        case _:
            assert_never(layer.operator)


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
