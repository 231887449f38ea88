"""The CP-SAT model of a window of chains: each layer takes one of its candidate spots.

It schedules the layers on their columns, charges every pair of producer and consumer for the
re-layout between them, streams the weights ahead, and keeps the waiting tensors within L2.
"""

import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ortools.sat.python import cp_model

from mapper.placement.search.solver import BLOCKS_PER_L2, solve, ticks
from mapper.placement.search.state import State
from mapper.placement.sketch import Spot

_Sum = cp_model.LinearExpr
_MAKESPAN_WEIGHT, _STREAM_WEIGHT = 32, 4
"""In the objective, against 1 for the sum of all the layers' times."""
_CHAINS_BEFORE = 8
_TILING_SHARE = 0.1
"""Of L2: a layer can tile itself into this much without great loss."""


class _Choice(NamedTuple):
    spots: Sequence[Spot]
    picks: Sequence[cp_model.IntVar]

    def total(self, values: Sequence[int]) -> _Sum:
        return _Sum.weighted_sum(self.picks, values)


class Solution(NamedTuple):
    spots: dict[str, Spot]
    order: list[int]
    """The window's chains, as they start."""


def solve_window(
    state: State,
    window: range,
    options: Mapping[str, Sequence[Spot]],
    work: float,
    time_limit_s: float | None = None,
    *,
    reorders: bool = False,
) -> Solution:
    """Only layers that are alone in their chain can have options. Nothing changes if CP-SAT finds nothing."""
    model = _WindowModel(state, window, options, reorders)
    solver = solve(model.model, work, time_limit_s)
    if solver is None:
        return Solution({}, list(window))
    spots = {
        name: next(spot for spot, pick in zip(*choice, strict=True) if solver.value(pick))
        if (choice := model.choices.get(name))
        else spots[0]
        for name, spots in options.items()
    }
    return Solution(spots, sorted(window, key=lambda index: solver.value(model.starts[index])))


