"""The columns dealt evenly to the samples, and each layer split over all of its sample's."""

from mapper.placement.context import Context
from mapper.placement.plan import Plan
from mapper.placement.sketch import Sketch, Spot, layer_by_layer
from mapper.placement.splits import rows_or_channels


def sketch(context: Context) -> Sketch:
    units = context.units()
    specs = context.problem.specs
    return layer_by_layer(units, {name: Spot(0, rows_or_channels(spec, units.columns)) for name, spec in specs.items()})


def place(context: Context) -> Plan:
    return context.complete(sketch(context))
