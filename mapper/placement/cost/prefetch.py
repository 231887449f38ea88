"""How far ahead each chain's weights are fetched: no sooner than is of use.

Weights that wait take room in the lower memory tile, which pushes others to the upper one, whose lanes are fewer.
"""

import functools
import itertools
import math
from bisect import bisect_left, bisect_right
from collections.abc import Sequence

from mapper.placement.cost.chain_cost import ChainCost
from mapper.placement.cost.costs import PlacedChain
from mapper.placement.cost.schedule import LEFT_OVER_CYCLES, Slot

_GAP_USE = 0.4
"""Of the gaps between feature maps, the share that weights are sure to fill."""


def blocks_ahead(
    placed: Sequence[PlacedChain], costs: Sequence[ChainCost], slots: Sequence[Slot], lower_bytes: float
) -> list[int]:
    """Each fetch is put off as long as no chain waits longer.

    More than `lower_bytes` wait only from when the schedule has the lanes free for them.
    """
    starts = list(itertools.accumulate((slot.start for slot in slots), max))
    gaps = (
        max(after - before - cost.lane_cycles - LEFT_OVER_CYCLES * bool(cost.lane_cycles), 0.0)
        for (before, after), cost in zip(itertools.pairwise(starts), costs[1:], strict=True)
    )
    free_before = [0.0, *itertools.accumulate(gaps)]

    @functools.cache
    def held_before(column: int) -> tuple[list[int], list[int]]:
        """The blocks, and their bytes, that the column takes before each chain."""
        held = [
            cost.weights[:2] if each.first_column <= column < each.end_column else (0, 0)
            for each, cost in zip(placed, costs, strict=True)
        ]
        blocks, sizes = ([0, *itertools.accumulate(counts)] for counts in zip(*held, strict=True))
        return blocks, sizes

    ahead, latest_free = [1] * len(slots), math.inf
    for index in reversed(range(len(slots))):
        cost, weights, slot = costs[index], costs[index].weights, slots[index]
        if not weights.blocks:
            continue
        blocks, sizes = held_before(placed[index].first_column)
        streamed = max(min(cost.cycles - cost.block_cycles, weights.cycles * (1 - 1 / weights.blocks)), 0.0)
        due_free = min(latest_free, free_before[index] + _GAP_USE * streamed)
        latest_free = due_free - weights.ddr_cycles / _GAP_USE
        in_lower = bisect_left(sizes, sizes[index + 1] - lower_bytes)
        ahead[index] = 1 + (slot.fetch_end >= slot.start)
        for own_blocks, can_come, must_come in (
            (0, slot.fetch_start, due_free - weights.cycles / _GAP_USE),
            (weights.blocks - 1, slot.fetch_end, due_free),
        ):
            possible = min(in_lower, bisect_right(starts, can_come) - 1)
            running = max(possible, bisect_right(free_before, must_come) - 1, 0)
            if running < index:
                ahead[index] = max(ahead[index], blocks[index] - blocks[running] + own_blocks)
    return ahead
