"""Where the search begins: the other strategies' Sketches, and other ways to divide columns among samples."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from mapper.placement.candidates import DEEP_PREFETCH
from mapper.placement.context import Context
from mapper.placement.cost.costed_plan import CostedPlan, cost_plan
from mapper.placement.cost.layer import kernel_cycles
from mapper.placement.cuts import whole_output
from mapper.placement.plan import Units
from mapper.placement.search.state import State, initial_state
from mapper.placement.sketch import Sketch
from mapper.placement.strategies import data_parallel, greedy, pipeline, tensor_parallel
from snapshot_format.numbers import ceil_div

_ARRANGEMENT_MARGIN = 1.1
_SPILLING_SHARE = 0.1
_BRANCHING_WORK_PER_LAYER, _MOST_BRANCHING_WORK = 12, 3_000
_MAX_ARRANGEMENTS = {"fast": 0, "normal": 2, "max": 6}


class Baseline(NamedTuple):
    sketch: Sketch
    """Without the spills that costing added, so that completing it gives the strategy's own Plan."""
    costed: CostedPlan


def baseline_sketches(context: Context) -> Iterator[Baseline]:
    """What the other strategies would do."""
    context.progress.step("Trying the simple strategies")
    for strategy in (data_parallel, tensor_parallel, greedy, pipeline):
        if not context.is_late:
            sketch = strategy.sketch(context)
            baseline = Baseline(sketch, cost_plan(context.costs(sketch.units), sketch))
            context.note(baseline.costed.cycles, strategy.__name__.rpartition(".")[2])
            yield baseline


def starting_points(context: Context, baselines: list[Baseline]) -> list[State]:
    """Differing Sketches with their weights fetched far ahead, the most promising first."""

    def initial(sketch: Sketch) -> State:
        return initial_state(context, cost_plan(context.costs(sketch.units), replace(sketch, prefetch=DEEP_PREFETCH)))

    states = [initial(baseline.costed.sketch) for baseline in baselines]
    if not context.is_late:
        states.append(_branched_out(context, initial(greedy.sketch(context, in_turn=True))))
    if not context.is_late and context.problem.samples > 1:
        states.append(initial(pipeline.sketch(context, context.units())))
    states += (initial(greedy.sketch(context, units)) for units in other_units(context) if not context.is_late)
    # Chains gain the most where each unit has one sample, and no Sketch here has them yet.
    ranked = sorted(states, key=lambda each: (each.sketch.units.samples > 1, each.costed.cycles))
    if ranked:
        context.note(min(each.costed.cycles for each in ranked), "prefetch")
    seen: Counter[tuple[Units, bool]] = Counter()
    repeats = []
    for each in ranked:
        kind = (each.sketch.units, bool(each.sketch.chained))
        repeats.append(seen[kind])
        seen[kind] += 1
    others = sorted(range(1, len(ranked)), key=lambda index: (repeats[index], ranked[index].costed.cycles))
    return ranked[:1] + [ranked[index] for index in others]


def _branched_out(context: Context, state: State) -> State:
    """Assigns the columns to branches before any other move, whose chains and ranges would stand in the way.

    Where spills take much of the time, chains gain more, and narrow ranges would stand in theirs.
    """
    costed_chains, spots = state.costed.chains, state.sketch.spots
    spilling = sum(each.cost.map_traffic_cycles for each in costed_chains if spots[each.names[0]].home == "l3")
    if spilling > _SPILLING_SHARE * max(each.slot.end for each in costed_chains):
        return state
    from mapper.placement.search.improve import NeighbourhoodSearch  # OR-Tools takes a second to import.

    search = NeighbourhoodSearch(context, state, only="branches")
    search.run(min(_BRANCHING_WORK_PER_LAYER * len(state.ranges), _MOST_BRANCHING_WORK), 1)
    return search.state


def other_units(context: Context) -> list[Units]:
    """Arrangements beside the even one whose cores could do the batch about as fast, or faster."""
    problem, even = context.problem, context.units()
    device, samples = problem.target.device, problem.samples
    starting = len(problem.specs) * device.profile.layer_overhead_cycles
    computing = sum(kernel_cycles(spec, whole_output(spec, 1), device) for spec in problem.specs.values())

    def rough_cycles(units: Units) -> float:
        return ceil_div(samples, units.count * units.samples) * (starting + computing * units.samples / units.columns)

    counts = [even.count] if context.is_pinned else range(1, min(samples, problem.target.columns) + 1)
    arrangements = [
        Units(count, even.columns if context.is_pinned else problem.target.columns // count, each)
        for count in counts
        for each in problem.unit_samples(count)
    ]
    limit = _ARRANGEMENT_MARGIN * min(map(rough_cycles, [even, *arrangements]))
    close = sorted(
        (units for units in arrangements if units != even and rough_cycles(units) <= limit), key=rough_cycles
    )
    # Among equals, one large unit can share weights the most and many small ones compile the fastest.
    return list(dict.fromkeys((*close[:1], *close[-1:], *close[1:])))[: _MAX_ARRANGEMENTS[context.settings.effort]]
