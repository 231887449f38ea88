"""When a lane or a DDR memory is taken."""

from bisect import bisect_left, bisect_right

_USELESS_GAP_CYCLES = 200
"""No transfer fits in less."""


class Calendar:
    """Disjoint spans of time, in order."""

    __slots__ = ("_ends", "_starts")

    def __init__(self) -> None:
        self._starts: list[float] = []
        self._ends: list[float] = []

    def first_gap(self, earliest: float, cycles: float) -> float:
        starts, ends = self._starts, self._ends
        at, count = bisect_right(ends, earliest), len(ends)
        while at < count and starts[at] < earliest + cycles:
            earliest = ends[at]
            at += 1
        return earliest

    def filled_until(self, start: float, cycles: float) -> float:
        """When work that uses every gap from `start` on would end."""
        starts, ends = self._starts, self._ends
        at, count = bisect_right(ends, start), len(ends)
        while at < count and starts[at] < start + cycles:
            cycles -= max(starts[at] - start, 0.0)
            start = ends[at]
            at += 1
        return start + cycles

    def book(self, start: float, end: float, gap_cycles: float = _USELESS_GAP_CYCLES) -> None:
        starts, ends = self._starts, self._ends
        first, last = bisect_left(ends, start - gap_cycles), bisect_right(starts, end + gap_cycles)
        if first < last:
            start, end = min(start, starts[first]), max(end, ends[last - 1])
        starts[first:last], ends[first:last] = (start,), (end,)
