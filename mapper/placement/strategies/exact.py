"""CP-SAT over the whole of a small graph: the reference for the search.

One model holds every layer's columns, split and home. A second then picks the best set of chains.
Both are solved for each arrangement of units, and the simulator chooses among the results.
"""

import itertools
import random
from dataclasses import replace

from mapper.errors import MapperError
from mapper.placement.candidates import DEEP_PREFETCH, Candidates
from mapper.placement.context import Context
from mapper.placement.cost.costed_plan import cost_plan
from mapper.placement.plan import Home, Plan, Units
from mapper.placement.search.starts import other_units
from mapper.placement.search.state import State, initial_state
from mapper.placement.sketch import Spot
from mapper.placement.strategies import data_parallel, greedy

MAX_LAYERS = 10
_WIDTHS = 6
_SPLITS_KEPT = 3
_SOLVE_WORK = {"fast": 0.5, "normal": 5.0, "max": 20.0}


def place(context: Context) -> Plan:
    if len(context.problem.layers) > MAX_LAYERS:
        raise MapperError(
            f"the exact strategy takes subgraphs of at most {MAX_LAYERS} layers, and this one has "
            f"{len(context.problem.layers)}. Use --strategy local_search --effort max."
        )
    candidates = Candidates(context, data_parallel.sketch(context))
    try:
        for units in (context.units(), *other_units(context)):
            if not context.is_late:
                _solve(context, units, candidates)
    except KeyboardInterrupt:
        context.interrupted = True
    return candidates.best


def _solve(context: Context, units: Units, candidates: Candidates) -> None:
    from mapper.placement.search import chains, window  # OR-Tools takes a second to import.

    costs = context.costs(units)
    start = replace(greedy.sketch(context, units, in_turn=True), prefetch=DEEP_PREFETCH)
    state = initial_state(context, cost_plan(costs, start))
    options = {name: _options(state, name) for name in context.problem.layers}
    work = _SOLVE_WORK[context.settings.effort]
    spots = window.choose_spots(state, range(len(options)), options, work, context.seconds_left)
    state = replace(state, costed=cost_plan(costs, state.sketch.with_spots(spots)))
    context.note(state.costed.cycles, "exact")
    site, rng = state.sketch.chains[0][0], random.Random(0)
    chained = [each.sketch for move in (chains.depth_first, chains.pipelines) for each in move(state, site, rng)]
    candidates.add(state.sketch)
    for sketch, prefetch in itertools.product((state.sketch, *chained), (DEEP_PREFETCH, 1)):
        if not context.is_late:
            candidates.add(replace(sketch, prefetch=prefetch))


def _options(state: State, name: str) -> list[Spot]:
    """Against either edge of the unit; narrower too if some other layer could run beside it."""
    costs, columns = state.costs, state.costs.units.columns
    problem = costs.problem
    has_forks = any(len(consumers) > 1 for consumers in problem.readers.values())
    has_forks |= sum(not producers for producers in problem.feeders.values()) > 1
    widths = {max(columns * part // _WIDTHS, 1) for part in range(1, _WIDTHS)} if has_forks else set()
    grids = [*costs.splits(name, columns, 2 * _SPLITS_KEPT)]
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
