"""Good splits for a run of layers, by dynamic programming. CP-SAT then chooses among those of several paths.

A path's cost is its time plus a price for the time of the lanes, which later layers' weights could have used.
"""

from typing import NamedTuple

from mapper.placement.cost.terms import Own
from mapper.placement.search.offers import offered_splits
from mapper.placement.search.state import State
from mapper.placement.sketch import Spot

LANE_PRICES = (0.02, 0.3, 1.5)
"""From lanes that are mostly idle to lanes that set the pace."""
_SURVIVORS = 6
_INHERITED = 3


class _Path(NamedTuple):
    cost: float
    end: float
    lanes_end: float
    last_cycles: float
    live: dict[str, Spot]
    """The spots of its layers that later ones read."""
    choices: "tuple[str, Spot, _Path] | None"


def best_path(state: State, window: range, lane_price: float) -> dict[str, Spot]:
    """For the layers of the window that are alone in their chains. It is exact if each reads only the one before."""
    chains, terms = state.costed.chains, state.terms
    names = [chains[index].names[0] for index in window if len(chains[index].names) == 1]
    lanes_end = max((each.slot.fetch_end for each in chains[: window.start]), default=0.0)
    paths, free = [_Path(0.0, chains[window.start].slot.start, lanes_end, 0.0, {}, None)], set(names)
    last_reader = {producer: name for name in names for producer in terms.costs.problem.feeders[name]}
    previous = ""
    for name in names:
        step = _Step(state, name, previous, free, lane_price)
        extended = sorted((step.extend(paths, spot) for spot in step.offers(paths)), key=lambda path: path.cost)
        paths = []
        for path in extended[:_SURVIVORS]:
            assert path.choices is not None
            live = {each: spot for each, spot in path.live.items() if last_reader[each] != name}
            paths.append(path._replace(live=live | {name: path.choices[1]} if name in last_reader else live))
        previous = name
    spots, path = {}, paths[0]
    while path.choices:
        name, spots[name], path = path.choices
    return dict(reversed(spots.items()))


class _Step:
    """One layer's turn."""

    def __init__(self, state: State, name: str, previous: str, free: set[str], lane_price: float) -> None:
        problem = state.costs.problem
        self._state, self._terms, self._spots = state, state.terms, state.sketch.spots
        self._name, self._previous, self._lane_price = name, previous, lane_price
        self._producers = problem.feeders[name]
        self._fixed_readers = [reader for reader in problem.readers[name] if reader not in free]
        costed = state.costed.chains[state.positions[name]]
        self._room_bytes = costed.room_bytes + costed.placed.kept_bytes

    def offers(self, paths: list[_Path]) -> list[Spot]:
        costs, name, own = self._state.costs, self._name, self._spots[self._name]
        first, width = self._state.ranges[name]
        inherited = (
            (path.live.get(producer) or self._spots[producer]).split
            for path in paths[:_INHERITED]
            for producer in self._producers[-2:]
        )
        near = (*inherited, *(self._spots[reader].split for reader in self._fixed_readers[:1]))
        splits = (*offered_splits(costs, name, width), *(each for each in near if costs.can_split(name, each, width)))
        spots = dict.fromkeys((own, *(Spot(first, split, own.home) for split in splits)))
        if own.first_column < first or own.end_column > first + width:
            del spots[own]
        most_bytes = max(self._room_bytes / 2, self._terms.own(name, next(iter(spots))).kept_bytes)
        return [spot for spot in spots if self._terms.own(name, spot).kept_bytes <= most_bytes]

    def extend(self, paths: list[_Path], spot: Spot) -> _Path:
        """The best of the paths, which are in order of cost, with this layer on `spot`."""
        terms, name = self._terms, self._name
        own = terms.own(name, spot)
        cycles, lanes = own.cycles, own.lane_cycles
        for reader in self._fixed_readers:
            pair = terms.pair(name, spot, reader, self._spots[reader])
            cycles, lanes = cycles + pair.wait_cycles + pair.streaming_cycles, lanes + pair.lane_cycles
        best = self._after(paths[0], spot, own, cycles, lanes)
        for path in paths[1:]:
            if path.cost + cycles + self._lane_price * (lanes + own.fetch_cycles) >= best.cost:
                break
            if (longer := self._after(path, spot, own, cycles, lanes)).cost < best.cost:
                best = longer
        return best

    def _after(self, path: _Path, spot: Spot, own: Own, cycles: float, lanes: float) -> _Path:
        wait = early_wait = 0.0
        for producer in self._producers:
            pair = self._terms.pair(producer, path.live.get(producer) or self._spots[producer], self._name, spot)
            cycles, lanes = cycles + pair.streaming_cycles, lanes + pair.lane_cycles
            if producer == self._previous:
                wait = pair.wait_cycles
            else:
                early_wait += pair.wait_cycles
        start = path.end + wait + max(early_wait - path.last_cycles, 0.0)
        end, lanes_end = start + cycles, path.lanes_end + lanes
        if own.fetch_cycles:
            lanes_end = max(lanes_end, start - own.lead_cycles(self._room_bytes)) + own.fetch_cycles
            end = max(end, lanes_end + min(own.cycles / 2, self._state.costs.overhead_cycles))
        cost = path.cost + end - path.end + self._lane_price * (lanes + own.fetch_cycles)
        return _Path(cost, end, lanes_end, own.cycles, path.live, (self._name, spot, path))
