"""Assigning columns to the layers of a pipeline."""

import random
from collections.abc import Sequence

from mapper.placement.cost.costs import Costs
from mapper.placement.cost.layer import kernel_cycles
from mapper.placement.cost.shares import layer_weight_bytes, share_of
from mapper.placement.cuts import useful_grid, whole_output
from mapper.placement.plan import Grid
from mapper.placement.sketch import Spot
from mapper.placement.splits import good_splits
from snapshot_format.numbers import ceil_div


def least_columns(costs: Costs, name: str) -> int | None:
    """Those over which its weights can stay in L2; None if no number can hold them."""
    spec = costs.problem.specs[name]
    most = useful_grid(spec, whole_output(spec, 1)).channels
    fewest = max(ceil_div(layer_weight_bytes(spec), int(costs.buffer_bytes)), 1)
    counts = range(fewest, min(most, costs.units.columns) + 1)
    return next((parts for parts in counts if _holds(costs, name, Grid(channels=parts))), None)


def assign_stages(
    costs: Costs, names: Sequence[str], first_column: int, columns: int, rng: random.Random | None = None
) -> dict[str, Spot] | None:
    """Each spare column goes to the stage that is slowest so far. With `rng`, a random assignment near that."""
    least = [least_columns(costs, name) or columns + 1 for name in names]
    if sum(least) > columns:
        return None
    specs = [costs.problem.specs[name] for name in names]
    cycles = [kernel_cycles(spec, whole_output(spec, 1), costs.device) for spec in specs]
    if rng:
        # Late stages have less time before the end, and weights take time on narrow stages too.
        slope, fetching, floor = rng.uniform(0, 1.5), rng.uniform(0, 1), rng.uniform(0, 0.5) * max(cycles)
        fetches = [costs.rates.weights_cycles(layer_weight_bytes(spec)) for spec in specs]
        cycles = [
            (floor + each + fetching * fetch) * (1 + slope * index / len(names))
            for index, (each, fetch) in enumerate(zip(cycles, fetches, strict=True))
        ]
    widths = list(least)
    for _ in range(columns - sum(least)):
        widths[max(range(len(names)), key=lambda index: cycles[index] / widths[index])] += 1
    spots = {}
    for name, spec, width, fewest in zip(names, specs, widths, least, strict=True):
        grids = (grid for grid in good_splits(spec, 1, width, costs.rates, 1) if _holds(costs, name, grid))
        spots[name] = Spot(first_column, next(grids, Grid(channels=fewest)))
        first_column += width
    return spots


def _holds(costs: Costs, name: str, split: Grid) -> bool:
    return share_of(costs.problem.specs[name], 1, split).weight_bytes <= costs.buffer_bytes
