"""The columns divided evenly among the samples, and each layer split over all of its sample's."""

from mapper.placement.candidates import with_best_prefetch
from mapper.placement.context import Context
from mapper.placement.cost.costed_plan import cost_plan
from mapper.placement.plan import Plan
from mapper.placement.sketch import Sketch
from mapper.placement.splits import baseline_sketch


def sketch(context: Context) -> Sketch:
    """Rows are split down to two a column, or to one if the estimate prefers that."""
    costs = context.costs(context.units())
    sketches = (baseline_sketch(context.problem, costs.units, rows_a_column) for rows_a_column in (2, 1))
    return min(sketches, key=lambda each: cost_plan(costs, each).cycles)


def place(context: Context) -> Plan:
    return with_best_prefetch(context, sketch(context))
