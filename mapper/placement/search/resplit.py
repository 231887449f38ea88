"""The move that lets CP-SAT choose again within a window: the splits, and what waits in L2."""

import math
import random

from mapper.placement.search.offers import offered_splits
from mapper.placement.search.paths import LANE_PRICES, best_path
from mapper.placement.search.state import Proposals, State
from mapper.placement.search.window import solve_window
from mapper.placement.sketch import Spot

_WINDOW_CHAINS = (12, 20, 32)
_SOLVE_WORK = 0.05
_TILING_LOSS = 1.15
_TIGHT_SHARE = 1 / 8


def window_sites(state: State, rng: random.Random) -> list[str]:
    chains, stride = state.sketch.chains, _WINDOW_CHAINS[1] - 2
    starts = range(-rng.randrange(stride), len(chains) - 1, stride) or [0]
    return [chains[max(index, 0)][0] for index in starts]


def splits(state: State, site: str, rng: random.Random) -> Proposals:
    window = state.window(site, rng.choice(_WINDOW_CHAINS))
    paths = [best_path(state, window, price * rng.uniform(0.5, 2)) for price in LANE_PRICES]
    options = {name: [state.sketch.spots[name], *(path[name] for path in paths)] for name in paths[0]}
    if _is_tight(state, window):
        for name, spots in options.items():
            spots += _other_homes(state, name, spots[:2])
    yield from _solved(state, window, {name: list(dict.fromkeys(spots)) for name, spots in options.items()})


def tiled_sites(state: State, _rng: random.Random) -> list[str]:
    """Layers that take far longer than the solver's terms say, since those know nothing of tiles."""
    return [
        name
        for (name, *others), _, cost, *_ in state.costed.chains
        if not others and cost.cycles > _TILING_LOSS * state.terms.own(name, state.sketch.spots[name]).cycles
    ]


def retile(state: State, site: str, _rng: random.Random) -> Proposals:
    """Judges each offer with the tiles that it would get."""
    costs, spots, (first, width) = state.costs, state.sketch.spots, state.ranges[site]
    names, placed, _, room_bytes, *_ = state.costed.chains[state.positions[site]]
    if len(names) > 1:
        return

    def cycles(spot: Spot) -> float:
        other = costs.place(names, {**spots, site: spot}, state.sketch.chained)
        cost = other.chooser.choose(max(room_bytes + placed.kept_bytes - other.kept_bytes, 0), costs.buffer_bytes)
        return cost.alone_cycles(other.wait_cycles, costs.overhead_cycles) if cost else math.inf

    best = min((Spot(first, split, spots[site].home) for split in offered_splits(costs, site, width)), key=cycles)
    if best != spots[site]:
        yield state.propose(state.sketch.with_spots({site: best}))


def spill_sites(state: State, rng: random.Random) -> list[str]:
    return [site for site in window_sites(state, rng) if _is_tight(state, state.window(site, _WINDOW_CHAINS[1]))]


def homes(state: State, site: str, rng: random.Random) -> Proposals:
    window, spots = state.window(site, rng.choice(_WINDOW_CHAINS[:2])), state.sketch.spots
    names = [chain[0] for chain in state.sketch.chains[window.start : window.stop] if len(chain) == 1]
    options = {name: [spots[name], *_other_homes(state, name, [spots[name]])] for name in names}
    yield from _solved(state, window, options)


def _other_homes(state: State, name: str, spots: list[Spot]) -> list[Spot]:
    is_read = state.costs.problem.readers[name]
    return [spot._replace(home="l2" if spot.home == "l3" else "l3") for spot in spots if is_read]


def _is_tight(state: State, window: range) -> bool:
    """Whether it has a memory peak: a spill, or tiles that L2 forces."""
    spots, least_bytes = state.sketch.spots, _TIGHT_SHARE * state.costs.device.l2_column_bytes
    return any(
        each.room_bytes < least_bytes or any(spots[name].home == "l3" for name in each.names)
        for each in state.costed.chains[window.start : window.stop]
    )


def _solved(state: State, window: range, options: dict[str, list[Spot]]) -> Proposals:
    """All the solver's changes; or else, since its terms are only close to the estimate, one run of them at a time."""
    if all(len(spots) == 1 for spots in options.values()):
        return
    chosen = solve_window(state, window, options, _SOLVE_WORK).spots
    runs: list[dict[str, Spot]] = [{}]
    for name, spot in chosen.items():
        if spot != state.sketch.spots[name]:
            runs[-1][name] = spot
        elif runs[-1]:
            runs.append({})
    runs = [run for run in runs if run]
    if len(runs) > 1 and (yield state.propose(state.sketch.with_spots(chosen))) is not state:
        return
    for run in runs:
        state = yield state.propose(state.sketch.with_spots(run))
