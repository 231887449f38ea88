"""The default: large-neighbourhood search on CP-SAT, from the best of the other strategies."""

from collections import Counter
from dataclasses import replace
from typing import NamedTuple

from mapper.placement.context import Context
from mapper.placement.cost.fit import Fitted, fit
from mapper.placement.finalists import Finalists
from mapper.placement.plan import Plan
from mapper.placement.search.starts import Rival, rival_outlines, starting_points
from mapper.placement.search.state import State
from mapper.placement.sketch import sketch_of
from mapper.placement.strategies import data_parallel

_DOUBT = 1.1
"""An outline is simulated unless its estimate is this much slower than the best simulated Plan."""
_PIPELINE_DOUBT = 1.25
"""The estimate overrates a pipeline by up to this much, and no other strategy may beat the search."""
_SETBACK = 1.02
"""If making room for the allocator costs more, the search resumes from there."""
_RESUMED_SHARE = 0.3
_REACH = 1.6
"""The search seldom gains more than this, so a start that is further behind is left."""
_MIN_LAYERS = 20
_SMALL_GRAPH_SPARES = 4
"""In a small graph the estimate's errors do not average out, so more runners-up are simulated."""


class _Effort(NamedTuple):
    work_per_layer: float
    most_work: float
    """For each start, as is the work for a layer."""
    patience_sweeps: int
    starts: int
    second_calls: int
    """The largest program, in kernel calls, that is simulated when another start has a better estimate."""
    spare_calls: int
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
        search.enter_best_outline()
    return search.finalists.best


class _Search:
    def __init__(self, context: Context) -> None:
        self._context, self._effort = context, _EFFORTS[context.settings.effort]
        self._is_small = len(context.problem.layers) < _MIN_LAYERS
        self._rivals: list[Rival] = []
        self._found: list[State] = []
        self._runners_up: list[Fitted] = []
        self.finalists = Finalists(context, data_parallel.sketch(context))

    def run(self) -> None:
        context, rivals = self._context, self._rivals
        rivals.extend(rival_outlines(context))
        for start in starting_points(context, rivals)[: self._effort.starts * (2 if self._is_small else 1)]:
            if not self._found or (not context.is_late and self._may_win(start.fitted)):
                self._found.append(self._improve(start, 1))
        for index, state in enumerate(sorted(self._found, key=lambda each: each.fitted.cycles)):
            if index == 0 or (self._is_cheap(state.fitted) and self._is_worth_simulating(state.fitted)):
                self._enter(state)
        for rival in sorted(rivals, key=lambda each: each.fitted.cycles):
            has_chains = any(len(chain) > 1 for chain in rival.sketch.chains)
            if self._is_worth_simulating(rival.fitted, _PIPELINE_DOUBT if has_chains else _DOUBT):
                self.finalists.add(rival.sketch)
        self._simulate_runners_up()

    def enter_best_outline(self) -> None:
        """For a search that was cut short outside its moves."""
        if outlines := [rival.fitted for rival in self._rivals] + [state.fitted for state in self._found]:
            self.finalists.add(min(outlines, key=lambda each: each.cycles).sketch)

    def _may_win(self, start: Fitted) -> bool:
        """A unit of several samples makes a far larger program, so it must promise a gain from the outset."""
        best = min(state.fitted.cycles for state in self._found)
        return start.cycles < (1 if start.sketch.units.samples > 1 and not self._is_small else _REACH) * best

    def _is_cheap(self, outline: Fitted) -> bool:
        return outline.plan().kernel_calls <= self._effort.second_calls

    def _is_worth_simulating(self, outline: Fitted, doubt: float = _DOUBT) -> bool:
        return outline.cycles < doubt * self.finalists.cycles and not self._context.is_late

    def _enter(self, state: State) -> None:
        crowding: Counter[str] = Counter()
        self.finalists.add(state.sketch, crowding)
        if crowding and not self._context.is_late:
            refitted = fit(state.costs, state.sketch, crowding)
            if refitted.cycles > _SETBACK * state.fitted.cycles:
                resumed = self._improve(replace(state, fitted=refitted, crowding=crowding), _RESUMED_SHARE)
                self.finalists.add(resumed.sketch, crowding)

    def _simulate_runners_up(self) -> None:
        """The estimate can misjudge a move, and fetching far ahead can get in the way."""
        best = sketch_of(self.finalists.best)
        outlines = [fit(self._context.costs(best.units), replace(best, prefetch=blocks)) for blocks in _PREFETCHES]
        ranked = sorted(self._runners_up, key=lambda each: each.cycles)
        calls_left = self._effort.spare_calls * (_SMALL_GRAPH_SPARES if self._is_small else 1)
        for outline in (*outlines, *ranked[::3], *ranked[1::3], *ranked[2::3]):
            calls_left -= outline.plan().kernel_calls
            if calls_left < 0:
                return
            if self._is_worth_simulating(outline):
                self.finalists.add(outline.sketch)

    def _improve(self, state: State, share: float) -> State:
        context, effort = self._context, self._effort
        if context.is_late:
            return state
        from mapper.placement.search.improve import Improver  # OR-Tools takes a second to import.

        work = min(effort.work_per_layer * max(len(context.problem.layers), _MIN_LAYERS), effort.most_work)
        improver = Improver(context, state)
        try:
            improver.run(share * work, effort.patience_sweeps)
        except KeyboardInterrupt:
            context.interrupted = True
        self._runners_up += (each.fitted for each in improver.trail)
        return improver.state
