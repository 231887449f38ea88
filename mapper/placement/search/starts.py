"""Where the search begins: the baselines, paths of good splits, and other ways to divide columns among samples."""

from collections import Counter
from dataclasses import replace

from mapper.placement.candidates import DEEP_PREFETCH
from mapper.placement.context import Context
from mapper.placement.cost.costed_plan import CostedPlan, cost_plan
from mapper.placement.cost.costs import Costs
from mapper.placement.cost.layer import kernel_cycles
from mapper.placement.cuts import whole_output
from mapper.placement.plan import Units
from mapper.placement.search.improve import AGAINST_SPILLS, BRANCHES, improve
from mapper.placement.search.paths import LANE_PRICES, best_path
from mapper.placement.search.state import State, initial_state
from mapper.placement.search.sums import gainful_sums, promising_sums
from mapper.placement.sketch import Sketch
from mapper.placement.strategies import greedy, pipeline
from snapshot_format.numbers import ceil_div

_ARRANGEMENT_MARGIN = 1.1
_SPILLING_SHARE = 0.1
_BRANCHING_WORK_PER_LAYER, _MOST_BRANCHING_WORK = 8, 2_000
_CHAINING_WORK = 2_000
_MAX_ARRANGEMENTS = {"fast": 0, "normal": 2, "max": 6}


def starting_points(context: Context, baselines: list[CostedPlan]) -> list[State]:
    """Differing Sketches with their weights fetched far ahead, the most promising first."""
    states = [initial_state(context, each) for each in baselines if each.sketch.prefetch == DEEP_PREFETCH]
    states.append(path := _with_split_sums(context, _along_best_path(context, context.costs(context.units()))))
    if not context.is_late:
        states.append((_chained_up if _spills_much(path) else _branched_out)(context, path))
    if not context.is_late and context.problem.samples > 1:
        states.append(_initial(context, context.costs(context.units()), pipeline.sketch(context, context.units())))
    states += (_along_best_path(context, context.costs(units), LANE_PRICES[1:2]) for units in other_units(context))
    # Chains gain the most where each unit has one sample, and no Sketch here has them yet.
    ranked = sorted(dict.fromkeys(states), key=lambda each: (each.sketch.units.samples > 1, each.costed.cycles))
    seen: Counter[tuple[Units, bool]] = Counter()
    repeats = []
    for each in ranked:
        kind = (each.sketch.units, bool(each.sketch.chained))
        repeats.append(seen[kind])
        seen[kind] += 1
    best_cycles = ranked[0].costed.cycles
    others = sorted(
        range(1, len(ranked)),
        key=lambda at: (
            ranked[at].costed.cycles > _ARRANGEMENT_MARGIN * best_cycles or repeats[at] > 0,
            ranked[at].costed.cycles,
        ),
    )
    return ranked[:1] + [ranked[index] for index in others]


def _initial(context: Context, costs: Costs, sketch: Sketch) -> State:
    return initial_state(context, cost_plan(costs, replace(sketch, prefetch=DEEP_PREFETCH)))


def _along_best_path(
    context: Context, costs: Costs, lane_prices: tuple[float, ...] = LANE_PRICES, move: str = "paths"
) -> State:
    first = _initial(context, costs, greedy.each_at_its_best(costs))
    window = range(len(first.sketch.chains))
    paths = (best_path(first, window, price) for price in lane_prices if not context.is_late)
    in_l2 = ({name: spot._replace(home="l2") for name, spot in path.items()} for path in paths)
    states = (_initial(context, costs, first.sketch.with_spots(spots)) for spots in in_l2)
    best = min((first, *states), key=lambda each: each.costed.cycles)
    context.note(best.costed.cycles, move)
    return best


def _with_split_sums(context: Context, whole: State) -> State:
    """Tries all the promising sums at once, and then only those that gained."""
    best, sums = whole, promising_sums(whole.costs, whole.costed)
    for _ in range(2):
        if sums and sums != best.costs.problem.split_sums and not context.is_late:
            split = _along_best_path(context, context.costs(whole.sketch.units, sums), LANE_PRICES[:2], "sums")
            best, sums = min(best, split, key=lambda each: each.costed.cycles), gainful_sums(whole.costed, split.costed)
    return best


def _spills_much(state: State) -> bool:
    """Then chains gain more than branches, whose narrow ranges would stand in their way."""
    costed_chains, spots = state.costed.chains, state.sketch.spots
    spilling = sum(each.cost.map_traffic_cycles for each in costed_chains if spots[each.names[0]].home == "l3")
    return spilling > _SPILLING_SHARE * max(each.slot.end for each in costed_chains)


def _chained_up(context: Context, state: State) -> State:
    """Settles the chains first. They take many cheap steps, for which the solvers' moves would leave no work."""
    return improve(context, state, _CHAINING_WORK, 1, AGAINST_SPILLS)[0][-1]


def _branched_out(context: Context, state: State) -> State:
    """Assigns the columns to branches before any other move, whose chains and ranges would stand in the way."""
    work = min(_BRANCHING_WORK_PER_LAYER * len(state.ranges), _MOST_BRANCHING_WORK)
    return improve(context, state, work, 1, [BRANCHES])[0][-1]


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
