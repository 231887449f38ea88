"""Gives blocks addresses: greedy passes, repairs and a search, then a spreading into the room left."""

from collections.abc import Iterator, Sequence
from typing import Final

from mapper.memory.blocks import Block, Packing
from mapper.memory.repair import repair
from mapper.memory.search import Backtracking
from mapper.memory.sections import Sections
from mapper.memory.space import UNPLACED, Space

LARGEST_SPREAD_BANK_BYTES: Final = 1 << 24
"""A larger bank stands for memory that is reserved only as far as it is used, so it is kept low."""
LARGEST_SEARCH_BLOCKS: Final = 3000
_SPARE_MOVES: Final = 500
_FEW_BLOCKS, _QUICK_MOVES = 12, 10
_SEARCH_STEPS: Final = 1000


def pack(blocks: Sequence[Block], *, banks: int, bank_bytes: int, alignment_bytes: int, effort: int = 0) -> Packing:
    """Places each block within one bank, apart from the blocks that it conflicts with.

    The result depends on the arguments alone. Effort 0 takes time in proportion to the conflicts.
    If that leaves blocks out, a higher effort searches, with four times the work for each level.
    """
    space = Space(blocks, banks, bank_bytes // alignment_bytes, alignment_bytes)
    addresses = _tight(space, effort)
    if UNPLACED not in addresses and bank_bytes <= LARGEST_SPREAD_BANK_BYTES:
        _spread(space, addresses)
    places: list[tuple[int, int] | None] = []
    peaks = [0] * banks
    for address, size in zip(addresses, space.sizes, strict=True):
        if address == UNPLACED:
            places.append(None)
            continue
        bank, offset = divmod(address, space.bank_units + 1)
        places.append((bank, offset * alignment_bytes))
        peaks[bank] = max(peaks[bank], (offset + size) * alignment_bytes)
    return Packing(tuple(places), sum(peaks))


def _tight(space: Space, effort: int) -> list[int]:
    orders = _orders(space)
    first_order = next(orders)
    if any(block.bank is not None for block in space.blocks) and space.banks > 1:
        wished = _first_fit(space, first_order, in_preferred_bank=True)
        left_out = [index for index in first_order if wished[index] == UNPLACED]
        # Packing anew would lose every block's bank for the sake of a few.
        if len(left_out) <= _FEW_BLOCKS and not (left_out and space.overloaded()):
            repair(space, wished, left_out, _FEW_BLOCKS * _QUICK_MOVES)
        if UNPLACED not in wished:
            return wished
    best = _first_fit(space, first_order)
    if UNPLACED not in best:
        return best
    excluded = space.overloaded()
    for order in (first_order, *orders) if excluded else orders:
        attempt = _first_fit(space, [index for index in order if index not in excluded])
        best = min(best, attempt, key=lambda addresses: addresses.count(UNPLACED))
        if best.count(UNPLACED) <= len(excluded):
            return best
    missing = [index for index in first_order if best[index] == UNPLACED and index not in excluded]
    moves = len(best) + _SPARE_MOVES
    repair(space, best, missing, moves)
    if effort and not excluded:
        _search(space, best, _SEARCH_STEPS * 4**effort)
    if effort:
        repair(space, best, [index for index in missing if best[index] == UNPLACED], moves * 4**effort)
    return best


def _search(space: Space, addresses: list[int], steps: int) -> None:
    """Packs anew each group of blocks that has one left out."""
    for group in space.groups([index for index, address in enumerate(addresses) if address == UNPLACED]):
        if len(group) > LARGEST_SEARCH_BLOCKS:
            continue
        sections = Sections([space.blocks[index] for index in group], [space.sizes[index] for index in group])
        search = Backtracking(sections, space.banks, space.bank_units, steps)
        if (found := search.solve()) is not None:
            for index, address in zip(group, found.tolist(), strict=True):
                addresses[index] = address + address // space.bank_units
        steps = search.steps_left


def _orders(space: Space) -> Iterator[list[int]]:
    """Ties go by time, in which order blocks of one size are packed perfectly."""
    blocks, sizes = space.blocks, space.sizes
    yield sorted(space.by_start, key=lambda index: -sizes[index])
    yield sorted(space.by_start, key=lambda index: (space.bank_units // (sizes[index] or 1)).bit_length())
    yield sorted(space.by_start, key=lambda index: sizes[index] * (blocks[index].first - blocks[index].last))


def _first_fit(space: Space, order: list[int], *, in_preferred_bank: bool = False) -> list[int]:
    addresses = [UNPLACED] * len(space.sizes)
    for index in order:
        if gaps := space.gaps(index, addresses):
            addresses[index] = (space.preferred(index, gaps) if in_preferred_bank else gaps)[0][0]
    return addresses


def _spread(space: Space, addresses: list[int]) -> None:
    """Moves blocks to their own bank, and off addresses just vacated, whose writer would wait for the last reader."""
    blocks, sizes = space.blocks, space.sizes
    for index in space.by_start:
        size = sizes[index]
        gaps = space.preferred(index, space.gaps(index, addresses))
        for other in sorted(space.predecessors[index], key=lambda other: -blocks[other].last):
            low = addresses[other]
            high = low + sizes[other]
            narrowed = []
            for start, end in gaps:
                if end <= low or start >= high:
                    narrowed.append((start, end))
                    continue
                if low - start >= size:
                    narrowed.append((start, low))
                if end - high >= size:
                    narrowed.append((high, end))
            gaps = narrowed or gaps
        addresses[index] = gaps[0][0]
