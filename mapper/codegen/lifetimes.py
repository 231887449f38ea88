"""Lets slabs live longer than they must, which is what gives ping-pong and prefetch."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from mapper.codegen.draft import Slab

_NEAR_FILL = 0.98
_FAR_FILL = 0.85
"""Shares of L2 that overlapping and fetching ahead may fill; the rest is left to fragmentation."""


@dataclass(slots=True)
class Life:
    """The steps granted to a slab."""

    slab: Slab
    columns: slice
    first: int
    last: int


class Lifetimes:
    def __init__(self, slabs: list[Slab], steps: int, columns: int) -> None:
        self.lives = [Life(slab, slab.columns, slab.first, slab.last) for slab in slabs]
        changes = np.zeros((steps + 1, columns), np.int64)
        for life in self.lives:
            changes[life.first, life.columns] += life.slab.size_bytes
            changes[life.last + 1, life.columns] -= life.slab.size_bytes
        self.needed_bytes: NDArray[np.int64] = changes.cumsum(axis=0)[:-1]
        """By step and column, with nothing granted."""

    def grant(self, capacity_bytes: int) -> None:
        """Overlap with the neighbouring steps first, then far fetches with the room that is left."""
        load = self.needed_bytes.copy()
        for life in self.lives:
            _extend_back(life, life.slab.early, load, _NEAR_FILL * capacity_bytes)
        for life in self.lives:
            after = load[life.last + 1 : life.slab.late + 1, life.columns]
            if after.size and after.max() + life.slab.size_bytes <= _NEAR_FILL * capacity_bytes:
                after += life.slab.size_bytes
                life.last = life.slab.late
        for life in self.lives:
            _extend_back(life, life.slab.earliest, load, _FAR_FILL * capacity_bytes)

    def withdraw(self, unplaced: list[Life], *, gently: bool) -> bool:
        """Takes back grants round the slabs that found no place; `gently`, only far fetches if there are any."""
        crowded = np.zeros(self.needed_bytes.shape, bool)
        changed = False
        for life in unplaced:
            if life.first < life.slab.early:
                life.first, changed = life.slab.early, True
            else:
                crowded[life.first : life.last + 1, life.columns] = True
        for life in self.lives:
            changed |= _start_after(life, life.slab.early, crowded)
        if changed and gently:
            return True
        for life in self.lives:
            changed |= _start_after(life, life.slab.first, crowded)
            if life.last > life.slab.last and crowded[life.slab.last + 1 : life.last + 1, life.columns].any():
                life.last, changed = life.slab.last, True
        return changed

    def withdraw_all(self) -> None:
        for life in self.lives:
            life.first, life.last = life.slab.first, life.slab.last


def _extend_back(life: Life, wished: int, load: NDArray[np.int64], limit_bytes: float) -> None:
    if wished < life.first:
        before = load[wished : life.first, life.columns]
        full = np.flatnonzero(before.max(axis=1) > limit_bytes - life.slab.size_bytes)
        skipped = int(full[-1]) + 1 if full.size else 0
        before[skipped:] += life.slab.size_bytes
        life.first = wished + skipped


def _start_after(life: Life, latest: int, crowded: NDArray[np.bool_]) -> bool:
    """Moves its start past the crowded steps before `latest`; says whether there were any."""
    if life.first >= latest:
        return False
    clashes = np.flatnonzero(crowded[life.first : latest, life.columns].any(axis=1))
    if clashes.size:
        life.first += int(clashes[-1]) + 1
    return bool(clashes.size)
