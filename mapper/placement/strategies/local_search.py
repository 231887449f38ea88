"""The default: large-neighbourhood search on CP-SAT, from the best of the other strategies."""

from collections import Counter
from dataclasses import replace
from typing import NamedTuple

from mapper.placement.candidates import Candidates
from mapper.placement.context import Context
from mapper.placement.cost.costed_plan import CostedPlan, cost_plan
from mapper.placement.plan import Plan
from mapper.placement.search.starts import Baseline, baseline_sketches, starting_points
from mapper.placement.search.state import State
from mapper.placement.sketch import sketch_of
from mapper.placement.strategies import data_parallel

_ESTIMATE_MARGIN = 1.1
"""A Sketch is simulated unless its estimate is this much slower than the best simulated Plan."""
_PIPELINE_OVERESTIMATE = 1.25
"""A workaround: for a cause not yet found, the estimate makes some pipelines up to 23% too slow.

With the usual margin such a baseline would not be simulated, and could beat the search.
"""
_RESUME_SLOWDOWN = 1.02
"""If making room for the allocator costs more, the search resumes from there."""
_RESUMED_SHARE = 0.3
_MAX_LIKELY_GAIN = 1.6
"""The search seldom gains more than this, so a start that is further behind is left."""
_MIN_LAYERS = 20
_SMALL_GRAPH_CALLS_FACTOR = 4
"""In a small graph the estimate's errors do not average out, so more runners-up are simulated."""


class _Effort(NamedTuple):
    work_per_layer: float
    most_work: float
    """For each start, as is the work for a layer."""
    patience_sweeps: int
    starts: int
    other_start_calls: int
    """The largest program, in kernel calls, that is simulated when another start has a better estimate."""
    runner_up_calls: int
    """Kernel calls to spend on simulating runners-up; small programs get many."""


_EFFORTS = {
    "fast": _Effort(10, 2_000, 1, 1, 0, 0),
    "normal": _Effort(25, 10_000, 2, 2, 3_000, 1_200),
    "max": _Effort(200, 100_000, 6, 5, 60_000, 60_000),
}
_PREFETCHES = (4, 1)


def place(context: Context) -> Plan:
    search = _Search(context)
    try:
        search.run()
    except KeyboardInterrupt:
        context.interrupted = True
        search.add_best_estimate()
    return search.candidates.best


class _Search:
    def __init__(self, context: Context) -> None:
        self._context, self._effort = context, _EFFORTS[context.settings.effort]
        self._is_small = len(context.problem.layers) < _MIN_LAYERS
        self._baselines: list[Baseline] = []
        self._found: list[State] = []
        self._runners_up: list[CostedPlan] = []
        self.candidates = Candidates(context, data_parallel.sketch(context))

    def run(self) -> None:
        context, baselines = self._context, self._baselines
        baselines.extend(baseline_sketches(context))
        for start in starting_points(context, baselines)[: self._effort.starts * (2 if self._is_small else 1)]:
            if not self._found or (not context.is_late and self._may_win(start.costed)):
                self._found.append(self._improve(start, 1))
        for index, state in enumerate(sorted(self._found, key=lambda each: each.costed.cycles)):
            if index == 0 or (self._is_cheap(state.costed) and self._is_worth_simulating(state.costed)):
                self._add_result(state)
        for baseline in sorted(baselines, key=lambda each: each.costed.cycles):
            margin = _PIPELINE_OVERESTIMATE if baseline.sketch.chained else _ESTIMATE_MARGIN
            if self._is_worth_simulating(baseline.costed, margin):
                self.candidates.add(baseline.sketch)
        self._simulate_runners_up()

    def add_best_estimate(self) -> None:
        """For a search that was cut short outside its moves."""
        if plans := [baseline.costed for baseline in self._baselines] + [state.costed for state in self._found]:
            self.candidates.add(min(plans, key=lambda each: each.cycles).sketch)

    def _may_win(self, start: CostedPlan) -> bool:
        """A unit of several samples makes a far larger program, so it must promise a gain from the outset."""
        best = min(state.costed.cycles for state in self._found)
        return start.cycles < (1 if start.sketch.units.samples > 1 and not self._is_small else _MAX_LIKELY_GAIN) * best

    def _is_cheap(self, costed: CostedPlan) -> bool:
        return costed.plan().kernel_calls <= self._effort.other_start_calls

    def _is_worth_simulating(self, costed: CostedPlan, margin: float = _ESTIMATE_MARGIN) -> bool:
        return costed.cycles < margin * self.candidates.cycles and not self._context.is_late

    def _add_result(self, state: State) -> None:
        overflows: Counter[str] = Counter()
        self.candidates.add(state.sketch, overflows)
        if overflows and not self._context.is_late:
            tightened = cost_plan(state.costs, state.sketch, overflows)
            if tightened.cycles > _RESUME_SLOWDOWN * state.costed.cycles:
                resumed = self._improve(replace(state, costed=tightened, overflows=overflows), _RESUMED_SHARE)
                self.candidates.add(resumed.sketch, overflows)

    def _simulate_runners_up(self) -> None:
        """The estimate can be wrong about a move, and fetching far ahead can get in the way."""
        best = sketch_of(self.candidates.best)
        plans = [cost_plan(self._context.costs(best.units), replace(best, prefetch=blocks)) for blocks in _PREFETCHES]
        ranked = sorted(self._runners_up, key=lambda each: each.cycles)
        calls_left = self._effort.runner_up_calls * (_SMALL_GRAPH_CALLS_FACTOR if self._is_small else 1)
        for costed in (*plans, *ranked[::3], *ranked[1::3], *ranked[2::3]):
            calls_left -= costed.plan().kernel_calls
            if calls_left < 0:
                return
            if self._is_worth_simulating(costed):
                self.candidates.add(costed.sketch)

    def _improve(self, state: State, share: float) -> State:
        context, effort = self._context, self._effort
        if context.is_late:
            return state
        from mapper.placement.search.improve import NeighbourhoodSearch  # OR-Tools takes a second to import.

        work = min(effort.work_per_layer * max(len(context.problem.layers), _MIN_LAYERS), effort.most_work)
        search = NeighbourhoodSearch(context, state)
        try:
            search.run(share * work, effort.patience_sweeps)
        except KeyboardInterrupt:
            context.interrupted = True
        self._runners_up += (each.costed for each in search.earlier_states)
        return search.state
