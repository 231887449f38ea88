"""Estimates the schedule of costed chains. Columns serve one chain at a time, and all share the lanes and DDR.

As in the control program, feature maps take the lanes when they need them, and weights fill the gaps.
"""

import heapq
import math
from typing import NamedTuple

from mapper.placement.cost.calendar import Calendar
from mapper.placement.cost.chain_cost import ChainCost, StageCost, Weights
from mapper.placement.cost.costs import Costs, PlacedChain
from mapper.placement.cost.stripes import StripeChooser
from mapper.placement.l2_shares import PREFETCH_SHARE, USABLE_SHARE

LEFT_OVER_CYCLES = 2000
"""The end of a gap between feature maps, in which no stripe of weights fits."""

_Gates = list[tuple[float, float]]
"""Shares of a chain's weights in rising order, each with the time before which L2 has no room for more."""


class Slot(NamedTuple):
    """In cycles: when a chain runs, and when its weights come."""

    start: float
    end: float
    fetch_start: float = 0.0
    fetch_end: float = 0.0


class _Output(NamedTuple):
    """A layer has made `first_share` of its output at `first_end`, and the rest evenly until `end`."""

    first_end: float
    first_share: float
    end: float

    def reaches(self, share: float) -> float:
        if share <= self.first_share:
            return self.first_end
        return self.first_end + (self.end - self.first_end) * (share - self.first_share) / (1 - self.first_share)


class _Room(NamedTuple):
    """For later weights, while a chain runs."""

    broadcast_bytes: float
    other_bytes: float


class _WeightQueue:
    """Weights that wait in L2 in the order of their use."""

    def __init__(self, columns: int) -> None:
        self.fetch_ends = [0.0] * columns
        self._queued_bytes = [0.0] * columns
        """All so far."""
        self._limits: list[tuple[float, float]] = []
        """A heap: no more than so many bytes in all can have come before that time."""
        self._held_until = 0.0

    def gates(self, first: int, end: int, weights: Weights) -> _Gates:
        before = max(self._queued_bytes[first:end])
        gates, after = [(0.0, self._held_until)], before + weights.column_bytes
        if self._limits and self._limits[0][0] < after:
            for limit_bytes, until in sorted(limit for limit in self._limits if limit[0] < after):
                blocks = math.floor(max(limit_bytes - before, 0) / weights.column_bytes * weights.blocks)
                gates.append((blocks / weights.blocks, until))
        return gates

    def add(self, first: int, end: int, weight_bytes: int, room_bytes: float, until: float) -> None:
        queued_bytes, limits = max(self._queued_bytes[first:end]) + weight_bytes, self._limits
        if weight_bytes:
            self._queued_bytes[first:end] = [queued_bytes] * (end - first)
            while limits and limits[0][0] < queued_bytes:
                self._held_until = max(self._held_until, heapq.heappop(limits)[1])
        heapq.heappush(limits, (queued_bytes + room_bytes, until))


