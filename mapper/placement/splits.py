"""The splits of a layer that are worth trying."""

import functools
from collections.abc import Iterator

from mapper.placement.cost.layer import kernel_cycles
from mapper.placement.cost.rates import MAX_IN_PLACE_SHARERS, Rates
from mapper.placement.cost.shares import share_of
from mapper.placement.cuts import even_parts, useful_grid, whole_output
from mapper.placement.plan import Grid, Units
from mapper.placement.problem import Problem
from mapper.placement.sketch import Sketch, Spot, layer_by_layer
from mapper.target.call_overheads import spilled_results
from mapper.target.kernel_cycles import peak_macs_per_cycle, slowdown
from mapper.target.kernel_work import kernel_work, layer_macs
from snapshot_format.layer import LayerSpec
from snapshot_format.numbers import ceil_div
from snapshot_format.operators import Recurrent

_WIDTH_PARTS = (1, 2, 3, 4, 6)
_WEIGHTINGS = ((0.7, 0.5), (0.1, 0.7), (0.7, 0.05), (0.05, 0.05))
"""How much of the gathering and of the weight fetching is not hidden; that depends on the neighbours."""


def rows_or_channels(layer: LayerSpec, columns: int, rows_a_column: int = 2) -> Grid:
    """The baselines' rule: by rows where each column gets so many, else by channels. A cell goes by sequences."""
    finest = useful_grid(layer, whole_output(layer, 1))
    if isinstance(layer.operator, Recurrent):
        return Grid(width=min(columns, finest.width))
    if finest.rows >= rows_a_column * columns:
        return Grid(rows=columns)
    return Grid(channels=min(columns, finest.channels))


def baseline_sketch(problem: Problem, units: Units, rows_a_column: int = 2) -> Sketch:
    """Layer by layer, each on all of its unit's columns."""
    splits = {name: rows_or_channels(spec, units.columns, rows_a_column) for name, spec in problem.specs.items()}
    return layer_by_layer(units, {name: Spot(0, split) for name, split in splits.items()})


def all_splits(layer: LayerSpec, samples: int, columns: int) -> Iterator[Grid]:
    """Those that use as many of the columns as their shape allows, and a few that use far fewer."""
    finest = useful_grid(layer, whole_output(layer, samples))
    yield Grid()
    for budget in sorted({columns, ceil_div(columns, 2), ceil_div(columns, 4)}, reverse=True):
        for by_samples in sorted({even_parts(finest.samples, budget // parts) for parts in (1, 2, 4, 8, budget)}):
            left = budget // by_samples
            for by_channels in sorted({even_parts(finest.channels, left // parts) for parts in range(1, left + 1)}):
                area = left // by_channels
                for by_width in {
                    even_parts(finest.width, parts)
                    for parts in (*_WIDTH_PARTS, area, area // finest.rows)
                    if parts <= area
                }:
                    yield Grid(by_samples, even_parts(finest.rows, area // by_width), by_width, by_channels)


@functools.lru_cache(maxsize=1 << 14)
def good_splits(layer: LayerSpec, samples: int, columns: int, rates: Rates, keep: int) -> tuple[Grid, ...]:
    """About `keep` for each weighting, best first."""
    device = rates.device
    whole = whole_output(layer, samples)
    macs_each = layer_macs(layer) * samples / whole.volume
    mac_rate = peak_macs_per_cycle(device) / slowdown(device)
    up_rate, down_rate = device.streams.up_bytes_per_cycle, device.streams.down_bytes_per_cycle
    shares_input = kernel_work(layer, whole, device.core).kind == "matrix"
    spill_cycles = spilled_results(layer, is_output=False) * rates.spill_cycles_per_byte
    rough = {}
    for split in dict.fromkeys(all_splits(layer, samples, columns)):
        share = share_of(layer, samples, split)
        up = (sum(share.input_bytes) + share.weight_bytes) / up_rate
        compute = max(share.box.volume * macs_each / mac_rate, up, share.output_bytes / down_rate)
        read_bytes = share.input_bytes[layer.stages[0].operands[0]]
        if split.channels > MAX_IN_PLACE_SHARERS and shares_input:  # So it is broadcast.
            read_bytes *= split.count // split.channels * rates.units
        fetch = max(rates.weights_cycles(share.weight_bytes), rates.fetched_bytes(layer, split) / rates.ddr)
        rough[split] = (
            compute,
            split.count + share.output_bytes * spill_cycles,
            read_bytes / rates.inbound,
            fetch,
        )

    def score(split: Grid, weighting: tuple[float, float], exact: bool) -> float:
        compute, extra, gather, fetch = rough[split]
        if exact:
            compute = kernel_cycles(layer, share_of(layer, samples, split).box, device)
        return compute + extra + weighting[0] * gather + weighting[1] * fetch

    chosen: list[Grid] = []
    for weighting in _WEIGHTINGS:
        close = sorted(rough, key=lambda split: score(split, weighting, False))[: keep + 2]
        chosen += sorted(close, key=lambda split: score(split, weighting, True))[:keep]
    return tuple(sorted(dict.fromkeys(chosen), key=lambda split: score(split, _WEIGHTINGS[0], True)))
