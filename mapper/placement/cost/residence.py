"""Which chains' weights stay in L2 from one inference to the next."""

from collections.abc import Sequence

from mapper.placement.cost.chain_cost import ChainCost, Weights
from mapper.placement.cost.costs import PlacedChain
from mapper.placement.l2_shares import RESIDENT_SHARE

_NO_WEIGHTS = Weights(0, 0, 0.0, 0.0, False)


def resident_chains(
    placed: Sequence[PlacedChain], costs: Sequence[ChainCost], rooms_bytes: Sequence[float], columns: int
) -> tuple[set[int], list[int]]:
    """Those that spare the lanes most for their bytes, in the room that no chain needs; and their bytes by column."""
    free_bytes = [float("inf")] * columns
    for each, cost, room_bytes in zip(placed, costs, rooms_bytes, strict=True):
        span = slice(each.first_column, each.end_column)
        spare_bytes = RESIDENT_SHARE * (room_bytes - cost.working_bytes)
        free_bytes[span] = [min(free, spare_bytes) for free in free_bytes[span]]
    weights = {index: cost.weights for index, cost in enumerate(costs) if cost.weights.blocks}
    chosen, held_bytes = set(), [0] * columns
    for index in sorted(weights, key=lambda index: -weights[index].ddr_cycles / weights[index].column_bytes):
        span = slice(placed[index].first_column, placed[index].end_column)
        wanted = [held + weights[index].column_bytes for held in held_bytes[span]]
        if all(size <= free for size, free in zip(wanted, free_bytes[span], strict=True)):
            held_bytes[span] = wanted
            chosen.add(index)
    return chosen, held_bytes


def without_fetches(cost: ChainCost) -> ChainCost:
    stages = tuple(stage._replace(weights=_NO_WEIGHTS) for stage in cost.stages)
    return cost._replace(weights=_NO_WEIGHTS, stages=stages)
