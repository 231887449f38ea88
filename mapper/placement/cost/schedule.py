"""Estimates the schedule of costed chains: columns, the weight stream and DDR each serve one at a time."""

from collections import deque
from typing import NamedTuple

from mapper.placement.cost.chain_cost import ChainCost, StageCost, Weights
from mapper.placement.cost.costs import Costs, PlacedChain
from mapper.placement.l2_shares import ESTIMATED_PREFETCH_SHARE

_LOOK_BACK_CHAINS = 12
_LEFT_OVER_CYCLES = 2000
"""The end of a gap between feature maps, in which no stripe of weights fits."""


class Slot(NamedTuple):
    """In cycles: when a chain runs, when its weights have come, and when DDR is done with them."""

    start: float
    end: float
    fetch_end: float
    ddr_end: float


class _Output(NamedTuple):
    """A layer has made `first_share` of its output at `first_end`, and the rest evenly until `end`."""

    first_end: float
    first_share: float
    end: float

    def reaches(self, share: float) -> float:
        if share <= self.first_share:
            return self.first_end
        return self.first_end + (self.end - self.first_end) * (share - self.first_share) / (1 - self.first_share)


class _Past(NamedTuple):
    first_column: int
    end_column: int
    start: float
    weight_bytes: int
    free_bytes: float


