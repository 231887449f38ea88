"""The columns divided evenly among the samples, and each layer split over all of its sample's."""

from mapper.placement.context import Context
from mapper.placement.plan import Plan
from mapper.placement.sketch import Sketch
from mapper.placement.splits import baseline_sketch


def sketch(context: Context) -> Sketch:
    return baseline_sketch(context.problem, context.units())


def place(context: Context) -> Plan:
    return context.complete(sketch(context))
