"""Finds the layers that no Plan can fit, so that every strategy sends the same ones to the CPU."""

import functools
import math
from collections.abc import Iterator

from mapper.errors import PlacementError
from mapper.placement.cost.chain_cost import InputLoad
from mapper.placement.cost.layer import kernel_cycles
from mapper.placement.cost.shares import Cell, cell_of
from mapper.placement.cost.tilings import ColumnShare
from mapper.placement.cuts import finest_grid, largest_cell, whole_output
from mapper.placement.l2_shares import BUFFER_SHARE, PLACEABLE_SHARE
from mapper.placement.plan import Grid
from mapper.placement.problem import Problem, footprint_kind
from snapshot_format.layer import LayerSpec
from snapshot_format.numbers import CHANNEL_GROUP
from snapshot_format.target import Device

_PROBED_GROUPS = 64
_MAX_SCATTERED_CALLS = 20_000
"""A workaround: a footprint is one bounding box, so a scattered Move reads far more than it needs, in tiny calls.

The Conv that reads such a Move goes to the CPU with it. A gigabyte that moves in order takes far fewer calls.
"""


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
    room_bytes = int(PLACEABLE_SHARE * device.l2_column_bytes)
    if sum(sizes) > room_bytes:
        return f"one output needs {sum(sizes):,} bytes of L2, and a column has room for {room_bytes:,}"
    if math.isinf(kernel_cycles(layer, cell.box, device)):
        return f"its smallest kernel tile does not fit in {device.core.l1_bytes:,} bytes of L1"
    if footprint_kind(layer) == "scattered" and (calls := _fewest_calls(layer, device)) > _MAX_SCATTERED_CALLS:
        return (
            f"neighbouring outputs come from places so far apart that it would take {calls:,} kernel calls, "
            f"and the limit is {_MAX_SCATTERED_CALLS:,}"
        )
    return None


def _fewest_calls(layer: LayerSpec, device: Device) -> int:
    """On one column, with buffers of a size that packs well."""
    whole = cell_of(layer, whole_output(layer, 1))
    buffer_bytes = BUFFER_SHARE * device.memory_tile_bytes
    if max(*whole.input_bytes, whole.output_bytes) <= buffer_bytes:
        return 1
    share = ColumnShare(layer, whole, tuple(map(InputLoad, whole.input_bytes)), stays=False)
    counts = (each.tiles.count for each in share.all_tilings() if each.largest_buffer_bytes <= buffer_bytes)
    return min(counts, default=finest_grid(whole.box).count)
