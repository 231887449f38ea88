"""Lets allocation groups live longer than they must, which is what gives ping-pong and prefetch."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from mapper.codegen.draft import AllocationGroup
from mapper.placement.cost.rates import BROADCAST_COLUMNS
from mapper.placement.l2_shares import ALLOCATED_SHARE, PREFETCH_SHARE
from mapper.target.wiring import LOWER

_Load = NDArray[np.int64]
"""Bytes, by step and column."""


@dataclass(slots=True)
class LiveRange:
    """The steps for which a group keeps its addresses."""

    group: AllocationGroup
    columns: slice
    first: int
    last: int
    memory_tile: int | None


class LiveRanges:
    def __init__(self, groups: list[AllocationGroup], steps: int, columns: int) -> None:
        self.ranges = [LiveRange(group, group.columns, group.first, group.last, group.memory_tile) for group in groups]
        self.needed_bytes = _load(self.ranges, (steps, columns))
        """By step and column, with no range extended."""

    def extend(self, tile_bytes: int, tiles: int) -> None:
        """Overlap with the neighbouring steps first, then far fetches with the room that is left."""
        load, capacity_bytes = self.needed_bytes.copy(), tiles * tile_bytes
        for live in self.ranges:
            _extend_back(live, live.group.early, load, ALLOCATED_SHARE * capacity_bytes)
        for live in self.ranges:
            after = load[live.last + 1 : live.group.late + 1, live.columns]
            if after.size and after.max() + live.group.size_bytes <= ALLOCATED_SHARE * capacity_bytes:
                after += live.group.size_bytes
                live.last = live.group.late
        if far := [live for live in self.ranges if live.group.earliest < live.first]:
            lower_load = _load([live for live in self.ranges if live.memory_tile == LOWER], load.shape)
            # A byte that few columns share has taken the lanes longest, so it is most worth its room.
            upper_until = len(load)
            for live in sorted(far, key=lambda live: live.group.sharers):
                _prefetch(live, load, lower_load, tile_bytes, tiles, upper_until)
                if live.memory_tile != LOWER:
                    upper_until = min(upper_until, live.group.first)

    def shrink(self, unplaced: list[LiveRange], *, prefetch_first: bool) -> bool:
        """Undoes extensions round the groups that found no place; with `prefetch_first`, only far fetches if any."""
        overflowing = np.zeros(self.needed_bytes.shape, bool)
        changed = False
        for live in unplaced:
            if live.first < live.group.early:
                live.first, live.memory_tile, changed = live.group.early, live.group.memory_tile, True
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


def _load(ranges: list[LiveRange], shape: tuple[int, ...]) -> _Load:
    changes = np.zeros((shape[0] + 1, shape[1]), np.int64)
    for live in ranges:
        changes[live.first, live.columns] += live.group.size_bytes
        changes[live.last + 1, live.columns] -= live.group.size_bytes
    return changes.cumsum(axis=0)[:-1]


def _prefetch(live: LiveRange, load: _Load, lower_load: _Load, tile_bytes: int, tiles: int, upper_until: int) -> None:
    """In the upper tile weights come at half the rate, and share the maps' streams.

    That pays only for weights that few columns share, and only while the lanes are idle: until the first are used.
    """
    group, before, limit_bytes = live.group, live.first, PREFETCH_SHARE * tiles * tile_bytes
    wanted = in_lower = _first_with_room(live, group.earliest, lower_load, PREFETCH_SHARE * tile_bytes)
    if group.column_mask.bit_count() >= BROADCAST_COLUMNS * group.sharers:
        anywhere = _first_with_room(live, group.earliest, load, limit_bytes)
        wanted = anywhere if anywhere < min(upper_until, in_lower) else in_lower
    _extend_back(live, wanted, load, limit_bytes)
    if live.first >= in_lower:
        lower_load[live.first : before, live.columns] += group.size_bytes
    else:
        lower_load[before : live.last + 1, live.columns] -= group.size_bytes
        live.memory_tile = tiles - 1


def _first_with_room(live: LiveRange, wanted: int, load: _Load, limit_bytes: float) -> int:
    full = np.flatnonzero(load[wanted : live.first, live.columns].max(axis=1) > limit_bytes - live.group.size_bytes)
    return wanted + int(full[-1]) + 1 if full.size else wanted


def _extend_back(live: LiveRange, wanted: int, load: _Load, limit_bytes: float) -> None:
    if wanted < live.first:
        first = _first_with_room(live, wanted, load, limit_bytes)
        load[first : live.first, live.columns] += live.group.size_bytes
        live.first = first


def _start_after(live: LiveRange, latest: int, overflowing: NDArray[np.bool_]) -> bool:
    """Moves its start past the overflowing steps before `latest`; says whether there were any."""
    if live.first >= latest:
        return False
    clashes = np.flatnonzero(overflowing[live.first : latest, live.columns].any(axis=1))
    if clashes.size:
        live.first += int(clashes[-1]) + 1
    return bool(clashes.size)
