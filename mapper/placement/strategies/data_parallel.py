"""AMD's rule: a unit for each sample, in rounds if the batch is larger, layer by layer."""

from dataclasses import replace

from mapper.placement.context import Context
from mapper.placement.plan import Plan
from mapper.placement.sketch import Sketch
from mapper.placement.splits import baseline_sketch


def sketch(context: Context) -> Sketch:
    units = context.units(context.problem.target.device.unit_columns)
    return replace(baseline_sketch(context.problem, units), keeps_weights=False)


def place(context: Context) -> Plan:
    return context.complete(sketch(context))
