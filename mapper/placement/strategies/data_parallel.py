"""AMD's rule: a unit for each sample, in rounds if the batch is larger, layer by layer."""

from dataclasses import replace

from mapper.placement.context import Context
from mapper.placement.plan import Plan
from mapper.placement.sketch import Sketch
from mapper.placement.splits import baseline_sketch
from mapper.placement.strategies import tensor_parallel


def sketch(context: Context) -> Sketch:
    """With --tp-size, a sample is spread over several units as `tensor_parallel` does it."""
    if (context.settings.tp_size or 1) > 1:
        return replace(tensor_parallel.sketch(context), keeps_weights=False)
    units = context.units(context.problem.target.device.unit_columns)
    return replace(baseline_sketch(context.problem, units), keeps_weights=False)


def place(context: Context) -> Plan:
    return context.complete(sketch(context))
