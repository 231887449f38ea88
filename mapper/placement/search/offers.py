"""The spots that the search offers a layer."""

import functools
from collections import Counter
from collections.abc import Iterator

from mapper.placement.cost.costs import Costs
from mapper.placement.cuts import even_parts, useful_grid, whole_output
from mapper.placement.plan import Grid
from mapper.placement.problem import Problem
from mapper.target.wiring import LANE_REACH
from snapshot_format.numbers import ROWS, ceil_div

_SPLITS_KEPT = 2
_ROW_COUNTS = 2


def offered_splits(costs: Costs, name: str, columns: int) -> tuple[Grid, ...]:
    """Those that are good for the layer alone, and those that let a run of layers read their inputs in place."""
    finest = useful_grid(spec := costs.problem.specs[name], whole_output(spec, costs.units.samples))
    plain = plain_splits(finest, columns, _common_rows(costs.problem, columns))
    return tuple(dict.fromkeys((*costs.splits(name, columns, _SPLITS_KEPT), *plain)))


@functools.lru_cache(maxsize=64)
def _common_rows(problem: Problem, columns: int) -> tuple[int, ...]:
    """Earlier layers that take as many columns as a later one has rows leave it each row where it is needed."""
    counts = Counter(spec.shape[ROWS] for spec in problem.specs.values() if 1 < spec.shape[ROWS] < columns)
    return tuple(sorted(counts, reverse=True)[:_ROW_COUNTS])


def plain_splits(finest: Grid, all_columns: int, common_rows: tuple[int, ...]) -> Iterator[Grid]:
    """By rows or by channels alone, down to so few columns that all are neighbours or within a lane's reach."""
    samples = even_parts(finest.samples, all_columns)
    columns = all_columns // samples
    for rows in (columns, even_parts(finest.rows, columns), *common_rows):
        yield Grid(samples, rows=min(rows, finest.rows, columns))
    if 2 * finest.rows <= columns and finest.channels > 1:
        yield Grid(samples, rows=finest.rows, channels=2)
    for count in (columns, ceil_div(columns, 2), LANE_REACH + 1, 2):
        yield Grid(samples, channels=even_parts(finest.channels, min(count, columns)))
    yield Grid(samples)
