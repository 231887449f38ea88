"""The default: large-neighbourhood search on CP-SAT, from the best of the other strategies and of its own starts."""

from collections.abc import Iterator

from mapper.placement.context import Context
from mapper.placement.cost.costed_plan import CostedPlan
from mapper.placement.plan import Plan
from mapper.placement.search.driver import EFFORTS, search

_MAX_LIKELY_GAIN = 1.6
"""The search seldom gains more than this, so a start that is further behind is left."""
_FIRST_SHARE = 0.6
"""Of the work that is left, for each start but the last."""


def place(context: Context) -> Plan:
    return search(context, _explore)


def _explore(context: Context, baselines: list[CostedPlan]) -> Iterator[list[CostedPlan]]:
    from mapper.placement.search.improve import MOVES, improve  # OR-Tools takes a second to import.
    from mapper.placement.search.starts import starting_points

    effort = EFFORTS[context.settings.effort]
    starts = starting_points(context, baselines)
    starts, work, best_cycles = starts[: effort.starts], effort.work(context), starts[0].costed.cycles
    for start in starts:
        if start.costed.cycles <= _MAX_LIKELY_GAIN * best_cycles:
            share = 1.0 if start is starts[-1] else _FIRST_SHARE
            states, spent = improve(context, start, share * work, effort.patience_sweeps, MOVES)
            work, best_cycles = max(work - spent, (1 - share) * work), min(best_cycles, states[-1].costed.cycles)
            yield [state.costed for state in (start, *states)]
