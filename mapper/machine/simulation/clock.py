"""Things to do at given cycles, in order of time."""

import heapq
import itertools
from collections.abc import Callable

Callback = Callable[[float], None]
"""Takes the cycle at which it is called."""


class Clock:
    def __init__(self) -> None:
        self._tickets = itertools.count()
        self._events: list[tuple[float, int, Callback]] = []

    def at(self, cycle: float, callback: Callback) -> None:
        heapq.heappush(self._events, (cycle, next(self._tickets), callback))

    def run(self) -> None:
        events = self._events
        while events:
            cycle, _, callback = heapq.heappop(events)
            callback(cycle)
