"""Completes a Sketch: spills what L2 cannot hold, chooses tiles and stripes, and estimates the time."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from mapper.errors import PlacementError
from mapper.placement.cost.chain_cost import ChainCost
from mapper.placement.cost.costs import Costs, PlacedChain
from mapper.placement.cost.prefetch import blocks_ahead
from mapper.placement.cost.residence import resident_chains, without_fetches
from mapper.placement.cost.schedule import ScheduleEstimate, Slot
from mapper.placement.cost.tiles import TileChooser
from mapper.placement.plan import WHOLE, Chain, LayerPlan, Plan
from mapper.placement.sketch import Sketch, Spot
from snapshot_format.numbers import ceil_div

Shortages = dict[str, int]
"""By layer, the bytes of L2 that its chain must leave unused, because the allocator found no room there."""

_SLACK_WEIGHT = 0.02
_LEAST_ROOM_SHARE = 1 / 8
"""No shortage leaves less of L2. Finer tiles would free next to nothing, and take millions of calls."""
_BROADCAST_ROOM = 0.2
"""Of the room for prefetching, where most weights are not broadcast: codegen serves those first."""


class CostedChain(NamedTuple):
    """One chain of a completed Sketch."""

    names: tuple[str, ...]
    placed: PlacedChain
    cost: ChainCost
    room_bytes: float
    """What the tensors that wait on its columns, and its own kept outputs, leave it."""
    slot: Slot
    is_resident: bool


@dataclass(frozen=True, eq=False)
class CostedPlan:
    costs: Costs
    draft: Sketch
    sketch: Sketch
    """The draft, with the spills and cuts that L2 forces."""
    chains: tuple[CostedChain, ...]
    cycles: float
    """Estimated, for the whole batch."""

    @cached_property
    def objective_cycles(self) -> float:
        """The time, with a little for work off the critical path, so that shortening it counts as progress."""
        return self.cycles + _SLACK_WEIGHT * sum(each.cost.cycles + each.cost.weights.cycles for each in self.chains)

    @cached_property
    def plan(self) -> Plan:
        _, placed, costs, _, slots, _ = zip(*self.chains, strict=True)
        most = self.sketch.prefetch
        puts_off = most > 1 and self.sketch.puts_off_fetches
        ahead = blocks_ahead(placed, costs, slots, self.costs.lower_bytes) if puts_off else [most] * len(slots)
        chains = (self._chain(each, min(blocks, most)) for each, blocks in zip(self.chains, ahead, strict=True))
        return Plan(self.sketch.units, tuple(chains), self.costs.problem.split_sums, self.sketch.memory_streams)

    @property
    def kernel_calls(self) -> int:
        """Of all units. Generating and simulating the program takes time in proportion."""
        return self.plan.kernel_calls * self.sketch.units.count

    def _chain(self, chain: CostedChain, prefetch: int) -> Chain:
        cost = chain.cost
        tiles, stripes = (cost.cuts, WHOLE) if len(chain.names) == 1 else (WHOLE, cost.cuts)
        layers = (
            LayerPlan(
                name, spot.first_column, spot.split, tiles, cost.channels_outer, spot.home, prefetch, cost.stationary,
                chain.is_resident,
            )
            for name, spot in ((name, self.sketch.spots[name]) for name in chain.names)
        )  # fmt: skip
        return Chain(tuple(layers), stripes)


_Fitted = tuple[PlacedChain, ChainCost, float]
"""A chain, its cost in the room that it has, and that room."""


def cost_plan(costs: Costs, sketch: Sketch, shortages: Shortages | None = None) -> CostedPlan:
    """A chain that cannot fit is cut in two."""
    draft = sketch
    while True:
        costing = _CostingPass(costs, sketch, shortages or {})
        fitted = [each for index in range(len(sketch.chains)) if (each := costing.place(index))]
        if not costing.changed:
            return _scheduled(costs, draft, sketch, fitted)
        # A spill changes what earlier layers do, so they are costed again.
        sketch = replace(sketch, chains=tuple(_halved(sketch.chains, costing.too_large)), spots=costing.spots)


def _scheduled(costs: Costs, draft: Sketch, sketch: Sketch, fitted: list[_Fitted]) -> CostedPlan:
    resident: set[int] = set()
    if costs.problem.keeps_weights and sketch.keeps_weights:
        resident, fitted = _with_resident_weights(fitted, costs.units.columns)
    broadcasting = sum(cost.weights.ddr_cycles * (1 if cost.weights.is_broadcast else -1) for _, cost, _ in fitted)
    share = 1.0 if broadcasting > 0 else _BROADCAST_ROOM
    schedule = ScheduleEstimate(costs, fetches_far=sketch.prefetch > 1, broadcast_share=share)
    chains = []
    for index, (names, (placed, cost, room_bytes)) in enumerate(zip(sketch.chains, fitted, strict=True)):
        slot = schedule.add(names, placed, cost, room_bytes - cost.working_bytes)
        chains.append(CostedChain(names, placed, cost, room_bytes, slot, index in resident))
    rounds = ceil_div(costs.problem.samples, costs.units.count * costs.units.samples)
    ends, rates = schedule.column_ends, costs.rates
    cycles = rates.routing_cycles(sum(map(bool, ends))) + rounds * (rates.round_cycles + max(ends))
    return CostedPlan(costs, draft, sketch, tuple(chains), cycles)


def _with_resident_weights(fitted: list[_Fitted], columns: int) -> tuple[set[int], list[_Fitted]]:
    all_placed, costs, rooms_bytes = zip(*fitted, strict=True)
    resident, held_bytes = resident_chains(all_placed, costs, rooms_bytes, columns)
    return resident, [
        (
            placed,
            without_fetches(cost) if index in resident else cost,
            room_bytes - max(held_bytes[placed.first_column : placed.end_column]),
        )
        for index, (placed, cost, room_bytes) in enumerate(fitted)
    ]


def _halved(chains: Iterable[tuple[str, ...]], too_large: set[tuple[str, ...]]) -> Iterator[tuple[str, ...]]:
    for chain in chains:
        yield from (chain[: len(chain) // 2], chain[len(chain) // 2 :]) if chain in too_large else (chain,)


class _CostingPass:
    """One pass over the chains in their order, which tracks the tensors that wait in L2."""

    def __init__(self, costs: Costs, sketch: Sketch, shortages: Shortages) -> None:
        self._costs, self._chains, self._shortages = costs, sketch.chains, shortages
        self._positions, self._chained = sketch.positions, sketch.chained
        self._avoids_tiles = sketch.avoids_tiles
        self._resident = [0] * costs.units.columns
        self._live: dict[str, tuple[Spot, int]] = {}
        self._leaving: dict[int, list[str]] = {}
        self.spots = dict(sketch.spots)
        self.too_large: set[tuple[str, ...]] = set()
        self.changed = False

    def place(self, index: int) -> _Fitted | None:
        chain = self._chains[index]
        found = self._make_room(index, chain)
        for name in self._leaving.pop(index, ()):
            self._release(name)
        if found is None:
            self.too_large.add(chain)
            self.changed = True
            return None
        for name, spot, size_bytes in found[0].kept:
            self._live[name] = (spot, size_bytes)
            self._occupy(spot, size_bytes)
            last_consumer = max(self._positions[consumer] for consumer in self._costs.problem.readers[name])
            self._leaving.setdefault(last_consumer, []).append(name)
        return found

    def _make_room(self, index: int, chain: tuple[str, ...]) -> _Fitted | None:
        budget_bytes, buffer_bytes = self._budget(chain)
        spilled = []
        gathers = len(chain) == 1 and chain[0] in self._shortages and self._costs.may_gather(chain[0])
        while True:
            placed = self._costs.place(chain, self.spots, self._chained, gathers=gathers)
            room_bytes = budget_bytes - self._held_bytes(placed)
            cost = placed.chooser.choose(room_bytes, buffer_bytes) if room_bytes >= 0 else None
            victim = self._victim(index, placed, cost, placed.chooser.choose(budget_bytes, buffer_bytes), room_bytes)
            if victim is None:
                break
            spilled.append(victim)
            self._release(victim)
            self.spots[victim] = self.spots[victim]._replace(home="l3")
        if self._avoids_tiles and isinstance(placed.chooser, TileChooser):
            cost = placed.chooser.untiled(room_bytes, buffer_bytes) or cost
        if cost is None and len(chain) > 1:
            for name in spilled:
                self.spots[name] = self.spots[name]._replace(home="l2")
            return None
        if cost is None:
            room_bytes = self._costs.device.l2_column_bytes
            cost = placed.chooser.smallest() if isinstance(placed.chooser, TileChooser) else None
        if cost is None:
            raise PlacementError({chain[0]: f"its smallest tile does not fit in a column's {room_bytes} bytes of L2"})
        self.changed |= bool(spilled)
        return placed, cost, room_bytes

    def _budget(self, chain: tuple[str, ...]) -> tuple[float, float]:
        """The chain's room and largest buffer. Round a shortage, buffers are smaller, which packs better."""
        costs, shortages = self._costs, self._shortages
        if not shortages:
            return costs.usable_bytes, costs.buffer_bytes
        near = (each for name in chain for each in (name, *costs.problem.readers[name]))
        buffer_bytes = costs.buffer_bytes / (2 if any(each in shortages for each in near) else 1)
        room_bytes = costs.usable_bytes - max(shortages.get(name, 0) for name in chain)
        return max(room_bytes, _LEAST_ROOM_SHARE * costs.usable_bytes), buffer_bytes

    def _held_bytes(self, placed: PlacedChain) -> int:
        first, end = placed.first_column, placed.end_column
        if len(placed.kept) < 2:
            return max(self._resident[first:end]) + placed.kept_bytes
        held = self._resident[:]
        for _, spot, size_bytes in placed.kept:
            for column in range(spot.first_column, spot.end_column):
                held[column] += size_bytes
        return max(held[first:end])

    def _victim(
        self, index: int, placed: PlacedChain, cost: ChainCost | None, ideal: ChainCost | None, room_bytes: float
    ) -> str | None:
        """The tensor to spill, if the chain does not fit or loses more against an empty L2 than a spill costs."""
        costs, loss_cycles = self._costs, math.inf
        if cost is not None:
            if ideal is cost or ideal is None:
                return None
            waits, overhead = placed.wait_cycles, costs.overhead_cycles
            loss_cycles = cost.alone_cycles(waits, overhead) - ideal.alone_cycles(waits, overhead)
        candidates = [
            (name, spot, size)
            for name, (spot, size) in self._live.items()
            if spot.first_column < placed.end_column and placed.first_column < spot.end_column
        ]
        missing_bytes = max((ideal.working_bytes / 4 if ideal else 0) - room_bytes, 1)

        def score(candidate: tuple[str, Spot, int]) -> float:
            """Room gained for the bytes moved, favouring tensors that are large or not needed soon."""
            name, _, size_bytes = candidate
            uses = [self._positions[consumer] for consumer in costs.problem.readers[name]]
            idle_chains = min((use - index for use in uses if use >= index), default=0)
            gain = min(size_bytes, missing_bytes) / (size_bytes * (1 + len(uses)))
            return gain * math.sqrt(1 + idle_chains) * math.pow(size_bytes, 0.25)

        best = max([*candidates, *placed.kept], key=score, default=None)
        if best is None:
            return None
        name, spot, size_bytes = best
        trips = 1 + len(costs.problem.readers[name])
        spill_cycles = trips * costs.rates.map_cycles(size_bytes, size_bytes * spot.split.count)
        return name if spill_cycles < 2 * loss_cycles else None

    def _occupy(self, spot: Spot, size_bytes: int) -> None:
        columns = slice(spot.first_column, spot.end_column)
        self._resident[columns] = [held + size_bytes for held in self._resident[columns]]

    def _release(self, name: str) -> None:
        if name in self._live:
            spot, size_bytes = self._live.pop(name)
            self._occupy(spot, -size_bytes)
