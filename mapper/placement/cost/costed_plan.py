"""Completes a Sketch: spills what L2 cannot hold, chooses tiles and stripes, and estimates the time."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from mapper.errors import PlacementError
from mapper.placement.cost.chain_cost import ChainCost
from mapper.placement.cost.costs import Costs, PlacedChain
from mapper.placement.cost.schedule import ScheduleEstimate, Slot
from mapper.placement.cost.tiles import TileChooser
from mapper.placement.plan import WHOLE, Chain, LayerPlan, Plan
from mapper.placement.sketch import Sketch, Spot
from snapshot_format.numbers import ceil_div

_SHRINK = 0.88
"""A chain's room falls by powers of this as its overflows repeat."""
_SLACK_WEIGHT = 0.02


class CostedChain(NamedTuple):
    """One chain of a completed Sketch."""

    names: tuple[str, ...]
    placed: PlacedChain
    cost: ChainCost
    room_bytes: float
    """What the tensors that wait on its columns, and its own kept outputs, leave it."""
    slot: Slot


@dataclass(frozen=True)
class CostedPlan:
    sketch: Sketch
    chains: tuple[CostedChain, ...]
    cycles: float
    """Estimated, for the whole batch."""

    @cached_property
    def objective_cycles(self) -> float:
        """The time, with a little for work off the critical path, so that shortening it counts as progress."""
        return self.cycles + _SLACK_WEIGHT * sum(each.cost.cycles + each.cost.weights.cycles for each in self.chains)

    def plan(self) -> Plan:
        return Plan(self.sketch.units, tuple(self._chain(each.names, each.cost) for each in self.chains))

    def _chain(self, names: tuple[str, ...], cost: ChainCost) -> Chain:
        tiles, stripes = (cost.cuts, WHOLE) if len(names) == 1 else (WHOLE, cost.cuts)
        layers = []
        for name in names:
            first_column, split, home = self.sketch.spots[name]
            layers.append(LayerPlan(name, first_column, split, tiles, cost.channels_outer, home, self.sketch.prefetch))
        return Chain(tuple(layers), stripes)


def cost_plan(costs: Costs, sketch: Sketch, overflows: Mapping[str, int] | None = None) -> CostedPlan:
    """`overflows` counts the allocator's failures at each layer. A chain that cannot fit is cut in two."""
    while True:
        costing = _CostingPass(costs, sketch, overflows or {})
        costed_chains = [costed_chain for index in range(len(sketch.chains)) if (costed_chain := costing.place(index))]
        if not costing.changed:
            rounds = ceil_div(costs.problem.samples, costs.units.count * costs.units.samples)
            ends, rates = costing.schedule.column_ends, costs.rates
            cycles = rates.routing_cycles(sum(map(bool, ends))) + rounds * (rates.round_cycles + max(ends))
            return CostedPlan(sketch, tuple(costed_chains), cycles)
        # A spill changes what earlier layers do, so they are costed again.
        sketch = replace(sketch, chains=tuple(_halved(sketch.chains, costing.too_large)), spots=costing.spots)


def _halved(chains: Iterable[tuple[str, ...]], too_large: set[tuple[str, ...]]) -> Iterator[tuple[str, ...]]:
    for chain in chains:
        yield from (chain[: len(chain) // 2], chain[len(chain) // 2 :]) if chain in too_large else (chain,)


class _CostingPass:
    """One pass over the chains in their order, which tracks the tensors that wait in L2."""

    def __init__(self, costs: Costs, sketch: Sketch, overflows: Mapping[str, int]) -> None:
        self._costs, self._chains, self._overflows = costs, sketch.chains, overflows
        self._positions, self._chained = sketch.positions, sketch.chained
        self._resident = [0] * costs.units.columns
        self._live: dict[str, tuple[Spot, int]] = {}
        self._leaving: dict[int, list[str]] = {}
        self.spots = dict(sketch.spots)
        self.schedule = ScheduleEstimate(costs, sketch.prefetch)
        self.too_large: set[tuple[str, ...]] = set()
        self.changed = False

    def place(self, index: int) -> CostedChain | None:
        chain = self._chains[index]
        found = self._make_room(index, chain)
        for name in self._leaving.pop(index, ()):
            self._release(name)
        if found is None:
            self.too_large.add(chain)
            self.changed = True
            return None
        placed, cost, room_bytes = found
        for name, spot, size_bytes in placed.kept:
            self._live[name] = (spot, size_bytes)
            self._occupy(spot, size_bytes)
            last_consumer = max(self._positions[consumer] for consumer in self._costs.problem.readers[name])
            self._leaving.setdefault(last_consumer, []).append(name)
        if self.changed:
            return None
        slot = self.schedule.add(chain, placed, cost, room_bytes - cost.working_bytes)
        return CostedChain(chain, placed, cost, room_bytes, slot)

    def _make_room(self, index: int, chain: tuple[str, ...]) -> tuple[PlacedChain, ChainCost, float] | None:
        budget_bytes, buffer_bytes = self._budget(chain)
        spilled = []
        while True:
            placed = self._costs.place(chain, self.spots, self._chained)
            room_bytes = budget_bytes - self._held_bytes(placed)
            cost = placed.chooser.choose(room_bytes, buffer_bytes) if room_bytes >= 0 else None
            victim = self._victim(index, placed, cost, placed.chooser.choose(budget_bytes, buffer_bytes), room_bytes)
            if victim is None:
                break
            spilled.append(victim)
            self._release(victim)
            self.spots[victim] = self.spots[victim]._replace(home="l3")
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
        """The chain's room and largest buffer. After an overflow, smaller buffers often pack; then the room shrinks."""
        if not self._overflows:
            return self._costs.usable_bytes, self._costs.buffer_bytes
        failures = max(self._overflows.get(name, 0) for name in chain)
        consumers = (consumer for name in chain for consumer in self._costs.problem.readers[name])
        overflowed = failures or any(self._overflows.get(consumer) for consumer in consumers)
        shrinking = max(failures - 1, 0)
        budget_bytes = self._costs.usable_bytes * math.pow(_SHRINK, shrinking * (shrinking + 1) / 2)
        return budget_bytes, self._costs.buffer_bytes / (2 if overflowed else 1)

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
