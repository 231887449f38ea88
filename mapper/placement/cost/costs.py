"""Costs the chains of one problem on one arrangement of units, remembering what it has worked out."""

import math
import operator
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import NamedTuple

from msgspec.structs import astuple

from mapper.ir.graph import Piece
from mapper.placement.cost.chain_cost import InputLoad
from mapper.placement.cost.chain_layers import ChainLayer
from mapper.placement.cost.ddr_layout import run_slowdown
from mapper.placement.cost.exchange import exchange
from mapper.placement.cost.rates import rates_of
from mapper.placement.cost.shares import Cell, InputFootprint, input_footprint, share_of
from mapper.placement.cost.stripes import StripeChooser
from mapper.placement.cost.tiles import TileChooser
from mapper.placement.cuts import finest_grid, whole_box, whole_output
from mapper.placement.l2_shares import BAND_SHARE, BUFFER_SHARE, PREFETCH_SHARE, USABLE_SHARE
from mapper.placement.plan import Grid, Units
from mapper.placement.problem import Problem
from mapper.placement.sketch import Spot
from mapper.placement.splits import good_splits
from mapper.target.call_overheads import spilled_results
from mapper.target.wiring import LANE_REACH, direct_lanes, is_broadcast, wiring_of
from snapshot_format.layer import LayerSpec
from snapshot_format.numbers import CHANNELS
from snapshot_format.operators import Conv, Pool

_FAR = LANE_REACH + 1
_BAND_FILL = 0.75
_OVERLAPPED_SHARE = 0.8
"""The pieces of one input move side by side, so most of their hand-overs hide behind those of one."""


class InputEdge(NamedTuple):
    """One piece of one input of a layer. With no producer it is a constant or an input of the graph."""

    position: int
    piece: Piece
    producer: str | None
    is_constant: bool
    pieces: int
    """How many of the input's pieces an output reads."""
    is_last_piece: bool


class PlacedChain(NamedTuple):
    """A chain on given columns, with its inputs where they are."""

    chooser: TileChooser | StripeChooser
    first_column: int
    end_column: int
    waits: tuple[tuple[str, float], ...]
    """Each producer outside the chain, and the cycles to move its output over."""
    spilled: tuple[str, ...]
    """Those whose outputs come from DDR."""
    kept: tuple[tuple[str, Spot, int], ...]
    """The layers whose outputs stay in L2 for later chains, with their bytes a column."""
    kept_bytes: int
    """The sum of those."""
    least_fetch_cycles: float
    """For its weights, if DDR reaches some of its columns on only a few lanes."""

    @property
    def wait_cycles(self) -> float:
        return sum(cycles for _, cycles in self.waits)


