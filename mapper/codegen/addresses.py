"""Gives every slab its lifetime and address, granting as much overlap as L2 has room for."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mapper.codegen.draft import ALIGNMENT_BYTES, Draft, Slab
from mapper.errors import CrowdedError
from mapper.memory import Block, pack
from snapshot_format.target import Device

_NEAR_FILL = 0.98
_FAR_FILL = 0.85
"""Shares of L2 that overlapping and fetching ahead may fill; the rest is left to fragmentation."""
_ATTEMPTS = 8
_SCRATCH_BYTES = 1 << 40


class Place(NamedTuple):
    memory_tile: int
    offset_bytes: int
    first_step: int


@dataclass(slots=True)
class _Life:
    slab: Slab
    columns: slice
    first: int
    last: int

    def block(self) -> Block:
        return Block(self.first, self.last + 1, self.slab.size_bytes, self.slab.column_mask)


def place_slabs(draft: Draft, device: Device, columns: int) -> dict[Slab, Place]:
    places = _place_l2(draft, device, columns)
    for slabs in draft.scratch_slabs.values():
        blocks = [Block(slab.first, slab.last + 1, slab.size_bytes) for slab in slabs]
        packing = pack(blocks, banks=1, bank_bytes=_SCRATCH_BYTES, alignment_bytes=ALIGNMENT_BYTES)
        for slab, place in zip(slabs, packing.places, strict=True):
            assert place is not None
            places[slab] = Place(*place, slab.first)
    return places


def _place_l2(draft: Draft, device: Device, columns: int) -> dict[Slab, Place]:
    capacity = device.memory_rows * device.memory_tile_bytes
    lives = [
        _Life(slab, slice(min(slab.filled_bytes), max(slab.filled_bytes) + 1), slab.first, slab.last)
        for slab in draft.l2_slabs
    ]
    load = _load(lives, len(draft.step_layers), columns)
    too_large = [life.slab.layer for life in lives if life.slab.size_bytes > device.memory_tile_bytes]
    too_full = [draft.step_layers[step] for step in np.flatnonzero(load.max(axis=1) > capacity)]
    if too_large or too_full:
        raise CrowdedError((*too_large, *too_full))
    _extend(lives, load, capacity)
    crowded: list[_Life] = []
    for attempt in range(_ATTEMPTS):
        blocks = [life.block() for life in lives]
        packing = pack(
            blocks, banks=device.memory_rows, bank_bytes=device.memory_tile_bytes, alignment_bytes=ALIGNMENT_BYTES
        )
        placed = list(zip(lives, packing.places, strict=True))
        crowded = [life for life, place in placed if place is None]
        if not crowded:
            return {life.slab: Place(*place, life.first) for life, place in placed if place}
        if not _retract(lives, lives if attempt == _ATTEMPTS - 2 else crowded, load.shape, attempt):
            break
    fullest = {max(range(life.slab.first, life.slab.last + 1), key=lambda step: load[step].max()) for life in crowded}
    raise CrowdedError(tuple(draft.step_layers[step] for step in sorted(fullest)))


def _load(lives: list[_Life], steps: int, columns: int) -> NDArray[np.int64]:
    changes = np.zeros((steps + 1, columns), np.int64)
    for life in lives:
        changes[life.first, life.columns] += life.slab.size_bytes
        changes[life.last + 1, life.columns] -= life.slab.size_bytes
    return changes.cumsum(axis=0)[:-1]


def _extend(lives: list[_Life], needed: NDArray[np.int64], capacity: int) -> None:
    load = needed.copy()
    for life in lives:
        _extend_back(life, life.slab.early, load, _NEAR_FILL * capacity)
    for life in lives:
        after = load[life.last + 1 : life.slab.late + 1, life.columns]
        if after.size and after.max() + life.slab.size_bytes <= _NEAR_FILL * capacity:
            after += life.slab.size_bytes
            life.last = life.slab.late
    for life in lives:
        _extend_back(life, life.slab.earliest, load, _FAR_FILL * capacity)


def _extend_back(life: _Life, wished: int, load: NDArray[np.int64], limit_bytes: float) -> None:
    if wished < life.first:
        before = load[wished : life.first, life.columns]
        full = np.flatnonzero(before.max(axis=1) > limit_bytes - life.slab.size_bytes)
        skipped = int(full[-1]) + 1 if full.size else 0
        before[skipped:] += life.slab.size_bytes
        life.first = wished + skipped


def _retract(lives: list[_Life], crowded: list[_Life], shape: tuple[int, ...], attempt: int) -> bool:
    """Takes back what was granted round the slabs that did not fit: far fetches first, then overlap."""
    hot = np.zeros(shape, bool)
    for life in crowded:
        is_far_fetch = life.first < life.slab.early
        hot[life.first : life.last + 1, life.columns] |= not is_far_fetch or crowded is lives
    changed = False
    for life in crowded:
        if life.first < life.slab.early:
            life.first, changed = life.slab.early, True
    for near_too in (False, True):
        if changed and near_too and attempt < _ATTEMPTS // 2:
            break
        for life in lives:
            limit = life.slab.first if near_too else life.slab.early
            if (
                life.first < limit
                and (clashes := np.flatnonzero(hot[life.first : limit, life.columns].any(axis=1))).size
            ):
                life.first, changed = life.first + int(clashes[-1]) + 1, True
            if near_too and life.last > life.slab.last and hot[life.slab.last + 1 : life.last + 1, life.columns].any():
                life.last, changed = life.slab.last, True
    return changed
