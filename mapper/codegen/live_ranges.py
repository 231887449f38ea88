"""Lets allocation groups live longer than they must, which is what gives ping-pong and prefetch."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from mapper.codegen.draft import AllocationGroup
from mapper.placement.l2_shares import ALLOCATED_SHARE, PREFETCH_SHARE


@dataclass(slots=True)
class LiveRange:
    """The steps for which a group keeps its addresses."""

    group: AllocationGroup
    columns: slice
    first: int
    last: int


class LiveRanges:
    def __init__(self, groups: list[AllocationGroup], steps: int, columns: int) -> None:
        self.ranges = [LiveRange(group, group.columns, group.first, group.last) for group in groups]
        changes = np.zeros((steps + 1, columns), np.int64)
        for live in self.ranges:
            changes[live.first, live.columns] += live.group.size_bytes
            changes[live.last + 1, live.columns] -= live.group.size_bytes
        self.needed_bytes: NDArray[np.int64] = changes.cumsum(axis=0)[:-1]
        """By step and column, with no range extended."""

    def extend(self, capacity_bytes: int) -> None:
        """Overlap with the neighbouring steps first, then far fetches with the room that is left."""
        load = self.needed_bytes.copy()
        for live in self.ranges:
            _extend_back(live, live.group.early, load, ALLOCATED_SHARE * capacity_bytes)
        for live in self.ranges:
            after = load[live.last + 1 : live.group.late + 1, live.columns]
            if after.size and after.max() + live.group.size_bytes <= ALLOCATED_SHARE * capacity_bytes:
                after += live.group.size_bytes
                live.last = live.group.late
        # A byte that few columns share has taken the lanes longest, so it is most worth its room.
        for live in sorted(self.ranges, key=lambda live: live.group.sharers):
            _extend_back(live, live.group.earliest, load, PREFETCH_SHARE * capacity_bytes)

    def shrink(self, unplaced: list[LiveRange], *, prefetch_first: bool) -> bool:
        """Undoes extensions round the groups that found no place; with `prefetch_first`, only far fetches if any."""
        overflowing = np.zeros(self.needed_bytes.shape, bool)
        changed = False
        for live in unplaced:
            if live.first < live.group.early:
                live.first, changed = live.group.early, True
            else:
                overflowing[live.first : live.last + 1, live.columns] = True
        for live in self.ranges:
            changed |= _start_after(live, live.group.early, overflowing)
        if changed and prefetch_first:
            return True
        for live in self.ranges:
            changed |= _start_after(live, live.group.first, overflowing)
            if live.last > live.group.last and overflowing[live.group.last + 1 : live.last + 1, live.columns].any():
                live.last, changed = live.group.last, True
        return changed

    def shrink_all(self) -> None:
        for live in self.ranges:
            live.first, live.last = live.group.first, live.group.last


def _extend_back(live: LiveRange, wanted: int, load: NDArray[np.int64], limit_bytes: float) -> None:
    if wanted < live.first:
        before = load[wanted : live.first, live.columns]
        full = np.flatnonzero(before.max(axis=1) > limit_bytes - live.group.size_bytes)
        skipped = int(full[-1]) + 1 if full.size else 0
        before[skipped:] += live.group.size_bytes
        live.first = wanted + skipped


def _start_after(live: LiveRange, latest: int, overflowing: NDArray[np.bool_]) -> bool:
    """Moves its start past the overflowing steps before `latest`; says whether there were any."""
    if live.first >= latest:
        return False
    clashes = np.flatnonzero(overflowing[live.first : latest, live.columns].any(axis=1))
    if clashes.size:
        live.first += int(clashes[-1]) + 1
    return bool(clashes.size)
