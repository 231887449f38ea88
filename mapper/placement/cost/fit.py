"""Completes a Sketch: spills what L2 cannot hold, chooses tiles and stripes, and estimates the time."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from mapper.errors import PlacementError
from mapper.placement.cost.clock import Clock, Slot
from mapper.placement.cost.costs import Costs, Quote
from mapper.placement.cost.price import Price
from mapper.placement.cost.tiles import LayerPricer
from mapper.placement.plan import WHOLE, Chain, LayerPlan, Plan
from mapper.placement.sketch import Sketch, Spot
from snapshot_format.numbers import ceil_div

USABLE_SHARE = 0.96
"""Of L2; the rest goes to alignment and fragmentation."""
BUFFER_SHARE = 0.5
"""Of a memory tile. Larger buffers pack badly."""


_SHRINK = 0.88
_SLACK_WEIGHT = 0.02


class Fitting(NamedTuple):
    """One chain of a completed Sketch."""

    names: tuple[str, ...]
    quote: Quote
    price: Price
    room_bytes: float
    """What the tensors that wait on its columns, and its own kept outputs, leave it."""
    slot: Slot


@dataclass(frozen=True)
class Fitted:
    sketch: Sketch
    chains: tuple[Fitting, ...]
    cycles: float
    """Estimated, for the whole batch."""

    @cached_property
    def merit_cycles(self) -> float:
        """The time, with a little for work off the critical path, so that shortening it counts as progress."""
        return self.cycles + _SLACK_WEIGHT * sum(each.price.cycles + each.price.weights.cycles for each in self.chains)

    def plan(self) -> Plan:
        chains = []
        for fitting in self.chains:
            price, alone = fitting.price, len(fitting.names) == 1
            layers = tuple(
                LayerPlan(
                    name, spot.first_column, spot.split, price.cuts if alone else WHOLE, price.channels_outer,
                    spot.home, self.sketch.prefetch,
                )
                for name in fitting.names
                for spot in (self.sketch.spots[name],)
            )  # fmt: skip
            chains.append(Chain(layers, WHOLE if alone else price.cuts))
        return Plan(self.sketch.units, tuple(chains))


def fit(costs: Costs, sketch: Sketch, crowding: Mapping[str, int] | None = None) -> Fitted:
    """`crowding` counts the allocator's failures at each layer. A chain that cannot fit is cut in two."""
    while True:
        walk = _Walk(costs, sketch, crowding or {})
        fittings = [fitting for index in range(len(sketch.chains)) if (fitting := walk.place(index))]
        if not walk.changed:
            rounds = ceil_div(costs.problem.samples, costs.units.count * costs.units.samples)
            return Fitted(sketch, tuple(fittings), rounds * max(walk.clock.column_ends))
        # A spill changes what earlier layers do, so they are priced again.
        chains = (part for chain in sketch.chains for part in (_halves(chain) if chain in walk.broken else [chain]))
        sketch = replace(sketch, chains=tuple(chains), spots=walk.spots)


