"""Adds priced chains up to a latency: columns, the weight stream and DDR each serve one at a time."""

from typing import NamedTuple

from mapper.placement.estimate.costs import Costs, Quote
from mapper.placement.estimate.price import Price

_LOOK_BACK_CHAINS = 12
_FETCH_FILL = 0.8
"""The share of the free L2 that codegen lends to early weights."""


class Slot(NamedTuple):
    start: float
    end: float
    fetch_end: float
    ddr_end: float


class _Past(NamedTuple):
    quote: Quote
    price: Price
    slot: Slot
    free_bytes: float


class Clock:
    def __init__(self, costs: Costs, prefetch: int) -> None:
        self._overhead = costs.overhead_cycles
        self._prefetch = prefetch
        self.column_ends = [0.0] * costs.units.columns
        self._column_starts = [0.0] * costs.units.columns
        self._fetch_ends = [0.0] * costs.units.columns
        self._ping_free = [0.0] * costs.units.columns
        self._ddr_end = 0.0
        self._past: list[_Past] = []
        self.layer_ends: dict[str, float] = {}

    def peek(self, quote: Quote, price: Price) -> Slot:
        first, end = quote.first_column, quote.end_column
        columns_free = max(self.column_ends[first:end])
        arrival = max(self._column_starts[first:end])
        for ready, cycles in sorted((self.layer_ends[name], cycles) for name, cycles in quote.waits):
            arrival = max(arrival, ready) + cycles * price.lead_share
        start = max(columns_free, arrival + price.ddr_lead_cycles)
        if not price.weight_blocks:
            return Slot(start, start + price.cycles, 0.0, self._ddr_end)
        weights = price.weight_cycles
        first_block = weights / price.weight_blocks
        allowed, early_share = self._ping_free[first], 0.0
        if self._prefetch > 1:
            allowed, early_share = self._far_fetch(quote, price, allowed)
        fetch_start = max(allowed, *self._fetch_ends[first:end])
        # Other columns' weights share DDR with these, and came first if they were wanted sooner.
        fetch_start = max(fetch_start, min(self._ddr_end, start) + price.ddr_weight_cycles - weights)
        start = max(start, fetch_start + first_block)
        fetched = max(min(start - fetch_start, early_share * weights), first_block)
        finish = price.finish_cycles(fetched, self._overhead, self._prefetch < 2)
        if price.weight_blocks > 2 and self._prefetch < 2:
            fetch_end = start + finish - min(2 * price.block_cycles, finish - weights + first_block)
        else:
            fetch_end = fetch_start + weights if fetched >= weights else start + weights - fetched
        ddr_end = max(self._ddr_end, fetch_start) + price.ddr_weight_cycles
        return Slot(start, max(start + finish, ddr_end), fetch_end, ddr_end)

    def add(self, chain: tuple[str, ...], quote: Quote, price: Price, free_bytes: float) -> Slot:
        slot = self.peek(quote, price)
        first, end = quote.first_column, quote.end_column
        width = end - first
        self.column_ends[first:end] = [slot.end] * width
        last_call = slot.start if price.cuts.count == 1 else slot.end - price.cycles / (price.cuts.count * len(chain))
        self._column_starts[first:end] = [last_call] * width
        if price.weight_blocks:
            self._fetch_ends[first:end] = [slot.fetch_end] * width
            last_block = (
                slot.start
                if price.weight_blocks == 1
                else last_call
                if len(chain) > 1
                else slot.end - price.block_cycles
            )
            self._ping_free[first:end] = [last_block] * width
        self._ddr_end = slot.ddr_end
        self._past.append(_Past(quote, price, slot, free_bytes))
        for name in chain:
            self.layer_ends[name] = slot.end
        return slot

    def _far_fetch(self, quote: Quote, price: Price, allowed: float) -> tuple[float, float]:
        """When the weights may start to come, and what share of them has room before the chain starts."""
        queued_bytes = price.column_weight_bytes / price.weight_blocks
        early_share = None
        for past in reversed(self._past[-_LOOK_BACK_CHAINS:]):
            if past.quote.first_column < quote.end_column and quote.first_column < past.quote.end_column:
                room_bytes = _FETCH_FILL * past.free_bytes
                if early_share is None:
                    early_share = min(room_bytes / price.column_weight_bytes, 1.0)
                    queued_bytes = max(queued_bytes, early_share * price.column_weight_bytes / 2)
                if queued_bytes > room_bytes:
                    return allowed, early_share
                allowed = min(allowed, past.slot.start)
                queued_bytes += past.price.column_weight_bytes
        return allowed, 1.0 if early_share is None else early_share
