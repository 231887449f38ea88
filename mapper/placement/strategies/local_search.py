"""The default: large-neighbourhood search on CP-SAT, from the best of the other strategies."""

from dataclasses import replace
from typing import NamedTuple

from mapper.placement.context import Context
from mapper.placement.estimate.fit import Fitted, fit
from mapper.placement.finalists import DEEP_PREFETCH, Finalists
from mapper.placement.plan import Plan
from mapper.placement.search.starts import rival_outlines, starting_points
from mapper.placement.search.state import State, opening_state
from mapper.placement.strategies import data_parallel

_DOUBT = 1.12
"""An outline is simulated unless its estimate is this much slower than the best simulated Plan."""
_SETBACK = 1.02
"""If making room for the allocator costs more, the search resumes from there."""
_MIN_LAYERS = 20


class _Effort(NamedTuple):
    work_per_layer: float
    most_work: float
    """For each start, as is the work for a layer."""
    patience_sweeps: int
    starts: int
    prefetches: tuple[int, ...]


_EFFORTS = {
    "fast": _Effort(10, 2_000, 1, 1, (DEEP_PREFETCH,)),
    "normal": _Effort(25, 10_000, 2, 2, (DEEP_PREFETCH,)),
    "max": _Effort(200, 100_000, 6, 5, (DEEP_PREFETCH, 4, 2, 1)),
}


def place(context: Context) -> Plan:
    finalists = Finalists(context, data_parallel.sketch(context))
    effort = _EFFORTS[context.settings.effort]
    try:
        rivals = rival_outlines(context)
        found: list[State] = []
        for start in starting_points(context, rivals)[: effort.starts]:
            if not found or (not context.is_late and _may_win(start, found)):
                found.append(_improve(context, opening_state(context, start), effort, 1))
        for index, state in enumerate(sorted(found, key=lambda each: each.fitted.cycles)):
            if index == 0 or _is_worth_simulating(context, state.fitted, finalists):
                _enter(context, finalists, state, effort)
        for rival in sorted(rivals, key=lambda each: each.cycles):
            if _is_worth_simulating(context, rival, finalists):
                finalists.add(rival.sketch)
    except KeyboardInterrupt:
        context.interrupted = True
    return finalists.best


def _may_win(start: Fitted, found: list[State]) -> bool:
    """A unit of several samples makes a far larger program, so it must promise a gain from the outset."""
    best = min(state.fitted.cycles for state in found)
    return start.cycles < (1 if start.sketch.units.samples > 1 else 1.6) * best


def _is_worth_simulating(context: Context, outline: Fitted, finalists: Finalists) -> bool:
    return outline.cycles < _DOUBT * finalists.cycles and not context.is_late


def _enter(context: Context, finalists: Finalists, state: State, effort: _Effort) -> None:
    finalists.add(state.sketch)
    # The allocator may have found it too crowded, which the estimate now knows.
    refitted = fit(state.costs, state.sketch)
    if refitted.cycles > _SETBACK * state.fitted.cycles and not context.is_late:
        state = _improve(context, replace(state, fitted=refitted), effort, 0.3)
        finalists.add(state.sketch)
    for prefetch in effort.prefetches:
        if not context.is_late:
            finalists.add(replace(state.sketch, prefetch=prefetch))


def _improve(context: Context, state: State, effort: _Effort, share: float) -> State:
    if context.is_late:
        return state
    from mapper.placement.search.improve import Improver  # OR-Tools takes a second to import.

    work = min(effort.work_per_layer * max(len(context.problem.layers), _MIN_LAYERS), effort.most_work)
    improver = Improver(context, state)
    try:
        improver.run(share * work, effort.patience_sweeps)
    except KeyboardInterrupt:
        context.interrupted = True
    return improver.state
