"""Gives every allocation group its address in L2 or in DDR scratch."""

from typing import NamedTuple

import numpy as np

from mapper.codegen.control.walks import sink_bytes
from mapper.codegen.draft import ALIGNMENT_BYTES, AllocationGroup, Draft
from mapper.codegen.live_ranges import LiveRanges
from mapper.errors import L2OverflowError
from mapper.memory import Block, pack
from mapper.target.wiring import wiring_of
from snapshot_format.target import Target

_PREFETCH_FIRST_ATTEMPTS = 4
_ATTEMPTS = 8
"""The last is made with no live range extended, and with the allocator's search."""
_SEARCH_EFFORT = 1
_SCRATCH_BYTES = 1 << 40


class Place(NamedTuple):
    memory_tile: int
    offset_bytes: int
    first_step: int


def place_groups(draft: Draft, target: Target, columns: int) -> dict[AllocationGroup, Place]:
    places = _place_l2(draft, target, columns)
    for groups in draft.scratch_groups.values():
        blocks = [Block(group.first, group.last + 1, group.size_bytes) for group in groups]
        packing = pack(blocks, banks=1, bank_bytes=_SCRATCH_BYTES, alignment_bytes=2 * ALIGNMENT_BYTES)
        for group, place in zip(groups, packing.places, strict=True):
            assert place is not None
            places[group] = Place(*place, group.first)
    return places


def _place_l2(draft: Draft, target: Target, columns: int) -> dict[AllocationGroup, Place]:
    tiles, tile_bytes = len(wiring_of(target).tiles), target.device.memory_tile_bytes - sink_bytes(target.device)
    live_ranges = LiveRanges(draft.l2_groups, len(draft.step_layers), columns)
    peaks_bytes = live_ranges.needed_bytes.max(axis=1)
    too_large = [group.layer for group in draft.l2_groups if group.size_bytes > tile_bytes]
    too_full = [draft.step_layers[step] for step in np.flatnonzero(peaks_bytes > tiles * tile_bytes)]
    if too_large or too_full:
        largest_bytes = max(group.size_bytes for group in draft.l2_groups)
        missing_bytes = max(int(peaks_bytes.max()) - tiles * tile_bytes, largest_bytes - tile_bytes)
        raise L2OverflowError((*too_large, *too_full), missing_bytes)
    live_ranges.extend(tile_bytes, tiles)
    can_shrink = True
    for attempt in range(_ATTEMPTS):
        is_last = attempt == _ATTEMPTS - 1 or not can_shrink
        if is_last and can_shrink:
            live_ranges.shrink_all()
        ranges = live_ranges.ranges
        blocks = [
            Block(live.first, live.last + 1, live.group.size_bytes, live.group.column_mask, live.memory_tile)
            for live in ranges
        ]
        effort = _SEARCH_EFFORT if is_last else 0
        packing = pack(blocks, banks=tiles, bank_bytes=tile_bytes, alignment_bytes=ALIGNMENT_BYTES, effort=effort)
        placed = list(zip(ranges, packing.places, strict=True))
        unplaced = [live for live, place in placed if place is None]
        if not unplaced:
            return {live.group: Place(*place, live.first) for live, place in placed if place}
        if is_last:
            break
        can_shrink = live_ranges.shrink(unplaced, prefetch_first=attempt < _PREFETCH_FIRST_ATTEMPTS)
    spans = ((live.group.first, live.group.last + 1) for live in unplaced)
    fullest = {first + int(peaks_bytes[first:end].argmax()) for first, end in spans}
    layers = tuple(draft.step_layers[step] for step in sorted(fullest))
    raise L2OverflowError(layers, min(live.group.size_bytes for live in unplaced))
