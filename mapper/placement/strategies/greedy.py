"""Each layer in turn takes the columns and the split that end it soonest, given those before it."""

import itertools
from collections.abc import Iterator

from mapper.placement.context import Context
from mapper.placement.cost.clock import Clock
from mapper.placement.cost.costs import Costs, Quote
from mapper.placement.cost.fit import BUFFER_SHARE, USABLE_SHARE, fit
from mapper.placement.cost.price import Price
from mapper.placement.plan import Plan, Units
from mapper.placement.sketch import Sketch, Spot, layer_by_layer
from mapper.placement.splits import fits, good_splits, rows_or_channels

_SPLITS_KEPT = 2


def sketch(context: Context, units: Units | None = None, *, in_turn: bool = False) -> Sketch:
    """`in_turn` keeps every layer to the first columns, so that none runs beside another."""
    costs = context.costs(units or context.units())
    problem = context.problem
    best = {
        name: good_splits(spec, costs.units.samples, costs.units.columns, costs.rates, _SPLITS_KEPT)[0]
        for name, spec in problem.specs.items()
    }
    # A first fit says which tensors will spill and what room each layer will have.
    draft = fit(costs, layer_by_layer(costs.units, {name: Spot(0, split) for name, split in best.items()}))
    spots = dict(draft.sketch.spots)
    clock = Clock(costs, prefetch=1)
    buffer_bytes = BUFFER_SHARE * problem.target.device.memory_tile_bytes
    for fitting in draft.chains:
        name = fitting.names[0]
        free_bytes = fitting.room_bytes + sum(size for _, _, size in fitting.quote.kept)
        options: list[tuple[float, int, Spot, Quote, Price]] = []
        for spot in dict.fromkeys(_spots(costs, clock, name, spots, in_turn)):
            spots[name] = spot
            quote = costs.quote(fitting.names, spots)
            room_bytes = free_bytes - sum(size for _, _, size in quote.kept)
            if price := quote.pricer.price(max(room_bytes, 0), buffer_bytes):
                options.append((clock.peek(quote, price).end, len(options), spot, quote, price))
        if not options:
            spot = spots[name] = draft.sketch.spots[name]._replace(home="l3")
            quote = costs.quote(fitting.names, spots)
            options.append(
                (
                    0.0,
                    0,
                    spot,
                    quote,
                    quote.pricer.price(USABLE_SHARE * problem.l2_bytes, buffer_bytes) or fitting.price,
                )
            )
        _, _, spots[name], quote, price = min(options)
        clock.add(fitting.names, quote, price, 0)
    return layer_by_layer(costs.units, {name: spot._replace(home="l2") for name, spot in spots.items()})


def place(context: Context) -> Plan:
    return context.complete(sketch(context))


def _spots(costs: Costs, clock: Clock, name: str, spots: dict[str, Spot], in_turn: bool) -> Iterator[Spot]:
    """On all the columns, on those of a feeder, or on a run of columns that falls idle early."""
    spec, samples, home = costs.problem.specs[name], costs.units.samples, spots[name].home
    lanes = [(0, costs.units.columns)]
    latest, column = max(clock.column_ends), 0
    ready = max((clock.outputs[feeder].end for feeder in costs.problem.feeders[name]), default=0.0)
    for is_idle, run in itertools.groupby(clock.column_ends, key=lambda end: max(end, ready) < latest):
        width = len(list(run))
        if is_idle and not in_turn:
            lanes.append((column, width))
        column += width
    for first, width in lanes:
        for split in (*good_splits(spec, samples, width, costs.rates, _SPLITS_KEPT), rows_or_channels(spec, width)):
            yield Spot(first, split, home)
    for feeder in costs.problem.feeders[name]:
        if fits(spec, samples, spots[feeder].split):
            yield spots[feeder]._replace(home=home)