class ScheduleEstimate:
    def __init__(self, costs: Costs, *, fetches_far: bool, broadcast_share: float = 1.0) -> None:
        """Broadcast weights get that share of the room for prefetching, and the others the rest."""
        columns = costs.units.columns
        self._overhead, self._producers = costs.overhead_cycles, costs.problem.feeders
        self._reserve_bytes = (USABLE_SHARE - PREFETCH_SHARE) * costs.device.l2_column_bytes
        self.column_ends = [0.0] * columns
        self._last_calls = [0.0] * columns
        self._ping_free = [0.0] * columns
        self._lanes = Calendar()
        self._broadcasts, self._others = _WeightQueue(columns), _WeightQueue(columns)
        self._fetches_far, self._broadcast_share = fetches_far, broadcast_share
        self._lower_bytes = costs.lower_bytes
        self.outputs: dict[str, _Output] = {}

    def peek(self, placed: PlacedChain, cost: ChainCost) -> Slot:
        """When a chain that is not a pipeline would run."""
        return self._slot(placed, cost, _Room(0.0, 0.0), books=False)

    def add(self, chain: tuple[str, ...], placed: PlacedChain, cost: ChainCost, free_bytes: float) -> Slot:
        free_bytes = max(free_bytes - self._reserve_bytes, 0.0) * self._fetches_far
        broadcast_bytes = min(self._broadcast_share * free_bytes, max(self._lower_bytes - cost.working_bytes, 0.0))
        room = _Room(broadcast_bytes, free_bytes - broadcast_bytes)
        if cost.stages:
            return self._add_pipeline(cost, room)
        slot = self._slot(placed, cost, room, books=True)
        calls = cost.cuts.count * len(chain)
        last_call = slot.start if calls == 1 else slot.end - cost.cycles / calls
        last_block = (
            slot.start if cost.weights.blocks == 1 else last_call if len(chain) > 1 else slot.end - cost.block_cycles
        )
        self._occupy(placed.first_column, placed.end_column, slot, cost.weights, last_call, last_block, room)
        output = _Output(slot.end, 1.0, slot.end)
        for name in chain:
            self.outputs[name] = output
        return slot

    def _slot(self, placed: PlacedChain, cost: ChainCost, room: _Room, *, books: bool) -> Slot:
        first, end, weights = placed.first_column, placed.end_column, cost.weights
        arrival = max(self._last_calls[first:end])
        lanes, outputs, lead_cycles = self._lanes, self.outputs, 0.0
        inputs = [(outputs[name].end, cycles * cost.lead_share) for name, cycles in placed.waits]
        if cost.ddr_lead_cycles:
            inputs.append((max([outputs[name].end for name in placed.spilled], default=0.0), cost.ddr_lead_cycles))
        for ready, cycles in sorted(inputs):
            arrival = begin = max(arrival, ready)
            if cycles:  # Of other chains' traffic, only what goes through DDR is sure to be in the way.
                shared_cycles = min(cycles, cost.map_traffic_cycles)
                arrival = lanes.filled_until(begin, shared_cycles) + cycles - shared_cycles
                lead_cycles += cycles
                if books:
                    lanes.book(begin - LEFT_OVER_CYCLES, arrival)
        start = max(arrival, *self.column_ends[first:end])
        fetch_start = fetch_end = streamed = 0.0
        if weights.blocks:
            if placed.least_fetch_cycles > weights.cycles:
                weights = weights._replace(cycles=placed.least_fetch_cycles)
            keeps_all = cost.stationary or isinstance(placed.chooser, StripeChooser)
            waiting = 0.0 if keeps_all else self._overhead + cost.block_cycles
            fetch_start, start, fetch_end = self._fetch(first, end, weights, start, waiting, room, books)
            streamed = fetch_end + cost.block_cycles if weights.blocks > 1 else 0.0
        moved = start
        if (later_cycles := cost.lane_cycles - lead_cycles) > 0:
            moved = lanes.filled_until(start, max(cost.map_traffic_cycles - lead_cycles, 0.0))
            if books:
                lanes.book(start, max(moved, start + later_cycles))
        return Slot(start, max(start + cost.cycles, moved, streamed), fetch_start, fetch_end)

    def _fetch(
        self, first: int, end: int, weights: Weights, start: float, waiting_cycles: float, room: _Room, books: bool
    ) -> tuple[float, float, float]:
        """When the weights start to come, when the chain can start, and when they have all come.

        A third block may have to wait for the first one's buffer, for `waiting_cycles` from the start.
        """
        queue, block = self._broadcasts if weights.is_broadcast else self._others, 1 / weights.blocks
        released, columns_free = self._ping_free[first], max(self.column_ends[first:end])
        gates = queue.gates(first, end, weights) if self._fetches_far else [(0.0, columns_free)]
        released = min(released, max([until for share, until in gates if not share]))
        now = fetch_start = max(released, *queue.fetch_ends[first:end])
        first_block_end = self._carry(now, weights, block, books=books and weights.blocks == 1)
        start = max(start, first_block_end)
        if weights.blocks == 1:
            return fetch_start, start, first_block_end
        ahead = 2 * block + room[not weights.is_broadcast] / weights.column_bytes
        done = 0.0
        for share, until in sorted([*gates, (ahead, start + waiting_cycles)]):
            if (share := max(share, block)) < 1 and until > now:
                now, done = max(self._carry(now, weights, share - done, books=books), until), share
        return fetch_start, start, self._carry(now, weights, 1 - done, books=books)

    def _carry(self, start: float, weights: Weights, share: float, *, books: bool) -> float:
        served = self._lanes.filled_until(start, share * weights.ddr_cycles)
        if books:
            self._lanes.book(start, served)
        return max(served, start + share * weights.cycles)

    def _add_pipeline(self, cost: ChainCost, room: _Room) -> Slot:
        """Stage by stage, since each starts when its own columns are free and its first rows exist."""
        slots = [self._add_stage(stage, 0.0, room) for stage in cost.stages[:-1]]
        moved = self._lanes.filled_until(slots[0].start, cost.map_traffic_cycles)
        slots.append(self._add_stage(cost.stages[-1], max(moved, slots[0].start + cost.control_cycles), room))
        self._lanes.book(slots[0].start, max(moved, slots[0].start + cost.lane_cycles))
        starts, ends, _, fetch_ends = zip(*slots, strict=True)
        fetch_start = min((slot.fetch_start for slot in slots if slot.fetch_end), default=0.0)
        return Slot(min(starts), max(ends), fetch_start, max(fetch_ends))

    def _add_stage(self, stage: StageCost, earliest_end: float, room: _Room) -> Slot:
        first, end, weights = stage.first_column, stage.end_column, stage.weights
        sources = [self.outputs[name] for name in self._producers[stage.name]]
        fed = max((source.reaches(stage.first_need) for source in sources), default=0.0)
        start = max(fed + stage.hop_cycles, *self.column_ends[first:end])
        fetch_start = fetch_end = 0.0
        if weights.blocks:
            fetch_start, start, fetch_end = self._fetch(first, end, weights, start, 0.0, room, True)
        first_end = start + self._overhead + stage.first_cycles
        drained = max((source.end for source in sources), default=0.0) + stage.hop_cycles + stage.last_cycles
        slot = Slot(start, max(first_end + stage.rest_cycles, drained, earliest_end), fetch_start, fetch_end)
        self._occupy(first, end, slot, weights, slot.end - stage.last_cycles, start, room)
        self.outputs[stage.name] = _Output(first_end, stage.first_share, slot.end)
        return slot

    def _occupy(
        self, first: int, end: int, slot: Slot, weights: Weights, last_call: float, last_block: float, room: _Room
    ) -> None:
        width = end - first
        self.column_ends[first:end] = [slot.end] * width
        self._last_calls[first:end] = [last_call] * width
        if weights.blocks:
            queue = self._broadcasts if weights.is_broadcast else self._others
            queue.fetch_ends[first:end] = [slot.fetch_end] * width
            self._ping_free[first:end] = [last_block] * width
        if self._fetches_far:
            self._broadcasts.add(
                first, end, weights.is_broadcast * weights.column_bytes, room.broadcast_bytes, slot.end
            )
            self._others.add(first, end, (not weights.is_broadcast) * weights.column_bytes, room.other_bytes, slot.end)