class ScheduleEstimate:
    def __init__(self, costs: Costs, prefetch: int) -> None:
        self._overhead, self._producers = costs.overhead_cycles, costs.problem.feeders
        self._prefetch = prefetch
        self.column_ends = [0.0] * costs.units.columns
        self._last_calls = [0.0] * costs.units.columns
        self._fetch_ends = [0.0] * costs.units.columns
        self._ping_free = [0.0] * costs.units.columns
        self._ddr_end = self._maps_end = 0.0
        self._past: list[_Past] = []
        self._map_traffic: deque[tuple[Slot, float]] = deque(maxlen=_LOOK_BACK_CHAINS)
        self.outputs: dict[str, _Output] = {}

    def peek(self, placed: PlacedChain, cost: ChainCost) -> Slot:
        """When a chain that is not a pipeline would run."""
        slot = self._slot_alone(placed, cost)
        if not cost.map_traffic_cycles:
            return slot
        others_cycles = sum(
            cycles * max(min(other.end, slot.end) - max(other.start, slot.start), 0.0) / (other.end - other.start)
            for other, cycles in self._map_traffic
        )
        if not others_cycles:
            return slot
        return slot._replace(end=max(slot.end, slot.start + others_cycles + cost.map_traffic_cycles))

    def _slot_alone(self, placed: PlacedChain, cost: ChainCost) -> Slot:
        """If no chain beside it moved feature maps through DDR."""
        first, end, weights = placed.first_column, placed.end_column, cost.weights
        arrival = max(self._last_calls[first:end])
        for ready, cycles in sorted([(self.outputs[name].end, cycles) for name, cycles in placed.waits]):
            arrival = max(arrival, ready) + cycles * cost.lead_share
        start = max(arrival + cost.ddr_lead_cycles, *self.column_ends[first:end])
        if not weights.blocks:
            return Slot(start, start + cost.cycles, 0.0, self._ddr_end + self._blocked_cycles(cost))
        fetch_start, early_share = self._fetch_start(first, end, weights, start)
        cycles = weights.cycles
        first_block = cycles / weights.blocks
        start = max(start, fetch_start + first_block)
        fetched = max(min(start - fetch_start, early_share * cycles), first_block)
        finish = cost.finish_cycles(fetched, self._overhead, self._prefetch < 2)
        if weights.blocks > 2 and self._prefetch < 2:
            fetch_end = start + finish - min(2 * cost.block_cycles, finish - cycles + first_block)
        else:
            fetch_end = fetch_start + cycles if fetched >= cycles else start + cycles - fetched
        ddr_end = max(self._ddr_end, fetch_start) + weights.ddr_cycles + self._blocked_cycles(cost)
        return Slot(start, max(start + finish, ddr_end), fetch_end, ddr_end)

    def _blocked_cycles(self, cost: ChainCost) -> float:
        """For how long a chain's feature maps keep weights off the lanes."""
        return cost.lane_cycles + _LEFT_OVER_CYCLES * bool(cost.lane_cycles)

    def add(self, chain: tuple[str, ...], placed: PlacedChain, cost: ChainCost, free_bytes: float) -> Slot:
        if cost.stages:
            return self._add_pipeline(cost, free_bytes)
        slot = self.peek(placed, cost)
        if cost.map_traffic_cycles:
            self._map_traffic.append((slot, cost.map_traffic_cycles))
        calls = cost.cuts.count * len(chain)
        last_call = slot.start if calls == 1 else slot.end - cost.cycles / calls
        last_block = (
            slot.start if cost.weights.blocks == 1 else last_call if len(chain) > 1 else slot.end - cost.block_cycles
        )
        self._occupy(placed.first_column, placed.end_column, slot, cost.weights, last_call, last_block, free_bytes)
        for name in chain:
            self.outputs[name] = _Output(slot.end, 1.0, slot.end)
        return slot

    def _add_pipeline(self, cost: ChainCost, free_bytes: float) -> Slot:
        """Stage by stage, since each starts when its own columns are free and its first rows exist."""
        slots: list[Slot] = []
        for stage in cost.stages[:-1]:
            slots.append(self._add_stage(stage, 0.0, free_bytes))
        self._maps_end = max(self._maps_end, slots[0].start) + cost.map_traffic_cycles
        slots.append(self._add_stage(cost.stages[-1], self._maps_end, free_bytes))
        return Slot(min(slot.start for slot in slots), *(max(slot[at] for slot in slots) for at in (1, 2, 3)))

    def _add_stage(self, stage: StageCost, earliest_end: float, free_bytes: float) -> Slot:
        first, end, weights = stage.first_column, stage.end_column, stage.weights
        sources = [self.outputs[name] for name in self._producers[stage.name]]
        fed = max((source.reaches(stage.first_need) for source in sources), default=0.0)
        start = max(fed + stage.hop_cycles, *self.column_ends[first:end])
        fetch_end, ddr_end = 0.0, self._ddr_end
        if weights.blocks:
            fetch_start, _ = self._fetch_start(first, end, weights, start)
            fetch_end, ddr_end = fetch_start + weights.cycles, max(ddr_end, fetch_start) + weights.ddr_cycles
            start = max(start, fetch_end, ddr_end)
        first_end = start + self._overhead + stage.first_cycles
        drained = max((source.end for source in sources), default=0.0) + stage.hop_cycles + stage.last_cycles
        slot = Slot(start, max(first_end + stage.rest_cycles, drained, earliest_end), fetch_end, ddr_end)
        self._occupy(first, end, slot, weights, slot.end - stage.last_cycles, start, free_bytes)
        self.outputs[stage.name] = _Output(first_end, stage.first_share, slot.end)
        return slot

    def _occupy(
        self, first: int, end: int, slot: Slot, weights: Weights, last_call: float, last_block: float, free_bytes: float
    ) -> None:
        width = end - first
        self.column_ends[first:end] = [slot.end] * width
        self._last_calls[first:end] = [last_call] * width
        if weights.blocks:
            self._fetch_ends[first:end] = [slot.fetch_end] * width
            self._ping_free[first:end] = [last_block] * width
        self._ddr_end = slot.ddr_end
        self._past.append(_Past(first, end, slot.start, weights.column_bytes, free_bytes))

    def _fetch_start(self, first: int, end: int, weights: Weights, wanted: float) -> tuple[float, float]:
        """When the weights start to come, and what share of them has room before they are wanted."""
        allowed, early_share = self._ping_free[first], 0.0
        if self._prefetch > 1:
            allowed, early_share = self._far_fetch(first, end, weights, allowed)
        # Other columns' weights share DDR with these, and came first if they were wanted sooner.
        behind_others = min(self._ddr_end, wanted) + weights.ddr_cycles - weights.cycles
        return max(allowed, behind_others, *self._fetch_ends[first:end]), early_share

    def _far_fetch(self, first: int, end: int, weights: Weights, allowed: float) -> tuple[float, float]:
        queued_bytes = weights.column_bytes / weights.blocks
        early_share = None
        for past in reversed(self._past[-_LOOK_BACK_CHAINS:]):
            if past.first_column < end and first < past.end_column:
                room_bytes = ESTIMATED_PREFETCH_SHARE * past.free_bytes
                if early_share is None:
                    early_share = min(room_bytes / weights.column_bytes, 1.0)
                    queued_bytes = max(queued_bytes, early_share * weights.column_bytes / 2)
                if queued_bytes > room_bytes:
                    return allowed, early_share
                if past.start < allowed:
                    allowed = past.start
                queued_bytes += past.weight_bytes
        return allowed, 1.0 if early_share is None else early_share
