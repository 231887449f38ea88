"""Gives every slab its address in L2 or in DDR scratch."""

from typing import NamedTuple

import numpy as np

from mapper.codegen.draft import ALIGNMENT_BYTES, Draft, Slab
from mapper.codegen.lifetimes import Lifetimes
from mapper.errors import CrowdedError
from mapper.memory import Block, pack
from snapshot_format.target import Device

_GENTLE_ATTEMPTS = 4
_ATTEMPTS = 8
"""The last is made with nothing granted."""
_SCRATCH_BYTES = 1 << 40


class Place(NamedTuple):
    memory_tile: int
    offset_bytes: int
    first_step: int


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
    tiles, tile_bytes = device.memory_rows, device.memory_tile_bytes
    lifetimes = Lifetimes(draft.l2_slabs, len(draft.step_layers), columns)
    peaks_bytes = lifetimes.needed_bytes.max(axis=1)
    too_large = [slab.layer for slab in draft.l2_slabs if slab.size_bytes > tile_bytes]
    too_full = [draft.step_layers[step] for step in np.flatnonzero(peaks_bytes > tiles * tile_bytes)]
    if too_large or too_full:
        raise CrowdedError((*too_large, *too_full))
    lifetimes.grant(tiles * tile_bytes)
    for attempt in range(_ATTEMPTS):
        if attempt == _ATTEMPTS - 1:
            lifetimes.withdraw_all()
        lives = lifetimes.lives
        blocks = [Block(life.first, life.last + 1, life.slab.size_bytes, life.slab.column_mask) for life in lives]
        packing = pack(blocks, banks=tiles, bank_bytes=tile_bytes, alignment_bytes=ALIGNMENT_BYTES)
        placed = list(zip(lives, packing.places, strict=True))
        unplaced = [life for life, place in placed if place is None]
        if not unplaced:
            return {life.slab: Place(*place, life.first) for life, place in placed if place}
        if not lifetimes.withdraw(unplaced, gently=attempt < _GENTLE_ATTEMPTS):
            break
    spans = ((life.slab.first, life.slab.last + 1) for life in unplaced)
    fullest = {first + int(peaks_bytes[first:end].argmax()) for first, end in spans}
    raise CrowdedError(tuple(draft.step_layers[step] for step in sorted(fullest)))
