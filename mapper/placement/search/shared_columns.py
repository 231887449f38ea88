"""Splits for a chain whose layers take turns on the same columns."""

from collections.abc import Iterator, Sequence

from mapper.placement.cost.shares import layer_weight_bytes
from mapper.placement.cuts import even_parts, finest_grid, whole_output
from mapper.placement.plan import Grid
from mapper.placement.search.state import State
from mapper.placement.sketch import Spot
from snapshot_format.numbers import ROWS
from snapshot_format.operators import MatMul


def across_the_width(state: State, names: Sequence[str]) -> dict[str, Spot]:
    """Across the width where there is one, so that a column's rows follow on from stripe to stripe."""
    costs, spots = state.costs, {}
    weight_bytes = {name: layer_weight_bytes(costs.problem.specs[name]) for name in names}
    room_bytes = costs.usable_bytes / 2
    for name in sorted(names, key=weight_bytes.__getitem__):
        allowed, finest = state.ranges[name], finest_grid(whole_output(costs.problem.specs[name], costs.units.samples))
        by_samples = even_parts(finest.samples, allowed.width)
        columns = allowed.width // by_samples
        if weight_bytes[name] > min(room_bytes, costs.buffer_bytes):
            split = Grid(by_samples, channels=even_parts(finest.channels, columns))
        elif finest.width >= 2 * columns:
            split = Grid(by_samples, width=columns)
        else:
            split = Grid(by_samples, rows=min(columns, finest.rows))
        room_bytes -= weight_bytes[name] / split.channels
        spots[name] = Spot(allowed.first, split, state.sketch.spots[name].home)
    return spots


def by_heads(state: State, names: Sequence[str]) -> Iterator[dict[str, Spot]]:
    """For attention, from one MatMul to another: a column keeps its heads' keys and values, and their scores.

    The most heads apart take the least L2; fewer may fill more of the columns.
    """
    scores, *between, result = (state.costs.problem.specs[name] for name in names)
    first, last = scores.operator, result.operator
    if not (isinstance(first, MatMul) and isinstance(last, MatMul) and first.heads == last.heads):
        return
    if any(spec.shape[:2] != scores.shape[:2] for spec in between) or result.shape[ROWS] != scores.shape[ROWS]:
        return
    allowed, packed = state.ranges[names[0]], last.packed[2]
    opening, closing = (finest_grid(whole_output(spec, 1)) for spec in (scores, result))
    most = min(allowed.width, opening.width, closing.channels if packed else closing.width)
    grids = [
        Grid(rows=even_parts(opening.rows, allowed.width // heads), width=heads)
        for heads in range(most, 0, -1)
        if first.heads % heads == 0
    ]
    for grid in dict.fromkeys((grids[0], max(grids, key=lambda each: each.count))):
        splits = dict.fromkeys(names, grid) | ({names[-1]: Grid(rows=grid.rows, channels=grid.width)} if packed else {})
        yield {name: Spot(allowed.first, split, state.sketch.spots[name].home) for name, split in splits.items()}
