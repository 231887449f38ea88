"""The search's CP-SAT model over the whole of a small graph, with every offer and many times the solver's work.

A second model then picks the best set of chains. Both are solved for each arrangement of units.
"""

import random
from collections.abc import Iterator
from dataclasses import replace

from mapper.errors import MapperError
from mapper.placement.candidates import DEEP_PREFETCH
from mapper.placement.context import Context
from mapper.placement.cost.costed_plan import CostedPlan, cost_plan
from mapper.placement.plan import Home, Plan
from mapper.placement.search.driver import search
from mapper.placement.search.offers import offered_splits
from mapper.placement.search.state import State, initial_state
from mapper.placement.sketch import Spot
from mapper.placement.strategies import greedy

MAX_LAYERS = 10
_WIDTHS = 6
_SOLVE_WORK = {"fast": 0.5, "normal": 5.0, "max": 20.0}


def place(context: Context) -> Plan:
    if len(context.problem.layers) > MAX_LAYERS:
        raise MapperError(
            f"the exact strategy takes subgraphs of at most {MAX_LAYERS} layers, and this one has "
            f"{len(context.problem.layers)}. Use --strategy local_search --effort max."
        )
    return search(context, _solve)


def _solve(context: Context, _baselines: list[CostedPlan]) -> Iterator[list[CostedPlan]]:
    from mapper.placement.search import chains, starts, window  # OR-Tools takes a second to import.

    for units in (context.units(), *starts.other_units(context)):
        if context.is_late:
            return
        costs = context.costs(units)
        start = replace(greedy.each_at_its_best(costs), prefetch=DEEP_PREFETCH)
        state = initial_state(context, cost_plan(costs, start))
        options = {name: _options(state, name) for name in context.problem.layers}
        work = _SOLVE_WORK[context.settings.effort]
        spots = window.solve_window(state, range(len(options)), options, work, context.seconds_left).spots
        state = replace(state, costed=cost_plan(costs, state.sketch.with_spots(spots)))
        context.note(state.costed.cycles, "exact")
        yield [state.costed]
        for move in (chains.depth_first, chains.pipelines):
            if proposal := next(move(state, state.sketch.chains[0][0], random.Random(0)), None):
                yield [cost_plan(costs, proposal.sketch)]


def _options(state: State, name: str) -> list[Spot]:
    """Against either edge of the unit; narrower too if some other layer could run beside it."""
    costs, columns = state.costs, state.costs.units.columns
    problem = costs.problem
    has_forks = any(len(consumers) > 1 for consumers in problem.readers.values())
    has_forks |= sum(not producers for producers in problem.feeders.values()) > 1
    widths = {max(columns * part // _WIDTHS, 1) for part in range(1, _WIDTHS)} if has_forks else set()
    grids = [*offered_splits(costs, name, columns)]
    grids += [costs.splits(name, width, 1)[0] for width in sorted(widths)]
    is_tight = any(spot.home == "l3" for spot in state.sketch.spots.values()) and problem.readers[name]
    homes: tuple[Home, ...] = ("l2", "l3") if is_tight else ("l2",)
    spots = [
        Spot(first, grid, home)
        for grid in grids
        for first in ((0, columns - grid.count) if has_forks else (0,))
        for home in homes
    ]
    return list(dict.fromkeys((state.sketch.spots[name], *spots)))
