"""The default: large-neighbourhood search on CP-SAT, from the best of the other strategies."""

from dataclasses import replace
from typing import NamedTuple

from mapper.placement.context import Context
from mapper.placement.estimate.fit import Fitted, fit
from mapper.placement.plan import Plan
from mapper.placement.search.starts import baselines, other_units
from mapper.placement.search.state import Lane, State
from mapper.placement.sketch import Sketch
from mapper.placement.strategies import data_parallel, greedy

DEEP_PREFETCH = 64
_DOUBT = 1.15
"""An outline is simulated unless its estimate is this much slower than the best simulated Plan."""


class _Effort(NamedTuple):
    work_per_layer: float
    most_work: float
    patience_sweeps: int
    starts: int
    prefetches: tuple[int, ...]


_EFFORTS = {
    "fast": _Effort(10, 2_000, 1, 1, (DEEP_PREFETCH,)),
    "normal": _Effort(40, 20_000, 2, 1, (DEEP_PREFETCH,)),
    "max": _Effort(300, 200_000, 5, 3, (DEEP_PREFETCH, 4, 2, 1)),
}


def place(context: Context) -> Plan:
    finalists = Finalists(context, context.complete(data_parallel.sketch(context)))
    rivals: list[Fitted] = []
    try:
        starts = _starts(context, rivals)
        effort = _EFFORTS[context.settings.effort]
        for start in starts[: effort.starts]:
            found = _improve(context, start, effort)
            for prefetch in effort.prefetches:
                finalists.add(replace(found, prefetch=prefetch))
        for rival in sorted(rivals, key=lambda each: each.cycles):
            if rival.cycles < _DOUBT * finalists.cycles and not context.is_late:
                finalists.add(rival.sketch)
    except KeyboardInterrupt:
        context.interrupted = True
    return finalists.best


class Finalists:
    """The best Plan that the simulator has seen."""

    def __init__(self, context: Context, first: Plan) -> None:
        self._context, self.best = context, first

    @property
    def cycles(self) -> float:
        return self._context.evaluate(self.best)

    def add(self, sketch: Sketch) -> None:
        self._context.progress.step("Simulating the finalists")
        self.best = min(self.best, self._context.complete(sketch), key=self._context.evaluate)


def _starts(context: Context, rivals: list[Fitted]) -> list[Fitted]:
    """The best outline for each arrangement of units, most promising first. Fills `rivals` on the way."""
    context.progress.step("Trying the simple strategies")
    outlines = []
    for name, sketch in baselines(context) if not context.is_late else ():
        rivals.append(fit(context.costs(sketch.units), sketch))
        context.note(rivals[-1].cycles, name)
        outlines.append(sketch)
        if context.is_late:
            break
    outlines = outlines[:3]
    fitted = [fit(context.costs(sketch.units), replace(sketch, prefetch=DEEP_PREFETCH)) for sketch in outlines]
    ranked = sorted(fitted, key=lambda each: each.cycles * (1 + 0.03 * (each.sketch.units.samples > 1)))
    if ranked:
        context.note(ranked[0].cycles, "prefetch")
    return [
        each
        for index, each in enumerate(ranked)
        if all(each.sketch.units != other.sketch.units for other in ranked[:index])
    ]


def _improve(context: Context, start: Fitted, effort: _Effort) -> Sketch:
    if context.is_late:
        return start.sketch
    from mapper.placement.search.improve import Improver  # OR-Tools takes a second to import.

    units, layers = start.sketch.units, context.problem.layers
    improver = Improver(context, State(context.costs(units), start, dict.fromkeys(layers, Lane(0, units.columns))))
    try:
        improver.run(min(effort.work_per_layer * max(len(layers), 20), effort.most_work), effort.patience_sweeps)
    except KeyboardInterrupt:
        context.interrupted = True
    return improver.state.sketch
