"""The move that shifts the border between two chains, since the tensor that crosses it is the one that spills."""

import itertools
import random
from collections.abc import Iterator
from dataclasses import replace

from mapper.placement.search.shared_columns import across_the_width
from mapper.placement.search.state import Proposals, State
from mapper.placement.sketch import Sketch, Spot

_JOINED_CHAINS = (2, 3, 4)
_MOST_LAYERS = 26


def border_sites(state: State, _rng: random.Random) -> list[str]:
    """Chains that spill, or that have a chain of several layers on one side of their end."""
    chains, spots = state.sketch.chains, state.sketch.spots
    return [
        chain[0]
        for chain, following in itertools.pairwise(chains)
        if len(chain) + len(following) > 2 or spots[chain[-1]].home == "l3"
    ]


def move_border(state: State, site: str, _rng: random.Random) -> Proposals:
    """Each is judged in the whole Sketch, because a tensor that no longer spills also speeds up its readers."""
    for sketch in _sketches(state, state.positions[site]):
        yield state.propose(sketch)


def _sketches(state: State, index: int) -> Iterator[Sketch]:
    chains = state.sketch.chains
    for count in _JOINED_CHAINS:
        span = range(index, index + count)
        names = state.names(span)
        if span.stop > len(chains) or len(names) > _MOST_LAYERS or len({state.ranges[name] for name in names}) > 1:
            return
        if state.costed.chains[index].cost.stages or state.costed.chains[span[-1]].cost.stages:
            return
        yield _regrouped(state, span, (names,))
        for at in (len(chains[index]) + step for step in (-1, 1, -2, 2)) if count == 2 else ():
            if 0 < at < len(names):
                yield _regrouped(state, span, (names[:at], names[at:]))


def _regrouped(state: State, span: range, parts: tuple[tuple[str, ...], ...]) -> Sketch:
    """Their outputs and inputs go back to L2, and the estimate spills again what it must."""
    sketch, costs, spots = state.sketch, state.costs, dict[str, Spot]()
    for part in parts:
        spots |= across_the_width(state, part) if len(part) > 1 else {part[0]: state.spot_alone(part[0])}
    feeders = {feeder: sketch.spots[feeder] for name in spots for feeder in costs.problem.feeders[name]}
    in_l2 = {name: spot._replace(home="l2") for name, spot in (feeders | spots).items()}
    chains = (*sketch.chains[: span.start], *parts, *sketch.chains[span.stop :])
    return replace(sketch, chains=chains).with_spots(in_l2)
