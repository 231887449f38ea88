"""CP-SAT over the whole of a small graph: the yardstick for the search.

One model holds every layer's columns, split and home. A second then picks the best set of chains.
Both are solved for each arrangement of units, and the simulator judges the results.
"""

import itertools
import random
from dataclasses import replace

from mapper.errors import MapperError
from mapper.placement.context import Context
from mapper.placement.cost.fit import fit
from mapper.placement.finalists import DEEP_PREFETCH, Finalists
from mapper.placement.plan import Home, Plan, Units
from mapper.placement.search.starts import other_units
from mapper.placement.search.state import State, opening_state
from mapper.placement.sketch import Spot
from mapper.placement.splits import good_splits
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
    finalists = Finalists(context, data_parallel.sketch(context))
    try:
        for units in (context.units(), *other_units(context)):
            if not context.is_late:
                _solve(context, units, finalists)
    except KeyboardInterrupt:
        context.interrupted = True
    return finalists.best


def _solve(context: Context, units: Units, finalists: Finalists) -> None:
    from mapper.placement.search import chains, window  # OR-Tools takes a second to import.

    costs = context.costs(units)
    start = replace(greedy.sketch(context, units, in_turn=True), prefetch=DEEP_PREFETCH)
    state = opening_state(context, fit(costs, start))
    offers = {name: _offers(state, name) for name in context.problem.layers}
    work = _SOLVE_WORK[context.settings.effort]
    spots = window.choose_spots(state, range(len(offers)), offers, work, context.seconds_left)
    state = replace(state, fitted=fit(costs, state.sketch.with_spots(spots)))
    context.note(state.fitted.cycles, "exact")
    site, rng = state.sketch.chains[0][0], random.Random(0)
    chained = [
        proposal.sketch for move in (chains.depth_first, chains.pipelines) for proposal in move(state, site, rng)
    ]
    finalists.add(state.sketch)
    for sketch, prefetch in itertools.product((state.sketch, *chained), (DEEP_PREFETCH, 1)):
        if not context.is_late:
            finalists.add(replace(sketch, prefetch=prefetch))


def _offers(state: State, name: str) -> list[Spot]:
    """Against either edge of the unit; narrower too if some other layer could run beside it."""
    costs, columns = state.costs, state.costs.units.columns
    problem = costs.problem
    has_forks = any(len(readers) > 1 for readers in problem.readers.values())
    has_forks |= sum(not feeders for feeders in problem.feeders.values()) > 1
    widths = {max(columns * part // _WIDTHS, 1) for part in range(1, _WIDTHS)} if has_forks else set()
    grids = [*good_splits(problem.specs[name], costs.units.samples, columns, costs.rates, 2 * _SPLITS_KEPT)]
    grids += [
        good_splits(problem.specs[name], costs.units.samples, width, costs.rates, 1)[0] for width in sorted(widths)
    ]
    is_tight = any(spot.home == "l3" for spot in state.sketch.spots.values()) and problem.readers[name]
    homes: tuple[Home, ...] = ("l2", "l3") if is_tight else ("l2",)
    spots = [
        Spot(first, grid, home)
        for grid in grids
        for first in ((0, columns - grid.count) if has_forks else (0,))
        for home in homes
    ]
    return list(dict.fromkeys((state.sketch.spots[name], *spots)))
