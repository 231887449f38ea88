"""Gives L2 buffers their locks.

Each descriptor that writes a buffer counts its lock one step, and each that reads it waits for the total. Nobody takes
the count back: the next buffer counts on from there, up or down.
"""

import heapq
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from mapper.codegen.control.operations import BufferCopy, PlannedGroup
from snapshot_format.control import LOCKS, MAX_LOCK_VALUE


class BufferLock(NamedTuple):
    number: int
    step: int
    total: int


class FreeLock(NamedTuple):
    since: float
    number: int
    value: int
    users: list[PlannedGroup]
    """Their tokens show that it is free."""


class Locks(NamedTuple):
    of_copies: dict[tuple[int, int], BufferLock]
    left: dict[tuple[int, int], list[FreeLock]]
    """By column and row, as the round leaves them."""


def assign_locks(
    copies: dict[tuple[int, int], BufferCopy], starts: dict[PlannedGroup, float], lead_cycles: float
) -> Locks:
    """Adds to the groups' gates. Readers of a buffer that gets no lock wait for its writers' tokens."""
    locks = Locks({}, defaultdict(list))
    first_writes = [(min([starts[group] for group in copy.writers.values()]), key) for key, copy in copies.items()]
    for start, key in sorted(first_writes):
        copy = copies[key]
        if not copy.readers:
            continue
        free = locks.left[copy.column, copy.row]
        can_count = copy.releases <= MAX_LOCK_VALUE // 2
        # A lock that has only just come free would hold its next users up.
        if can_count and free and free[0].since <= start - (lead_cycles if len(free) < LOCKS else 0):
            _, number, value, users = heapq.heappop(free)
        elif can_count and len(free) < LOCKS:
            number, value, users = len(free), 0, []
        else:
            for sender, _ in copy.readers:
                sender.gates = [*sender.gates, *copy.writers.values()]
            continue
        for group in (*copy.writers.values(), *(sender for sender, _ in copy.readers)) if users else ():
            group.gates = group.gates + users
        step = -1 if value >= copy.releases else 1
        total = value + step * copy.releases
        locks.of_copies[key] = BufferLock(number, step, total)
        users = _last_of_each(end for _, end in copy.readers)
        heapq.heappush(free, FreeLock(max([group.end for group in users]), number, total, users))
    return locks


def _last_of_each(groups: Iterable[PlannedGroup]) -> list[PlannedGroup]:
    last: dict[int, PlannedGroup] = {}
    for group in groups:
        if group.sequence not in last or last[group.sequence].index < group.index:
            last[group.sequence] = group
    return list(last.values())
