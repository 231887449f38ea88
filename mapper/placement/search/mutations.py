"""Small random changes to a Sketch, which between them reach every Sketch of the search."""

import random
from collections.abc import Callable
from dataclasses import replace

from mapper.placement.pipeline_stages import assign_stages
from mapper.placement.search.offers import offered_splits
from mapper.placement.search.order import position_limits
from mapper.placement.search.shared_columns import across_the_width, by_heads
from mapper.placement.search.state import State
from mapper.placement.sketch import Sketch, Spot

_RUN_LENGTHS = (1, 1, 1, 2, 3, 5, 8)
_CHAIN_LENGTHS = (2, 2, 3, 4, 6)


def mutated(state: State, rng: random.Random) -> Sketch:
    mutation = rng.choices(list(_MUTATIONS), list(_MUTATIONS.values()))[0]
    return mutation(state, rng.randrange(len(state.sketch.chains)), rng)


def _resplit(state: State, index: int, rng: random.Random) -> Sketch:
    """Gives a run of layers a split that is offered to the first, or the spot of one of its neighbours."""
    costs, name = state.costs, rng.choice(state.sketch.chains[index])
    neighbours = (*costs.problem.feeders[name], *costs.problem.readers[name])
    if neighbours and rng.random() < 0.4:
        return _with_run(state, index, state.sketch.spots[rng.choice(neighbours)], rng)
    return _with_run(state, index, Spot(0, rng.choice(offered_splits(costs, name, costs.units.columns))), rng)


def _narrow(state: State, index: int, rng: random.Random) -> Sketch:
    """Puts a run of layers on some of the columns, so that others can run beside it."""
    columns = state.costs.units.columns
    width = max(columns * rng.randint(1, 5) // 6, 1)
    first = rng.choice((0, columns - width, rng.randint(0, columns - width)))
    return _with_run(
        state, index, Spot(first, rng.choice(state.costs.splits(state.sketch.chains[index][0], width, 1))), rng
    )


def _with_run(state: State, index: int, spot: Spot, rng: random.Random) -> Sketch:
    costs, sketch = state.costs, state.sketch
    names = (name for chain in sketch.chains[index : index + rng.choice(_RUN_LENGTHS)] for name in chain)
    fitting = (name for name in names if costs.can_split(name, spot.split, costs.units.columns))
    return sketch.with_spots({name: spot._replace(home=sketch.spots[name].home) for name in fitting})


def _rehome(state: State, index: int, rng: random.Random) -> Sketch:
    name = rng.choice(state.sketch.chains[index])
    spot = state.sketch.spots[name]
    return state.sketch.with_spots({name: spot._replace(home="l2" if spot.home == "l3" else "l3")})


def _reorder(state: State, index: int, rng: random.Random) -> Sketch:
    chains = list(state.sketch.chains)
    chains.insert(rng.randint(*position_limits(state, index)), chains.pop(index))
    return replace(state.sketch, chains=tuple(chains))


def _rechain(state: State, index: int, rng: random.Random) -> Sketch:
    """Cuts a chain in two, or joins a run of them on shared columns or as a pipeline."""
    sketch, chain = state.sketch, state.sketch.chains[index]
    if len(chain) > 1 and rng.random() < 0.5:
        at = rng.randrange(1, len(chain))
        return replace(sketch, chains=(*sketch.chains[:index], chain[:at], chain[at:], *sketch.chains[index + 1 :]))
    end = index + rng.choice(_CHAIN_LENGTHS)
    names = tuple(name for each in sketch.chains[index:end] for name in each)
    if len(names) == 1:
        return sketch
    staged = assign_stages(state.costs, names, *state.ranges[names[0]], rng) if rng.random() < 0.3 else None
    spots = staged or next(by_heads(state, names), None) or across_the_width(state, names)
    return replace(sketch, chains=(*sketch.chains[:index], names, *sketch.chains[end:])).with_spots(spots)


_MUTATIONS: dict[Callable[[State, int, random.Random], Sketch], int] = {
    _resplit: 10, _narrow: 2, _rehome: 1, _reorder: 1, _rechain: 2,
}  # fmt: skip
