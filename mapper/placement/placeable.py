"""Finds the layers that no Plan can fit, so that every strategy sends the same ones to the CPU."""

import functools
import math
from collections.abc import Iterator

from mapper.cost.layer import kernel_cycles
from mapper.errors import PlacementError
from mapper.placement.cuts import finest_grid, largest_cell, whole_output
from mapper.placement.estimate.shares import Cell, cell_of
from mapper.placement.plan import Grid
from mapper.placement.problem import Problem
from snapshot_format.layer import LayerSpec
from snapshot_format.numbers import CHANNEL_GROUP
from snapshot_format.target import Device

_PACKABLE_SHARE = 0.75
_PROBED_GROUPS = 64


def require_placeable(problem: Problem) -> None:
    obstacles = {name: _obstacle(spec, problem.target.device) for name, spec in problem.specs.items()}
    if reasons := {name: reason for name, reason in obstacles.items() if reason}:
        raise PlacementError(reasons)


def _smallest_cells(layer: LayerSpec) -> Iterator[Cell]:
    """One pixel's groups of channels: one that straddles two heads or two groups reads more than the first."""
    whole = whole_output(layer, 1)
    finest = finest_grid(whole)
    pixel = largest_cell(whole, Grid(rows=finest.rows, width=finest.width))
    for first in range(0, whole.c1, CHANNEL_GROUP)[:_PROBED_GROUPS]:
        yield cell_of(layer, pixel._replace(c0=first, c1=min(first + CHANNEL_GROUP, whole.c1)))


@functools.lru_cache(maxsize=1 << 12)
def _obstacle(layer: LayerSpec, device: Device) -> str | None:
    cell = max(_smallest_cells(layer), key=lambda each: sum(each.input_bytes))
    sizes = (*cell.input_bytes, cell.weight_bytes, cell.output_bytes)
    if max(sizes) > device.memory_tile_bytes:
        return (
            f"one output needs a buffer of {max(sizes):,} bytes, and a memory tile holds {device.memory_tile_bytes:,}"
        )
    room_bytes = int(_PACKABLE_SHARE * device.memory_rows * device.memory_tile_bytes)
    if sum(sizes) > room_bytes:
        return f"one output needs {sum(sizes):,} bytes of L2, and a column has room for {room_bytes:,}"
    if math.isinf(kernel_cycles(layer, cell.box, device)):
        return f"its smallest kernel tile does not fit in {device.core.l1_bytes:,} bytes of L1"
    return None
