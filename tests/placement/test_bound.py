"""The lower bound's parts, against the kernels that they bound."""

import random

import pytest

from mapper.placement import Grid
from mapper.placement.cost.bound import least_column_cycles
from mapper.placement.cost.l1_tiling import best_tiling
from mapper.placement.cuts import cut, finest_grid, whole_output
from mapper.target import resolve_target
from mapper.target.kernel_cycles import kernel_cost
from mapper.target.kernel_work import kernel_work
from tests.placement.networks import residual
from tests.placement.support import context_of, random_graph, random_grid
from tests.small_models import A080


def paced_cycles(layer, samples, grid, device):
    """Without the ramps and calls, which on small layers would hide a floor that is too high."""
    streams, cells = device.streams, filter(None, cut(whole_output(layer, samples), grid))
    works = [kernel_work(layer, cell, device.core) for cell in cells]
    costs = (kernel_cost(work, best_tiling(work, device)[0], device) for work in works)
    return sum(
        max(
            cost.core_cycles, cost.up_bytes / streams.up_bytes_per_cycle, cost.down_bytes / streams.down_bytes_per_cycle
        )
        for cost in costs
    )


@pytest.mark.parametrize("seed", range(30))
def test_no_cut_of_a_layer_beats_its_floor(seed):
    rng, target = random.Random(seed), resolve_target([A080, "ve2-xc2ve3858"][seed % 3 == 0])
    for layer in context_of(random_graph(seed, "bf16" if seed % 5 == 4 else "int8"), target).problem.specs.values():
        for most_cells in (1, 2, 6, 20):
            samples = rng.randint(1, 3)
            grid = random_grid(rng, finest_grid(whole_output(layer, samples)), most_cells)
            floor = least_column_cycles(layer, samples, target.device)
            assert 0 < floor <= paced_cycles(layer, samples, grid, target.device) + 1e-6, (layer, grid)


def test_the_floor_of_an_ordinary_layer_is_close_to_its_time():
    target = resolve_target(A080)
    for layer in context_of(residual(), target).problem.specs.values():
        assert least_column_cycles(layer, 1, target.device) > 0.75 * paced_cycles(layer, 1, Grid(), target.device)
