"""The move that lets CP-SAT choose a window's splits, columns and order together."""

import random
from dataclasses import replace

from mapper.placement.search.paths import LANE_PRICES, best_path
from mapper.placement.search.state import ColumnRange, Proposals, State
from mapper.placement.search.window import solve_window
from mapper.placement.sketch import Spot

_WINDOW_CHAINS = (6, 9, 12)
_SHARES = (1 / 2, 1 / 3, 2 / 3)
"""Of the columns, for the left of two ranges."""
_SOLVE_WORK = 0.025


def parallel_sites(state: State, rng: random.Random) -> list[str]:
    """Chains that the next one does not wait for, a window's length apart at least."""
    chains, feeders = state.sketch.chains, state.costs.problem.feeders
    sites: list[int] = []
    for index in range(len(chains) - 1) if state.sketch.units.columns > 1 else ():
        is_parallel = not any(producer in chains[index] for name in chains[index + 1] for producer in feeders[name])
        if is_parallel and (not sites or index - sites[-1] >= _WINDOW_CHAINS[0]):
            sites.append(index)
    return [chains[max(index - rng.randrange(4), 0)][0] for index in sites]


def reschedule(state: State, site: str, rng: random.Random) -> Proposals:
    """Each layer keeps its spot, or takes that of a path through all the columns, the left ones or the right ones."""
    chains, columns = state.sketch.chains, state.sketch.units.columns
    window = state.window(site, rng.choice(_WINDOW_CHAINS))
    names = [chains[index][0] for index in window if len(chains[index]) == 1]
    border = min(max(round(rng.choice(_SHARES) * columns), 1), columns - 1)
    offers: dict[str, dict[Spot, ColumnRange]] = {
        name: {state.sketch.spots[name]: state.ranges[name]} for name in names
    }
    for allowed in (ColumnRange(0, border), ColumnRange(border, columns - border), ColumnRange(0, columns)):
        confined = replace(state, ranges={**state.ranges, **dict.fromkeys(names, allowed)})
        for name, spot in best_path(confined, window, LANE_PRICES[1]).items():
            offers[name].setdefault(spot, allowed)
    options = {name: list(spots) for name, spots in offers.items()}
    spots, order = solve_window(state, window, options, _SOLVE_WORK, reorders=True)
    ordered = (*chains[: window.start], *(chains[index] for index in order), *chains[window.stop :])
    sketch = replace(state.sketch.with_spots(spots), chains=ordered)
    if sketch != state.sketch:
        yield state.propose(sketch, {name: offers[name][spot] for name, spot in spots.items()})
