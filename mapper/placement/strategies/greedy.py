"""Each layer in turn takes the columns and the split that end it soonest, given those before it."""

import itertools
from collections.abc import Iterator

from mapper.placement.candidates import with_best_prefetch
from mapper.placement.context import Context
from mapper.placement.cost.chain_cost import ChainCost
from mapper.placement.cost.costed_plan import cost_plan
from mapper.placement.cost.costs import Costs, PlacedChain
from mapper.placement.cost.schedule import ScheduleEstimate
from mapper.placement.plan import Plan
from mapper.placement.sketch import Sketch, Spot, layer_by_layer
from mapper.placement.splits import rows_or_channels

_SPLITS_KEPT = 2


def each_at_its_best(costs: Costs) -> Sketch:
    """Each layer with the split that suits it alone."""
    splits = {name: costs.splits(name, costs.units.columns, _SPLITS_KEPT)[0] for name in costs.problem.layers}
    return layer_by_layer(costs.units, {name: Spot(0, split) for name, split in splits.items()})


def sketch(context: Context) -> Sketch:
    costs = context.costs(context.units())
    # A first costing says which tensors will spill and what room each layer will have.
    first_pass = cost_plan(costs, each_at_its_best(costs))
    spots = dict(first_pass.sketch.spots)
    schedule = ScheduleEstimate(costs, fetches_far=False)
    for costed_chain in first_pass.chains:
        name = costed_chain.names[0]
        free_bytes = costed_chain.room_bytes + costed_chain.placed.kept_bytes
        options: list[tuple[float, int, Spot, PlacedChain, ChainCost]] = []
        for spot in dict.fromkeys(_spots(costs, schedule, name, spots)):
            spots[name] = spot
            placed = costs.place(costed_chain.names, spots)
            if cost := placed.chooser.choose(max(free_bytes - placed.kept_bytes, 0), costs.buffer_bytes):
                options.append((schedule.peek(placed, cost).end, len(options), spot, placed, cost))
        if options:
            _, _, spots[name], placed, cost = min(options)
        else:
            spots[name] = first_pass.sketch.spots[name]._replace(home="l3")
            placed = costs.place(costed_chain.names, spots)
            cost = placed.chooser.choose(costs.usable_bytes, costs.buffer_bytes) or costed_chain.cost
        schedule.add(costed_chain.names, placed, cost, 0)
    return layer_by_layer(costs.units, {name: spot._replace(home="l2") for name, spot in spots.items()})


def place(context: Context) -> Plan:
    return with_best_prefetch(context, sketch(context))


def _spots(costs: Costs, schedule: ScheduleEstimate, name: str, spots: dict[str, Spot]) -> Iterator[Spot]:
    """On all the columns, on those of a producer, or on a run of columns that falls idle early."""
    spec, home = costs.problem.specs[name], spots[name].home
    ranges = [(0, costs.units.columns)]
    latest, column = max(schedule.column_ends), 0
    ready = max((schedule.outputs[producer].end for producer in costs.problem.feeders[name]), default=0.0)
    for is_idle, run in itertools.groupby(schedule.column_ends, key=lambda end: max(end, ready) < latest):
        width = len(list(run))
        if is_idle:
            ranges.append((column, width))
        column += width
    for first, width in ranges:
        for split in (*costs.splits(name, width, _SPLITS_KEPT), rows_or_channels(spec, width)):
            yield Spot(first, split, home)
    for producer in costs.problem.feeders[name]:
        if costs.can_split(name, spots[producer].split, costs.units.columns):
            yield spots[producer]._replace(home=home)