class Costs:
    def __init__(self, problem: Problem, units: Units) -> None:
        self.problem, self.units = problem, units
        self.device, self.rates = problem.target.device, rates_of(problem.target, units)
        self.overhead_cycles = self.rates.overhead_cycles
        self.usable_bytes = USABLE_SHARE * self.device.l2_column_bytes
        self.buffer_bytes = BUFFER_SHARE * self.device.memory_tile_bytes
        self.lower_bytes = PREFETCH_SHARE * self.device.memory_tile_bytes
        self.edges = {name: tuple(self._edges(name)) for name in problem.layers}
        self.layers_costed = 0
        lanes = wiring_of(problem.target).lanes
        self._lane_shortages = [lanes / (direct_lanes(problem.target, at) or lanes) for at in range(units.columns)]
        self._placed: dict[tuple[object, ...], PlacedChain] = {}
        self._outside: dict[tuple[str, ...], tuple[str, ...]] = {}
        self._choosers: dict[tuple[LayerSpec, Grid, tuple[InputLoad, ...], bool, float, float], TileChooser] = {}

    def place(
        self, chain: tuple[str, ...], spots: Mapping[str, Spot], chained: Collection[str] = (), *, gathers: bool = False
    ) -> PlacedChain:
        """`chained` holds the layers that are in chains of several. A chain that `gathers` reads nothing in place."""
        if chain not in self._outside:
            producers = (producer for name in chain for producer in self.problem.feeders[name] if producer not in chain)
            self._outside[chain] = tuple(dict.fromkeys(producers))
        outside = self._outside[chain]
        key = (chain, gathers, *[spots[name] for name in chain], *[(spots[name], name in chained) for name in outside])
        if key not in self._placed:
            self.layers_costed += len(chain)
            self._placed[key] = self._place(chain, spots, chained, gathers)
        return self._placed[key]

    def may_gather(self, name: str) -> bool:
        """Whether an input is in several pieces, which codegen copies into one buffer if their parts are many."""
        return len(self.edges[name]) > len(self.problem.layers[name].inputs)

    def output_writes(self, name: str, spot: Spot, *, striped: bool = False) -> float:
        """What writing a graph's output costs, counted in spills of the same size."""
        if name not in self.problem.output_layers:
            return 0.0
        spec = self.problem.specs[name]
        box, whole = self.share(name, spot.split).box, whole_output(spec, self.units.samples)
        return self._port_slowdown(spot, striped) * run_slowdown(box, whole, spec.result.element_bytes, self.device.ddr)

    def spill_cycles(self, name: str, spot: Spot) -> float:
        """What the profile's trips through DDR add on the layer's busiest column."""
        results = spilled_results(self.problem.specs[name], is_output=name in self.problem.output_layers)
        return results * self.share(name, spot.split).output_bytes * self.rates.spill_cycles_per_byte

    def least_fetch_cycles(self, name: str, spot: Spot) -> float:
        """Of weights that go to one column each, on the lanes that reach the furthest of them."""
        if spot.split.count > spot.split.channels or self.units.count > 1:
            return 0.0
        slowdown = max(self._lane_shortages[spot.first_column : spot.end_column])
        return slowdown * self.rates.weights_cycles(self.share(name, spot.split).weight_bytes)

    def share(self, name: str, split: Grid) -> Cell:
        return share_of(self.problem.specs[name], self.units.samples, split)

    def splits(self, name: str, columns: int, keep: int) -> tuple[Grid, ...]:
        return good_splits(self.problem.specs[name], self.units.samples, columns, self.rates, keep)

    def can_split(self, name: str, split: Grid, columns: int) -> bool:
        """Whether the split keeps to so many columns, and each of them has something to make."""
        finest = finest_grid(whole_output(self.problem.specs[name], self.units.samples))
        return split.count <= columns and all(map(operator.le, astuple(split), astuple(finest)))

    def input_load(
        self,
        name: str,
        spot: Spot,
        edge: InputEdge,
        source: Spot | None,
        *,
        scattered: bool = False,
        striped: bool = False,
    ) -> InputLoad:
        """`source` is None for DDR. Where stripes spread rows over the columns, they are `scattered`."""
        footprint = input_footprint(self.problem.specs[name], self.units.samples, spot.split, edge.position, edge.piece)
        if source is None or edge.producer is None:
            unit_bytes = footprint.unit_bytes * self._read_slowdown(spot, edge, footprint, striped)
            return InputLoad(
                footprint.column_bytes, transfers=1, ddr_column_bytes=footprint.column_bytes, ddr_unit_bytes=unit_bytes
            )
        whole = whole_output(self.problem.specs[edge.producer], self.units.samples)
        # Beyond a lane's reach, all distances cost the same.
        offset = min(max(spot.first_column - source.first_column, -spot.split.count - _FAR), source.split.count + _FAR)
        staged_bytes, cycles, piece_cycles, relay_cycles, transfers = exchange(
            footprint, whole, source.split, offset, scattered, edge.pieces, self.rates
        )
        hidden_cycles = 0.0 if edge.is_last_piece else _OVERLAPPED_SHARE * piece_cycles
        return InputLoad(staged_bytes, cycles - hidden_cycles, piece_cycles - hidden_cycles, relay_cycles, transfers)

    def _read_slowdown(self, spot: Spot, edge: InputEdge, footprint: InputFootprint, striped: bool) -> float:
        rates, units = self.rates, self.units.count
        copies = units if edge.is_constant else 1
        slowdown = rates.read_slowdown(footprint.sharers * copies, spot.split.count * units) / copies
        if not footprint.boxes:
            return slowdown
        box, whole = footprint.boxes[0][1], whole_box(edge.piece.shape, self.units.samples)
        box = box._replace(c1=whole.c1) if box.c1 >= edge.piece.shape[CHANNELS] else box
        if edge.producer:  # A spill keeps each column's channels together.
            whole = whole._replace(c0=box.c0, c1=box.c1)
        one_memory = 1.0 if edge.producer else self._port_slowdown(spot, striped)
        reads = 1 if is_broadcast(rates.target, footprint.sharers * copies, rates.used_columns) else footprint.sharers
        return max(slowdown, reads * one_memory * run_slowdown(box, whole, footprint.element_bytes, self.device.ddr))

    def _chooser(self, layers: list[ChainLayer]) -> TileChooser | StripeChooser:
        if len(layers) > 1:
            return StripeChooser(self.problem, self.units.samples, layers, self.rates)
        layer = layers[0]
        key = (layer.spec, layer.spot.split, layer.outer, layer.stays, layer.writes, layer.spill_cycles)
        if key not in self._choosers:
            self._choosers[key] = TileChooser(layer, self.rates)
        return self._choosers[key]

    def _bands(self, name: str, spot: Spot) -> int:
        """The buffers in which a chain's stripes wait on one column. Whole stripes seldom fill one."""
        band_bytes = _BAND_FILL * BAND_SHARE * self.device.memory_tile_bytes
        return math.ceil(self.share(name, spot.split).output_bytes / band_bytes)

    def _port_slowdown(self, spot: Spot, striped: bool) -> float:
        """Stripes take a unit's samples in turn."""
        return self.rates.port_slowdown(spot.split.samples if striped else self.units.samples)

    def _edges(self, name: str) -> list[InputEdge]:
        graph = self.problem.graph
        return [
            InputEdge(
                position,
                replace(piece, tensor=""),  # Without the name, equal layers share their cached results.
                graph.producers[piece.tensor].name if piece.tensor in graph.producers else None,
                graph.tensors[piece.tensor].data is not None,
                sum(other.origin[:CHANNELS] == piece.origin[:CHANNELS] for other in graph.pieces(tensor))
                if isinstance(self.problem.specs[name].operator, Conv | Pool)
                else 1,
                piece == graph.pieces(tensor)[-1],
            )
            for position, tensor in enumerate(self.problem.layers[name].inputs)
            for piece in graph.pieces(tensor)
        ]

    def _place(
        self, chain: tuple[str, ...], spots: Mapping[str, Spot], chained: Collection[str], gathers: bool
    ) -> PlacedChain:
        waits: dict[str, float] = {}
        layers = [self._chain_layer(name, chain, spots, chained, gathers, waits) for name in chain]
        chooser = self._chooser(layers)
        kept = tuple((layer.name, layer.spot, layer.share.output_bytes) for layer in layers if layer.stays)
        first, end = min(layer.spot.first_column for layer in layers), max(layer.spot.end_column for layer in layers)
        fetch_cycles = max(self.least_fetch_cycles(name, spots[name]) for name in chain)
        spilled = tuple(name for name in waits if spots[name].home == "l3")
        return PlacedChain(
            chooser, first, end, tuple(waits.items()), spilled, kept, sum(size for *_, size in kept), fetch_cycles
        )

    def _chain_layer(
        self,
        name: str,
        chain: tuple[str, ...],
        spots: Mapping[str, Spot],
        chained: Collection[str],
        gathers: bool,
        waits: dict[str, float],
    ) -> ChainLayer:
        spot, inputs = spots[name], len(self.problem.layers[name].inputs)
        outer, inner = [InputLoad()] * inputs, [InputLoad()] * inputs
        for edge in self.edges[name]:
            source = spots[edge.producer] if edge.producer else None
            if edge.producer in chain:
                inner[edge.position] = _add(inner[edge.position], self.input_load(name, spot, edge, source))
                continue
            source = source if source and source.home == "l2" else None
            scattered = gathers or (len(chain) > 1 and spot.split.rows > 1)
            pieces = edge.pieces
            if source and edge.producer and edge.producer in chained:
                scattered |= source.split.rows > 1
                pieces *= self._bands(edge.producer, source) if len(chain) == 1 else 1
            load = self.input_load(
                name, spot, edge._replace(pieces=pieces), source, scattered=scattered, striped=len(chain) > 1
            )
            outer[edge.position] = _add(outer[edge.position], load)
            if edge.producer:
                waits[edge.producer] = waits.get(edge.producer, 0.0) + load.exchange_cycles
        leaves = any(consumer not in chain for consumer in self.problem.readers[name])
        writes = self.output_writes(name, spot, striped=len(chain) > 1) + (leaves and spot.home == "l3")
        spec, stays = self.problem.specs[name], leaves and spot.home == "l2"
        share = self.share(name, spot.split)
        written_bytes = writes * self.units.samples * math.prod(spec.shape) * spec.result.element_bytes
        writing = self.rates.writing_cycles(writes * share.output_bytes, written_bytes)
        rounded = tuple(map(_rounded, outer))
        return ChainLayer(
            name,
            spec,
            spot,
            share,
            rounded,
            tuple(inner),
            stays,
            writes,
            written_bytes,
            writing,
            self.spill_cycles(name, spot),
        )


def _add(first: InputLoad, second: InputLoad) -> InputLoad:
    return InputLoad._make(map(operator.add, first, second))


def _rounded(load: InputLoad) -> InputLoad:
    """To four binary digits, so that near-equal cases share a cached result."""
    return load._replace(
        exchange_cycles=_coarse(load.exchange_cycles),
        piece_cycles=_coarse(load.piece_cycles),
        relay_cycles=_coarse(load.relay_cycles),
    )


def _coarse(cycles: float) -> float:
    spare = max(int(cycles).bit_length() - 4, 0)
    return float((int(cycles) + (1 << spare >> 1)) >> spare << spare)
