"""Finds the layers that no Plan can fit, so that every strategy sends the same ones to the CPU."""

import functools
import math
from collections.abc import Iterator

from mapper.errors import PlacementError
from mapper.placement.cost.fit import BUFFER_SHARE
from mapper.placement.cost.layer import kernel_cycles
from mapper.placement.cost.price import Intake
from mapper.placement.cost.shares import Cell, cell_of
from mapper.placement.cost.tilings import Share
from mapper.placement.cuts import finest_grid, largest_cell, whole_output
from mapper.placement.plan import Grid
from mapper.placement.problem import Problem
from snapshot_format.layer import LayerSpec
from snapshot_format.numbers import CHANNEL_GROUP
from snapshot_format.operators import Move
from snapshot_format.target import Device

_PACKABLE_SHARE = 0.75
_PROBED_GROUPS = 64
_MOST_MOVE_CALLS = 20_000
"""Each reads the whole box round what it needs. A gigabyte that moves in order takes far fewer."""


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
    if isinstance(layer.operator, Move) and (calls := _fewest_calls(layer, device)) > _MOST_MOVE_CALLS:
        return (
            f"neighbouring outputs come from places so far apart that it would take {calls:,} kernel calls, "
            f"and the limit is {_MOST_MOVE_CALLS:,}"
        )
    return None


def _fewest_calls(layer: LayerSpec, device: Device) -> int:
    """On one column, with buffers of a size that packs well."""
    whole = cell_of(layer, whole_output(layer, 1))
    share = Share(layer, whole, tuple(map(Intake, whole.input_bytes)), stays=False)
    buffer_bytes = BUFFER_SHARE * device.memory_tile_bytes
    if max(*whole.input_bytes, whole.output_bytes) <= buffer_bytes:
        return 1
    counts = (each.tiles.count for each in share.all_tilings() if each.largest_buffer_bytes <= buffer_bytes)
    return min(counts, default=finest_grid(whole.box).count)
