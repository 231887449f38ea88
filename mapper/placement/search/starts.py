"""Where the search begins: the other strategies' outlines, and other ways to deal columns to samples."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from mapper.placement.context import Context
from mapper.placement.cost.fit import Fitted, fit
from mapper.placement.cost.layer import kernel_cycles
from mapper.placement.cuts import whole_output
from mapper.placement.finalists import DEEP_PREFETCH
from mapper.placement.plan import Units
from mapper.placement.search.state import State, opening_state
from mapper.placement.sketch import Sketch
from mapper.placement.strategies import data_parallel, greedy, pipeline, tensor_parallel
from snapshot_format.numbers import ceil_div

_MAX_SAMPLES = 32
_CLOSE = 1.1
_SPILLING_SHARE = 0.1
_BRANCHING_WORK_PER_LAYER, _MOST_BRANCHING_WORK = 12, 3_000
_MAX_ARRANGEMENTS = {"fast": 0, "normal": 2, "max": 6}


class Rival(NamedTuple):
    sketch: Sketch
    """Without the spills of its fitting, so that completing it gives the strategy's own Plan."""
    fitted: Fitted


def rival_outlines(context: Context) -> Iterator[Rival]:
    """What the other strategies would do."""
    context.progress.step("Trying the simple strategies")
    for strategy in (data_parallel, tensor_parallel, greedy, pipeline):
        if not context.is_late:
            sketch = strategy.sketch(context)
            rival = Rival(sketch, fit(context.costs(sketch.units), sketch))
            context.note(rival.fitted.cycles, strategy.__name__.rpartition(".")[2])
            yield rival


def starting_points(context: Context, rivals: list[Rival]) -> list[State]:
    """Unlike outlines with their weights fetched far ahead, the most promising first."""

    def opening(sketch: Sketch) -> State:
        return opening_state(context, fit(context.costs(sketch.units), replace(sketch, prefetch=DEEP_PREFETCH)))

    states = [opening(rival.fitted.sketch) for rival in rivals]
    if not context.is_late:
        states.append(_branched_out(context, opening(greedy.sketch(context, in_turn=True))))
    if not context.is_late and context.problem.samples > 1:
        states.append(opening(pipeline.sketch(context, context.units())))
    states += (opening(greedy.sketch(context, units)) for units in other_units(context) if not context.is_late)
    # Chains gain the most where each unit has one sample, and no outline here has them yet.
    ranked = sorted(states, key=lambda each: (each.sketch.units.samples > 1, each.fitted.cycles))
    if ranked:
        context.note(min(each.fitted.cycles for each in ranked), "prefetch")
    seen: Counter[tuple[Units, bool]] = Counter()
    repeats = []
    for each in ranked:
        kind = (each.sketch.units, any(len(chain) > 1 for chain in each.sketch.chains))
        repeats.append(seen[kind])
        seen[kind] += 1
    others = sorted(range(1, len(ranked)), key=lambda index: (repeats[index], ranked[index].fitted.cycles))
    return ranked[:1] + [ranked[index] for index in others]


def _branched_out(context: Context, state: State) -> State:
    """Deals the columns to branches before any other move, whose chains and lanes would stand in the way.

    Where spills take much of the time, chains gain more, and narrow lanes would stand in theirs.
    """
    fittings, spots = state.fitted.chains, state.sketch.spots
    spilling = sum(each.price.map_traffic_cycles for each in fittings if spots[each.names[0]].home == "l3")
    if spilling > _SPILLING_SHARE * max(each.slot.end for each in fittings):
        return state
    from mapper.placement.search.improve import Improver  # OR-Tools takes a second to import.

    improver = Improver(context, state, only="branches")
    improver.run(min(_BRANCHING_WORK_PER_LAYER * len(state.lanes), _MOST_BRANCHING_WORK), 1)
    return improver.state


def other_units(context: Context) -> list[Units]:
    """Arrangements beside the even deal whose cores could do the batch about as fast, or faster."""
    problem, even = context.problem, context.units()
    device, samples = problem.target.device, problem.samples
    starting = len(problem.specs) * device.fit.layer_overhead_cycles
    computing = sum(kernel_cycles(spec, whole_output(spec, 1), device) for spec in problem.specs.values())

    def rough_cycles(units: Units) -> float:
        return ceil_div(samples, units.count * units.samples) * (starting + computing * units.samples / units.columns)

    pinned = context.settings.dp_size or context.settings.tp_size
    counts = [even.count] if pinned else range(1, min(samples, problem.target.columns) + 1)
    arrangements = [
        Units(count, even.columns if pinned else problem.target.columns // count, each)
        for count in counts
        for each in range(1, min(samples // count, _MAX_SAMPLES) + 1)
        if samples % each == 0
    ]
    limit = _CLOSE * min(map(rough_cycles, [even, *arrangements]))
    close = sorted(
        (units for units in arrangements if units != even and rough_cycles(units) <= limit), key=rough_cycles
    )
    # Among equals, one large unit can share weights the most and many small ones compile the fastest.
    return list(dict.fromkeys((*close[:1], *close[-1:], *close[1:])))[: _MAX_ARRANGEMENTS[context.settings.effort]]
