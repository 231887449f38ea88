"""Finds room for blocks that a greedy pass left out, by evicting others and placing them anew."""

import heapq
from collections import Counter
from typing import Final

from mapper.memory.space import UNPLACED, Space

MOVES_FOR_A_BLOCK: Final = 150


def repair(space: Space, addresses: list[int], missing: list[int], moves: int) -> None:
    """Changes `addresses` in place, in at most `moves` moves. No placed block is lost."""
    share = max(MOVES_FOR_A_BLOCK, moves // max(1, len(missing)))
    for index in missing:
        if moves <= 0:
            return
        moves -= _insert(space, addresses, index, min(share, moves))


def _insert(space: Space, addresses: list[int], inserted: int, moves: int) -> int:
    """Follows one chain of evictions, undoes it if it does not end, and returns the moves made."""
    before = {inserted: UNPLACED}
    evictions: Counter[int] = Counter()
    waiting = [(-space.sizes[inserted], inserted)]
    for move in range(moves):
        _, index = heapq.heappop(waiting)
        if gaps := space.gaps(index, addresses):
            addresses[index] = gaps[0][0]
        else:
            evictions[index] += 1
            addresses[index], victims = _cheapest_place(space, addresses, index, evictions)
            for victim in victims:
                before.setdefault(victim, addresses[victim])
                addresses[victim] = UNPLACED
                evictions[victim] += 1
                heapq.heappush(waiting, (-space.sizes[victim], victim))
        if not waiting:
            return move + 1
    for index, address in before.items():
        addresses[index] = address
    return moves


def _cheapest_place(space: Space, addresses: list[int], index: int, evictions: Counter[int]) -> tuple[int, list[int]]:
    """A block costs more each time that it moves, which keeps a chain from running in circles."""
    sizes, size = space.sizes, space.sizes[index]
    placed = [other for other in space.conflicts[index] if addresses[other] != UNPLACED]
    entries = []
    starts: set[int] = set()
    for other in placed:
        low, high = addresses[other], addresses[other] + sizes[other]
        cost = (sizes[other] + size // 8 + 1) * (1 + evictions[other]) ** 2
        entries += [(low - size + 1, cost), (high, -cost)]
        starts.update((high, low - size))
    for separator, _ in space.separators:
        starts.update((separator - space.bank_units, separator - size))
    entries.sort(reverse=True)
    costed = []
    total = 0
    for start in sorted(starts):
        while entries and entries[-1][0] <= start:
            total += entries.pop()[1]
        bank, offset = divmod(start, space.bank_units + 1)
        if 0 <= bank < space.banks and offset + size <= space.bank_units:
            # On a tie, the edge of a bank leaves the larger gap.
            costed.append((total, min(offset, space.bank_units - offset - size), start))
    start = min(costed)[2]
    return start, [other for other in placed if start - sizes[other] < addresses[other] < start + size]