def _halves(chain: tuple[str, ...]) -> list[tuple[str, ...]]:
    return [chain[: len(chain) // 2], chain[len(chain) // 2 :]]


class _Walk:
    def __init__(self, costs: Costs, sketch: Sketch, crowding: Mapping[str, int]) -> None:
        self._costs, self._chains, self._crowding = costs, sketch.chains, crowding
        self._positions = {name: index for index, chain in enumerate(sketch.chains) for name in chain}
        self._chained = {name for chain in sketch.chains if len(chain) > 1 for name in chain}
        self._resident = [0] * costs.units.columns
        self._live: dict[str, tuple[Spot, int]] = {}
        self._leaving: dict[int, list[str]] = {}
        self._usable_bytes = USABLE_SHARE * costs.problem.l2_bytes
        self._buffer_bytes = BUFFER_SHARE * costs.rates.device.memory_tile_bytes
        self.spots = dict(sketch.spots)
        self.clock = Clock(costs, sketch.prefetch)
        self.broken: set[tuple[str, ...]] = set()
        self.changed = False

    def place(self, index: int) -> Fitting | None:
        chain = self._chains[index]
        fitted = self._make_room(index, chain)
        for name in self._leaving.pop(index, ()):
            self._release(name)
        if fitted is None:
            self.broken.add(chain)
            self.changed = True
            return None
        quote, price, room_bytes = fitted
        for name, spot, size_bytes in quote.kept:
            self._live[name] = (spot, size_bytes)
            self._occupy(spot, size_bytes)
            last_reader = max(self._positions[reader] for reader in self._costs.problem.readers[name])
            self._leaving.setdefault(last_reader, []).append(name)
        if self.changed:
            return None
        return Fitting(
            chain, quote, price, room_bytes, self.clock.add(chain, quote, price, room_bytes - price.working_bytes)
        )

    def _make_room(self, index: int, chain: tuple[str, ...]) -> tuple[Quote, Price, float] | None:
        budget_bytes, buffer_bytes = self._usable_bytes, self._buffer_bytes
        if self._crowding:
            budget_bytes, buffer_bytes = self._tightened(chain)
        spilled: list[tuple[str, tuple[Spot, int] | None]] = []
        while True:
            quote = self._costs.quote(chain, self.spots, self._chained)
            room_bytes = budget_bytes - self._held_bytes(quote)
            price = quote.pricer.price(room_bytes, buffer_bytes) if room_bytes >= 0 else None
            victim = self._victim(index, quote, price, room_bytes, budget_bytes, buffer_bytes)
            if victim is None:
                break
            spilled.append((victim, self._live.get(victim)))
            self._release(victim)
            self.spots[victim] = self.spots[victim]._replace(home="l3")
        if price is None and len(chain) > 1:
            for name, _ in spilled:
                self.spots[name] = self.spots[name]._replace(home="l2")
            return None
        if price is None:
            room_bytes = self._costs.problem.l2_bytes
            price = quote.pricer.smallest() if isinstance(quote.pricer, LayerPricer) else None
        if price is None:
            raise PlacementError({chain[0]: f"its smallest tile does not fit in a column's {room_bytes} bytes of L2"})
        self.changed |= bool(spilled)
        return quote, price, room_bytes

    def _tightened(self, chain: tuple[str, ...]) -> tuple[float, float]:
        """Smaller buffers often pack where larger ones did not; failing that, the chain gets less room."""
        failures = max(self._crowding.get(name, 0) for name in chain)
        readers = (reader for name in chain for reader in self._costs.problem.readers[name])
        crowded = failures or any(self._crowding.get(reader) for reader in readers)
        shrinking = max(failures - 1, 0)
        budget_bytes = self._usable_bytes * math.pow(_SHRINK, shrinking * (shrinking + 1) / 2)
        return budget_bytes, self._buffer_bytes / (2 if crowded else 1)

    def _held_bytes(self, quote: Quote) -> int:
        first, end = quote.first_column, quote.end_column
        if len(quote.kept) < 2:
            return max(self._resident[first:end]) + sum(size for _, _, size in quote.kept)
        held = self._resident[:]
        for _, spot, size_bytes in quote.kept:
            for column in range(spot.first_column, spot.end_column):
                held[column] += size_bytes
        return max(held[first:end])

    def _victim(
        self, index: int, quote: Quote, price: Price | None, room_bytes: float, budget_bytes: float, buffer_bytes: float
    ) -> str | None:
        """The tensor to spill, if the chain does not fit or loses more to tight tiles than a spill costs."""
        costs, loss_cycles = self._costs, math.inf
        roomy = quote.pricer.price(budget_bytes, buffer_bytes)
        if price is not None:
            if roomy is price or roomy is None:
                return None
            exchange = sum(cycles for _, cycles in quote.waits)
            loss_cycles = price.alone_cycles(exchange, costs.overhead_cycles) - roomy.alone_cycles(
                exchange, costs.overhead_cycles
            )
        candidates = [
            (name, spot, size)
            for name, (spot, size) in self._live.items()
            if spot.first_column < quote.end_column and quote.first_column < spot.end_column
        ]
        missing_bytes = max((roomy.working_bytes / 4 if roomy else 0) - room_bytes, 1)

        def merit(candidate: tuple[str, Spot, int]) -> float:
            """Room gained for the bytes moved, with a liking for tensors that are large or not needed soon."""
            name, _, size_bytes = candidate
            uses = [self._positions[reader] for reader in costs.problem.readers[name]]
            idle_chains = min((use - index for use in uses if use >= index), default=0)
            return (
                min(size_bytes, missing_bytes)
                / (size_bytes * (1 + len(uses)))
                * math.sqrt(1 + idle_chains)
                * math.pow(size_bytes, 0.25)
            )

        best = max([*candidates, *quote.kept], key=merit, default=None)
        if best is None:
            return None
        name, spot, size_bytes = best
        trips = 1 + len(costs.problem.readers[name])
        return (
            name
            if trips * costs.rates.map_cycles(size_bytes, size_bytes * spot.split.count) < 2 * loss_cycles
            else None
        )

    def _occupy(self, spot: Spot, size_bytes: int) -> None:
        columns = slice(spot.first_column, spot.end_column)
        self._resident[columns] = [held + size_bytes for held in self._resident[columns]]

    def _release(self, name: str) -> None:
        if name in self._live:
            spot, size_bytes = self._live.pop(name)
            self._occupy(spot, -size_bytes)
