"""Finds each transfer the first time at which a lane and its DDR memory have room for it."""

import itertools
import math
from collections import defaultdict
from typing import NamedTuple

from mapper.codegen.control.calendars import Lane, common_gap
from mapper.codegen.control.routes import Route
from mapper.codegen.control.steps import TransferStep
from mapper.placement.cost.calendar import Calendar
from mapper.target.dma import ddr_charged_bytes, memory_bytes_per_cycle
from mapper.target.wiring import wiring_of
from snapshot_format.numbers import WORD_BYTES
from snapshot_format.program import Program
from snapshot_format.target import Target

_SPARE_REACTIONS = 3
"""Weights are due this long before their kernel, since the schedule's times are not exact."""


class Option(NamedTuple):
    route: Route
    needed: list[Calendar]
    booked: list[Calendar]


class Demand(NamedTuple):
    """What one transfer takes of a lane and, at a DDR end, of a memory."""

    lane_cycles: float
    memory: Calendar | None
    memory_cycles: float


class Bookings:
    def __init__(self, program: Program, target: Target, memory_streams: int) -> None:
        self._program, self._device = program, target.device
        self._lanes = [Lane(target.columns) for _ in range(wiring_of(target).lanes)]
        self._memories = [Calendar() for _ in range(target.ddr_memories)]
        self._streams = {memory: [Calendar() for _ in range(memory_streams)] for memory in self._memories}
        self._last_fetches: dict[tuple[int, int], float] = defaultdict(float)
        """By column and row. Fewer lanes reach the upper tile, so the lower one's weights may use the rest."""
        self._reaction_cycles = target.device.control.reaction_cycles

    def options(self, routes: list[Route], *, are_broadcasts: bool) -> list[Option]:
        """The shortest first."""
        return [
            Option(route, *self._lanes[route.lane].calendars(None if are_broadcasts else route.columns))
            for route in sorted(routes, key=lambda route: (len(route.columns), -route.lane))
        ]

    def demand(self, work: TransferStep, unit: int) -> Demand:
        device, source, target = self._device, work.source, work.target
        size_bytes = source.walk.length_words * source.walk.iterations * WORD_BYTES
        cycles = size_bytes / device.streams.bytes_per_cycle + self._reaction_cycles
        if source.buffer is not None and target.buffer is not None:
            return Demand(cycles, None, 0.0)
        reads = source.buffer is None
        walk = (source if reads else target).walk
        memory = (self._program.regions[walk.place].memory + unit * self._program.unit_samples) % len(self._memories)
        cycles += device.overheads.ddr_read_cycles if reads else device.overheads.ddr_write_cycles
        memory_cycles = ddr_charged_bytes(walk, device.ddr) / memory_bytes_per_cycle(device)
        return Demand(max(cycles, memory_cycles), self._memories[memory], memory_cycles)

    def book_fetch(
        self, options: list[Option], ready: float, needed: float, demand: Demand
    ) -> tuple[Route, float, float]:
        """Broadcasts keep to the fewest lanes that bring them in time, which leaves the others long gaps."""
        if len(options[0].route.receivers) > 1:
            due = needed - _SPARE_REACTIONS * self._reaction_cycles
            return self.book(options, ready, demand, due)
        tile = options[0].route.receivers[0][:2]
        route, start, end = self.book(options, max(ready, self._last_fetches[tile]), demand)
        self._last_fetches[tile] = start
        return route, start, end

    def book(self, options: list[Option], ready: float, demand: Demand, due: float = 0.0) -> tuple[Route, float, float]:
        """Takes the first option that ends by `due`, or else the one that starts soonest."""
        cycles, memory, memory_cycles = demand
        if memory and self._streams[memory] and memory_cycles >= self._device.overheads.ddr_read_cycles:
            streams = self._streams[memory]
            return _book_stream(options, streams, ready, max(cycles, len(streams) * memory_cycles))
        while True:
            if memory:  # It starts so late that its memory's share comes while it holds the lane.
                ready = max(ready, memory.filled_until(ready, memory_cycles) - cycles)
            start, best = math.inf, options[0]
            for option in options:
                if (gap := common_gap(option.needed, ready, cycles, start)) < start:
                    start, best = gap, option
                    if gap == ready or gap + cycles <= due:
                        break
            served = memory.filled_until(start, memory_cycles) if memory else start
            if served <= start + cycles + 1 or start == ready:
                break
            ready = start
        for calendar in best.booked:
            calendar.book(start, start + cycles)
        if memory:
            memory.book(start, served, 0.0)
        return best.route, start, start + cycles


def _book_stream(
    options: list[Option], streams: list[Calendar], ready: float, cycles: float
) -> tuple[Route, float, float]:
    """A long transfer counts on only a share of its memory, so it is seldom late for a short one behind it."""
    start, best, taken = math.inf, options[0], streams[0]
    for option, stream in itertools.product(options, streams):
        if (gap := common_gap([stream, *option.needed], ready, cycles, start)) < start:
            start, best, taken = gap, option, stream
    for calendar in (taken, *best.booked):
        calendar.book(start, start + cycles)
    return best.route, start, start + cycles
