"""The move that ends an exchange: one side takes the other's spot, with the run of layers that shares its own."""

import random

from mapper.placement.search.state import Proposals, State
from mapper.placement.sketch import Spot

_LEAST_OVERHEADS = 0.3


def exchange_sites(state: State, _rng: random.Random) -> list[str]:
    """Layers that wait for other columns, the longest waits first."""
    least_cycles = _LEAST_OVERHEADS * state.costs.overhead_cycles
    waiting = (each for each in state.costed.chains if len(each.names) == 1 and each.placed.wait_cycles > least_cycles)
    return [each.names[0] for each in sorted(waiting, key=lambda each: -each.placed.wait_cycles)]


def align(state: State, site: str, _rng: random.Random) -> Proposals:
    spots, waits = state.sketch.spots, state.costed.chains[state.positions[site]].placed.waits
    if not waits:
        return
    producer, _ = max(waits, key=lambda each: each[1])
    for name, spot in ((site, spots[producer]), (producer, spots[site])):
        if spot[:2] == spots[name][:2]:
            return
        for names in dict.fromkeys((_region(state, name, spot), (name,))):
            if all(_may_take(state, each, spot) for each in names):
                moved = {each: spot._replace(home=spots[each].home) for each in names}
                if (yield state.propose(state.sketch.with_spots(moved))) is not state:
                    return


def _may_take(state: State, name: str, spot: Spot) -> bool:
    is_alone = len(state.sketch.chains[state.positions[name]]) == 1
    return is_alone and state.costs.can_split(name, spot.split, state.costs.units.columns)


def _region(state: State, name: str, spot: Spot) -> tuple[str, ...]:
    """The layers that are joined to it through others on its spot, as far as they could take the new one."""
    problem, spots, region = state.costs.problem, state.sketch.spots, [name]
    for member in region:
        for each in (*problem.feeders[member], *problem.readers[member]):
            if each not in region and spots[each][:2] == spots[name][:2] and _may_take(state, each, spot):
                region.append(each)
    return tuple(region)
