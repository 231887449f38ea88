"""Prices the chains of one problem on one arrangement of units, remembering what it has worked out."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import NamedTuple

from mapper.ir.graph import Piece
from mapper.placement.cost.links import Link
from mapper.placement.cost.price import Intake
from mapper.placement.cost.rates import rates_of
from mapper.placement.cost.shares import demand_of, exchange, share_of
from mapper.placement.cost.stripes import ChainPricer
from mapper.placement.cost.tiles import LayerPricer
from mapper.placement.cuts import whole_output
from mapper.placement.plan import Grid, Units
from mapper.placement.problem import Problem
from mapper.placement.sketch import Spot
from snapshot_format.layer import LayerSpec


class Feed(NamedTuple):
    """One piece of one input of a layer. With no producer it is a constant or an input of the graph."""

    position: int
    piece: Piece
    producer: str | None
    is_constant: bool


class Quote(NamedTuple):
    """A chain on given columns, with its inputs where they are."""

    pricer: LayerPricer | ChainPricer
    first_column: int
    end_column: int
    waits: tuple[tuple[str, float], ...]
    """Each layer outside the chain that feeds it, and the cycles to move its output over."""
    kept: tuple[tuple[str, Spot, int], ...]
    """The layers whose outputs stay in L2 for later chains, with their bytes a column."""


class Costs:
    def __init__(self, problem: Problem, units: Units) -> None:
        self.problem, self.units = problem, units
        self.rates = rates_of(problem.target, units)
        self.overhead_cycles = problem.target.device.fit.layer_overhead_cycles
        self.feeds = {name: tuple(self._feeds(name)) for name in problem.layers}
        self.layers_quoted = 0
        self._quotes: dict[tuple[object, ...], Quote] = {}
        self._outside: dict[tuple[str, ...], tuple[str, ...]] = {}
        self._pricers: dict[tuple[LayerSpec, Grid, tuple[Intake, ...], bool, float], LayerPricer] = {}

    def quote(self, chain: tuple[str, ...], spots: Mapping[str, Spot], chained: Collection[str] = ()) -> Quote:
        """`chained` holds the layers that are in chains of several."""
        if chain not in self._outside:
            feeders = (feeder for name in chain for feeder in self.problem.feeders[name] if feeder not in chain)
            self._outside[chain] = tuple(dict.fromkeys(feeders))
        outside = self._outside[chain]
        key = (chain, *[spots[name] for name in chain], *[(spots[name], name in chained) for name in outside])
        if key not in self._quotes:
            self.layers_quoted += len(chain)
            self._quotes[key] = self._quote(chain, spots, chained)
        return self._quotes[key]

    def output_writes(self, name: str, spot: Spot, *, striped: bool = False) -> float:
        """What writing a graph's output costs, counted in spills of the same size."""
        return self._port_slowdown(spot, striped) if name in self.problem.output_layers else 0.0

    def kept_bytes(self, name: str, split: Grid) -> int:
        return share_of(self.problem.specs[name], self.units.samples, split).output_bytes

    def intake(
        self, name: str, spot: Spot, feed: Feed, source: Spot | None, *, scattered: bool = False, striped: bool = False
    ) -> Intake:
        """`source` is None for DDR. Where stripes deal rows over the columns, they are `scattered`."""
        demand = demand_of(self.problem.specs[name], self.units.samples, spot.split, feed.position, feed.piece)
        if source is None or feed.producer is None:
            unit_bytes = demand.unit_bytes
            if feed.producer is None:
                unit_bytes *= 1 / self.units.count if feed.is_constant else self._port_slowdown(spot, striped)
            return Intake(demand.column_bytes, 0.0, demand.column_bytes, unit_bytes)
        whole = whole_output(self.problem.specs[feed.producer], self.units.samples)
        offset = spot.first_column - source.first_column
        apart = scattered or offset >= source.split.count or -offset >= spot.split.count
        return Intake(*exchange(demand, whole, source.split, None if apart else offset, self.rates.device))

    def layer_pricer(
        self, name: str, split: Grid, intakes: tuple[Intake, ...], stays: bool, writes: float
    ) -> LayerPricer:
        key = (self.problem.specs[name], split, intakes, stays, writes)
        if key not in self._pricers:
            self._pricers[key] = LayerPricer(key[0], self.units.samples, split, intakes, stays, writes, self.rates)
        return self._pricers[key]

    def _port_slowdown(self, spot: Spot, striped: bool) -> float:
        """Stripes take a unit's samples in turn."""
        return self.rates.port_slowdown(spot.split.samples if striped else self.units.samples)

    def _feeds(self, name: str) -> list[Feed]:
        graph = self.problem.graph
        return [
            Feed(
                position,
                replace(piece, tensor=""),  # Without the name, equal layers share their cached results.
                graph.producers[piece.tensor].name if piece.tensor in graph.producers else None,
                graph.tensors[piece.tensor].data is not None,
            )
            for position, tensor in enumerate(self.problem.layers[name].inputs)
            for piece in graph.pieces(tensor)
        ]

    def _quote(self, chain: tuple[str, ...], spots: Mapping[str, Spot], chained: Collection[str]) -> Quote:
        waits: dict[str, float] = {}
        links = [self._link(name, chain, spots, chained, waits) for name in chain]
        pricer: LayerPricer | ChainPricer
        if len(links) == 1:
            pricer = self.layer_pricer(chain[0], links[0].spot.split, links[0].outer, links[0].stays, links[0].writes)
        else:
            pricer = ChainPricer(self.problem, self.units.samples, tuple(links), self.rates)
        return Quote(
            pricer,
            min(link.spot.first_column for link in links),
            max(link.spot.end_column for link in links),
            tuple(waits.items()),
            tuple((link.name, link.spot, link.share.output_bytes) for link in links if link.stays),
        )

    def _link(
        self,
        name: str,
        chain: tuple[str, ...],
        spots: Mapping[str, Spot],
        chained: Collection[str],
        waits: dict[str, float],
    ) -> Link:
        spot, inputs = spots[name], len(self.problem.layers[name].inputs)
        outer, inner = [Intake()] * inputs, [Intake()] * inputs
        for feed in self.feeds[name]:
            source = spots[feed.producer] if feed.producer else None
            if feed.producer in chain:
                inner[feed.position] = _add(inner[feed.position], self.intake(name, spot, feed, source))
                continue
            source = source if source and source.home == "l2" else None
            scattered = len(chain) > 1 and spot.split.rows > 1
            scattered |= source is not None and feed.producer in chained and source.split.rows > 1
            intake = self.intake(name, spot, feed, source, scattered=scattered, striped=len(chain) > 1)
            outer[feed.position] = _add(outer[feed.position], intake)
            if feed.producer:
                waits[feed.producer] = waits.get(feed.producer, 0.0) + intake.exchange_cycles
        leaves = any(reader not in chain for reader in self.problem.readers[name])
        writes = self.output_writes(name, spot, striped=len(chain) > 1) + (leaves and spot.home == "l3")
        spec, stays = self.problem.specs[name], leaves and spot.home == "l2"
        share = share_of(spec, self.units.samples, spot.split)
        return Link(name, spec, spot, share, tuple(map(_rounded, outer)), tuple(inner), stays, writes)


def _add(first: Intake, second: Intake) -> Intake:
    return Intake(first[0] + second[0], first[1] + second[1], first[2] + second[2], first[3] + second[3])


def _rounded(intake: Intake) -> Intake:
    """To four binary digits, so that near-equal cases share a pricer."""
    cycles = int(intake.exchange_cycles)
    spare = max(cycles.bit_length() - 4, 0)
    return intake._replace(exchange_cycles=float((cycles + (1 << spare >> 1)) >> spare << spare))
