"""Consecutive layers balanced over column ranges, with samples or stripes flowing through them."""

from mapper.placement.candidates import with_best_prefetch
from mapper.placement.context import Context
from mapper.placement.pipeline_stages import assign_stages, least_columns
from mapper.placement.plan import Plan, Units
from mapper.placement.sketch import Sketch, Spot

_MAX_STAGES = 6


def sketch(context: Context, units: Units | None = None) -> Sketch:
    costs = context.costs(units or _units(context))
    columns = costs.units.columns
    most_stages = min(_MAX_STAGES, max(columns // 3, 2))
    segments: list[list[str]] = [[]]
    taken = 0
    for name in context.problem.layers:
        needed = least_columns(costs, name) or columns
        if segments[-1] and (taken + needed > columns or len(segments[-1]) == most_stages):
            segments.append([])
            taken = 0
        segments[-1].append(name)
        taken += needed
    spots: dict[str, Spot] = {}
    for names in segments:
        stages = assign_stages(costs, names, 0, columns) if len(names) > 1 else None
        spots |= stages or {names[0]: Spot(0, costs.splits(names[0], columns, 1)[0])}
    return Sketch(costs.units, tuple(map(tuple, segments)), spots)


def place(context: Context) -> Plan:
    return with_best_prefetch(context, sketch(context))


def _units(context: Context) -> Units:
    """One pipeline over all the columns, unless the user has pinned the units."""
    units = context.units() if context.is_pinned else Units(1, context.problem.target.columns)
    return Units(units.count, units.columns, context.problem.unit_samples(units.count)[-1])
