"""Consecutive layers balanced over column ranges, with samples or stripes flowing through them."""

from mapper.placement.context import Context
from mapper.placement.plan import Plan, Units
from mapper.placement.sketch import Sketch, Spot
from mapper.placement.splits import good_splits
from mapper.placement.stages import deal_stages, least_columns

_MAX_STAGES = 6
_MAX_SAMPLES = 32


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
        spec = context.problem.specs[names[0]]
        stages = deal_stages(costs, names, 0, columns) if len(names) > 1 else None
        spots |= stages or {names[0]: Spot(0, good_splits(spec, costs.units.samples, columns, costs.rates, 1)[0])}
    return Sketch(costs.units, tuple(map(tuple, segments)), spots)


def place(context: Context) -> Plan:
    return context.complete(sketch(context))


def _units(context: Context) -> Units:
    """One pipeline over all the columns, unless the user has pinned the units."""
    pinned = context.settings.dp_size or context.settings.tp_size
    units = context.units() if pinned else Units(1, context.problem.target.columns)
    samples = context.problem.samples
    each = max(count for count in range(1, min(samples // units.count, _MAX_SAMPLES) + 1) if samples % count == 0)
    return Units(units.count, units.columns, each)
