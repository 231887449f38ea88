"""Moves that let CP-SAT choose again within a window: the splits, or the homes."""

import random
from collections.abc import Iterator

from mapper.placement.search.state import Proposal, State
from mapper.placement.search.terms import Terms
from mapper.placement.search.window import choose_spots
from mapper.placement.sketch import Spot

WINDOW_CHAINS = 10
_MAX_OPTIONS = 6
_SPLITS_KEPT = 3
_SOLVE_WORK = 0.03


def window_sites(state: State, rng: random.Random) -> list[str]:
    chains = state.sketch.chains
    stride = WINDOW_CHAINS - 2
    starts = range(-rng.randrange(stride), len(chains) - 1, stride) or [0]
    return [chains[max(index, 0)][0] for index in starts]


def splits(state: State, site: str, rng: random.Random) -> Iterator[Proposal]:
    first = state.positions[site]
    window = range(first, min(first + WINDOW_CHAINS, len(state.sketch.chains)))
    names = [chain[0] for chain in state.sketch.chains[window.start : window.stop] if len(chain) == 1]
    options = {name: _split_options(state, name, rng) for name in names}
    if any(len(spots) > 1 for spots in options.values()):
        yield from _proposals(state, choose_spots(state, window, options, _SOLVE_WORK))


def spill_sites(state: State, rng: random.Random) -> list[str]:
    """Windows round the memory peaks: those with a spill, or with tiles that L2 forces."""
    chains, spots = state.costed.chains, state.sketch.spots
    tight = [
        any(spots[name].home == "l3" for name in each.names) or each.room_bytes < state.costs.device.l2_column_bytes / 8
        for each in chains
    ]
    return [site for site in window_sites(state, rng) if any(tight[state.positions[site] :][:WINDOW_CHAINS])]


def homes(state: State, site: str, rng: random.Random) -> Iterator[Proposal]:
    first, spots = state.positions[site], state.sketch.spots
    window = range(first, min(first + WINDOW_CHAINS + rng.randrange(8), len(state.sketch.chains)))
    names = [chain[0] for chain in state.sketch.chains[window.start : window.stop] if len(chain) == 1]
    options = {
        name: [spots[name]._replace(home="l2"), spots[name]._replace(home="l3")]
        for name in names
        if state.costs.problem.readers[name]
    }
    yield from _proposals(state, choose_spots(state, window, options, _SOLVE_WORK) if options else {})


def _proposals(state: State, chosen: dict[str, Spot]) -> Iterator[Proposal]:
    """All the changes; and, since the model is only close to the estimate, each run of them alone."""
    runs: list[dict[str, Spot]] = [{}]
    for name, spot in chosen.items():
        if spot != state.sketch.spots[name]:
            runs[-1][name] = spot
        elif runs[-1]:
            runs.append({})
    runs = [run for run in runs if run]
    if runs:
        yield state.propose(state.sketch.with_spots(chosen))
    for run in runs if len(runs) > 1 else ():
        yield state.propose(state.sketch.with_spots(run))


def _split_options(state: State, name: str, rng: random.Random) -> list[Spot]:
    costs, allowed, own = state.costs, state.ranges[name], state.sketch.spots[name]
    problem = costs.problem
    neighbours = (*problem.feeders[name][:2], *problem.readers[name][:2])
    # A neighbour's split, or one of its options, needs no re-layout.
    near = [state.sketch.spots[other].split for other in neighbours]
    grids = [grid for grid in near if costs.can_split(name, grid, allowed.width)]
    grids += costs.splits(name, allowed.width, _SPLITS_KEPT)
    spots = [spot for spot in dict.fromkeys(Spot(allowed.first, grid, own.home) for grid in grids) if spot != own]
    terms = Terms(costs)
    gathering, fetching = rng.choice((0.1, 0.5, 1.0)), rng.choice((0.05, 0.3, 0.8))

    def rough_cycles(spot: Spot) -> float:
        waits = (
            sum(terms.pair_cycles(producer, state.sketch.spots[producer], name, spot))
            for producer in problem.feeders[name][:2]
        )
        return terms.own_cycles(name, spot) + gathering * sum(waits) + fetching * terms.weight_cycles(name, spot)

    return [own, *sorted(spots, key=rough_cycles)[: _MAX_OPTIONS - 1]]