class _WindowModel:
    def __init__(self, state: State, window: range, options: Mapping[str, Sequence[Spot]], reorders: bool) -> None:
        self._state, self._window, self._terms = state, window, state.terms
        self._chains = state.costed.chains
        self._before = self._chains[max(window.start - _CHAINS_BEFORE, 0) : window.start]
        self._problem = state.costs.problem
        self._origin = min(self._chains[index].slot.start for index in window)
        self._horizon = ticks(8 * (max(self._chains[index].slot.end for index in window) - self._origin)) + (1 << 16)
        self.model = cp_model.CpModel()
        self.choices = {name: self._choice(name, spots) for name, spots in options.items() if len(spots) > 1}
        self.starts = {index: self._time() for index in window}
        self._ends = {index: self._time() for index in window}
        self._makespan = self._time()
        self._busy: dict[int, list[_Sum | int]] = {index: [self._own_time(index)] for index in window}
        self._lanes: dict[int, list[_Sum | int]] = {index: [] for index in window}
        for index in window:
            self._add_edges(index)
        for index in window:
            self.model.add(self._ends[index] >= self.starts[index] + _Sum.sum(self._busy[index]))
            self.model.add(self._makespan >= self._ends[index])
        if reorders:
            self._add_rectangles()
        else:
            self._add_columns()
        self._add_memory()
        stream = self._add_weights()
        busy = _Sum.sum([term for terms in self._busy.values() for term in terms])
        self.model.minimize(_MAKESPAN_WEIGHT * self._makespan + _STREAM_WEIGHT * stream + busy)

    def _time(self) -> cp_model.IntVar:
        return self.model.new_int_var(-self._horizon, self._horizon, "")

    def _choice(self, name: str, spots: Sequence[Spot]) -> _Choice:
        picks = [self.model.new_bool_var("") for _ in spots]
        self.model.add_exactly_one(picks)
        if self._state.sketch.spots[name] in spots:
            for spot, pick in zip(spots, picks, strict=True):
                self.model.add_hint(pick, spot == self._state.sketch.spots[name])
        return _Choice(spots, picks)

    def _spots(self, name: str) -> Sequence[Spot]:
        return self.choices[name].spots if name in self.choices else (self._state.sketch.spots[name],)

    def _value(self, name: str, values: Sequence[int]) -> _Sum | int:
        return self.choices[name].total(values) if name in self.choices else values[0]

    def _own_time(self, index: int) -> _Sum | int:
        names = self._chains[index].names
        if len(names) > 1:
            return ticks(self._chains[index].cost.cycles)
        return self._value(names[0], [ticks(self._terms.own(names[0], spot).cycles) for spot in self._spots(names[0])])

    def _add_edges(self, index: int) -> None:
        positions, costed_chains, overhead = self._state.positions, self._chains, self._state.costs.overhead_cycles
        for name in costed_chains[index].names:
            for producer in self._problem.feeders[name]:
                at = positions[producer]
                if at == index:
                    continue
                wait, streaming, lanes = self._pair_terms(producer, name)
                ended = ticks(max(costed_chains[at].slot.end - self._origin, -overhead))
                self.model.add(self.starts[index] >= self._ends.get(at, ended) + wait)
                if len(costed_chains[index].names) == 1:
                    self._busy[index].append(streaming)
                    self._lanes[index].append(lanes)
            for consumer in self._problem.readers[name] if name in self.choices else ():
                if positions[consumer] not in self._window:
                    wait, streaming, lanes = self._pair_terms(name, consumer)
                    self._lanes[self._window[-1]].append(lanes)
                    self._busy[index].append(streaming)
                    idle = costed_chains[positions[consumer]].slot.start - costed_chains[self._window.stop].slot.start
                    hidden = ticks(min(max(idle, 0), overhead))
                    self.model.add(self._makespan >= self._ends[index] + wait - hidden)

    def _pair_terms(self, producer: str, name: str) -> list[_Sum | int]:
        """Each term of a `Pair`."""
        pairs_of_spots = itertools.product(self._spots(producer), self._spots(name))
        table = [self._terms.pair(producer, source, name, spot) for source, spot in pairs_of_spots]
        terms = [list(map(ticks, term)) for term in zip(*table, strict=True)]
        if producer not in self.choices or name not in self.choices:
            return [self._value(name if name in self.choices else producer, term) for term in terms]
        if not any(map(any, terms)):
            return [0] * len(terms)
        # One literal for each pair keeps the linear relaxation tight.
        sources, targets = self.choices[producer].picks, self.choices[name].picks
        pairs = [self.model.new_bool_var("") for _ in table]
        for row, source in enumerate(sources):
            self.model.add_exactly_one([*pairs[row * len(targets) : (row + 1) * len(targets)], ~source])
        for column, target in enumerate(targets):
            self.model.add_exactly_one([*pairs[column :: len(targets)], ~target])
        return [_Sum.weighted_sum(pairs, term) for term in terms]

    def _column_spans(self, index: int) -> list[tuple[int, int]]:
        costed_chain = self._chains[index]
        if costed_chain.names[0] in self.choices:
            return [(spot.first_column, spot.end_column) for spot in self._spots(costed_chain.names[0])]
        return [(costed_chain.placed.first_column, costed_chain.placed.end_column)]

    def _add_columns(self) -> None:
        """Chains that share a column run in their order."""
        spans = {index: self._column_spans(index) for index in self._window}
        before: dict[int, set[int]] = {index: set() for index in self._window}
        for later in self._window:
            self.model.add(self.starts[later] >= self._columns_free(spans[later]))
            names, positions = self._chains[later].names, self._state.positions
            producers = {positions[producer] for name in names for producer in self._problem.feeders[name]}
            for earlier in reversed(range(self._window.start, later)):
                if earlier in before[later]:
                    continue
                meets = [[low < end and first < high for low, high in spans[later]] for first, end in spans[earlier]]
                if all(itertools.chain(*meets)) or earlier in producers:
                    self.model.add(self.starts[later] >= self._ends[earlier])
                    before[later] |= before[earlier] | {earlier}
                elif any(itertools.chain(*meets)):
                    self._order_if_sharing(earlier, later, meets)

    def _add_rectangles(self) -> None:
        """Chains take their columns in any order."""
        model, across, along, widths = self.model, [], [], []
        for index in self._window:
            spans, name = self._column_spans(index), self._chains[index].names[0]
            model.add(self.starts[index] >= self._value(name, [self._columns_free([span]) for span in spans]))
            edges = []
            for values in (*zip(*spans, strict=True), [end - first for first, end in spans]):
                edges.append(edge := model.new_int_var_from_domain(cp_model.Domain.from_values(values), ""))
                model.add(edge == self._value(name, values))
            first, end, width = edges
            cycles = model.new_int_var(1, self._horizon, "")
            across.append(model.new_interval_var(first, width, end, ""))
            along.append(model.new_interval_var(self.starts[index], cycles, self._ends[index], ""))
            widths.append(width)
        model.add_no_overlap_2d(across, along)
        model.add_cumulative(along, widths, self._state.costs.units.columns)

    def _columns_free(self, spans: list[tuple[int, int]]) -> int:
        """When the chains before the window have left these columns."""
        ends = (
            each.slot.end
            for each in self._before
            if any(first < each.placed.end_column and each.placed.first_column < end for first, end in spans)
        )
        return ticks(max(ends, default=self._origin) - self._origin)

    def _order_if_sharing(self, earlier: int, later: int, meets: list[list[bool]]) -> None:
        def literals(index: int) -> Sequence[cp_model.IntVar]:
            name = self._chains[index].names[0]
            return self.choices[name].picks if name in self.choices else [self.model.new_constant(1)]

        shares = self.model.new_bool_var("")
        self.model.add(self.starts[later] >= self._ends[earlier]).only_enforce_if(shares)
        targets = literals(later)
        for source, row in zip(literals(earlier), meets, strict=True):
            apart = [target for target, meet in zip(targets, row, strict=True) if not meet]
            self.model.add_bool_or([~source, shares, *apart])

    def _add_memory(self) -> None:
        costs, positions = self._state.costs, self._state.positions
        block_bytes, tiling_bytes = (
            costs.device.l2_column_bytes / BLOCKS_PER_L2,
            _TILING_SHARE * costs.device.l2_column_bytes,
        )

        def kept_bytes(name: str, spot: Spot) -> int:
            return costs.share(name, spot.split).output_bytes if spot.home == "l2" else 0

        last_uses = {
            name: max((positions[consumer] for consumer in self._problem.readers[name]), default=-1)
            for name in self.choices
        }
        for index in self._window:
            costed_chain = self._chains[index]
            live = [
                name
                for name in self.choices
                if positions[name] <= index <= last_uses[name]
                and self._state.ranges[name].meets(self._state.ranges[costed_chain.names[0]])
            ]
            room_bytes = costed_chain.room_bytes + sum(
                kept_bytes(name, self._state.sketch.spots[name]) for name in live
            )
            room_bytes = min(room_bytes, costs.usable_bytes)
            working_bytes = costed_chain.cost.working_bytes
            room_bytes -= working_bytes if len(costed_chain.names) > 1 else min(working_bytes, tiling_bytes)
            sizes = {name: [int(kept_bytes(name, spot) / block_bytes) for spot in self._spots(name)] for name in live}
            if sum(map(max, sizes.values())) * block_bytes > room_bytes:
                held = _Sum.sum([self.choices[name].total(values) for name, values in sizes.items()])
                self.model.add(held <= max(int(room_bytes / block_bytes), 0))

    def _add_weights(self) -> _Sum:
        """The lanes carry maps and weights in turn, and the weights run ahead by as much as the free L2 holds."""
        done: _Sum | int = ticks(max((each.slot.fetch_end for each in self._before), default=0.0) - self._origin)
        done, all_terms = max(done, -self._horizon), []
        for index in self._window:
            names, _, cost, room_bytes, *_ = self._chains[index]
            if len(names) > 1:
                done += ticks(cost.lane_cycles + cost.weights.ddr_cycles)
                continue
            owns = [self._terms.own(names[0], spot) for spot in self._spots(names[0])]
            terms = [
                *self._lanes[index],
                self._value(names[0], [ticks(own.lane_cycles + own.fetch_cycles) for own in owns]),
            ]
            all_terms += terms
            before, done = done, self._time()
            self.model.add(done >= before + _Sum.sum(terms))
            if cost.weights.blocks:
                late = [max(ticks(own.fetch_cycles - own.lead_cycles(room_bytes)), -self._horizon) for own in owns]
                tails = [ticks(min(own.cycles / 2, self._state.costs.overhead_cycles)) for own in owns]
                self.model.add(done >= self.starts[index] + self._value(names[0], late))
                self.model.add(self._ends[index] >= done + self._value(names[0], tails))
        later = [each.cost for each in self._chains[self._window.stop :]]
        backlog = sum(cost.lane_cycles + cost.weights.ddr_cycles - cost.cycles for cost in later)
        self.model.add(self._makespan >= done + min(max(ticks(backlog), -self._horizon), self._horizon // 2))
        return _Sum.sum(all_terms)
