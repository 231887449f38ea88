"""The move that reorders layers, so that large tensors wait less."""

import random
from dataclasses import replace

from mapper.placement.search.state import Proposals, State


def waiting_sites(state: State, _rng: random.Random) -> list[str]:
    """Chains that read or make a spilled tensor, and could run elsewhere in the order."""
    spots, producers = state.sketch.spots, state.costs.problem.feeders
    return [
        chain[0]
        for index, chain in enumerate(state.sketch.chains)
        if any(spots[each].home == "l3" for name in chain for each in (name, *producers[name]))
        and position_limits(state, index) != (index, index)
    ]


def reorder(state: State, site: str, _rng: random.Random) -> Proposals:
    """Runs a chain right after its last producer, or right before its first consumer, and unspills round it."""
    index, sketch = state.positions[site], state.sketch
    chain = sketch.chains[index]
    near = (each for name in chain for each in (name, *state.costs.problem.feeders[name]))
    unspilled = sketch.with_spots({name: sketch.spots[name]._replace(home="l2") for name in near})
    others = (*sketch.chains[:index], *sketch.chains[index + 1 :])
    for position in dict.fromkeys(position_limits(state, index)):
        if position != index:
            yield state.propose(replace(unspilled, chains=(*others[:position], chain, *others[position:])))


def position_limits(state: State, index: int) -> tuple[int, int]:
    """The first and last place in the order that a chain can take."""
    problem, chain = state.costs.problem, state.sketch.chains[index]
    producers = [state.positions[each] for name in chain for each in problem.feeders[name] if each not in chain]
    consumers = [state.positions[each] for name in chain for each in problem.readers[name] if each not in chain]
    return max(producers, default=-1) + 1, min(consumers, default=index + 1) - 1
