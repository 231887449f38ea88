"""The move that reorders layers, so that large tensors wait less."""

import random
from collections.abc import Iterator
from dataclasses import replace

from mapper.placement.search.state import Proposal, State


def waiting_sites(state: State, _rng: random.Random) -> list[str]:
    """Chains that read or make a spilled tensor, and could run elsewhere in the order."""
    spots, feeders = state.sketch.spots, state.costs.problem.feeders
    return [
        chain[0]
        for index, chain in enumerate(state.sketch.chains)
        if any(spots[each].home == "l3" for name in chain for each in (name, *feeders[name]))
        and _freedom(state, index) != (index, index)
    ]


def reorder(state: State, site: str, _rng: random.Random) -> Iterator[Proposal]:
    """Runs a chain right after its last feeder, or right before its first reader, and unspills round it."""
    index, sketch = state.positions[site], state.sketch
    chain = sketch.chains[index]
    near = (each for name in chain for each in (name, *state.costs.problem.feeders[name]))
    unspilled = sketch.with_spots({name: sketch.spots[name]._replace(home="l2") for name in near})
    others = (*sketch.chains[:index], *sketch.chains[index + 1 :])
    for position in dict.fromkeys(_freedom(state, index)):
        if position != index:
            yield state.propose(replace(unspilled, chains=(*others[:position], chain, *others[position:])))


def _freedom(state: State, index: int) -> tuple[int, int]:
    """The first and last place in the order that a chain can take."""
    problem, chain = state.costs.problem, state.sketch.chains[index]
    feeders = [state.positions[each] for name in chain for each in problem.feeders[name] if each not in chain]
    readers = [state.positions[each] for name in chain for each in problem.readers[name] if each not in chain]
    return max(feeders, default=-1) + 1, min(readers, default=index + 1) - 1
