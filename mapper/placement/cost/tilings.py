"""Ways to cut one column's share of a layer into kernel calls, and the L2 that each needs."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from msgspec.structs import replace

from mapper.placement.cost.chain_cost import InputLoad
from mapper.placement.cost.layer import call_cycles
from mapper.placement.cost.rates import Rates
from mapper.placement.cost.shares import Cell, cell_of
from mapper.placement.cuts import even_parts, largest_cell, useful_grid
from mapper.placement.plan import Grid
from snapshot_format.layer import LayerSpec
from snapshot_format.numbers import CHANNELS, ceil_div
from snapshot_format.operators import MatMul

_SMALL_SHARE = 1 / 16
"""Of L2. A buffer below it is not cut further for the sake of memory."""
_WORTH_HIDING_CALLS = 16
"""Transfers are not cut to hide less than this many kernel calls' worth of time."""
_MOST_AREAS_FOR_HIDING = 16
_MOST_BLOCKS_FOR_HIDING = 8
_MAX_CALLS = 1 << 16


class Tiling(NamedTuple):
    tiles: Grid
    channels_outer: bool
    cell: Cell
    fetches: tuple[int, ...]
    """For each input, how often a call needs another box than the call before."""
    single_bytes: int
    double_bytes: int
    """With ping-pong buffers."""
    largest_buffer_bytes: int
    """As it counts for packing."""
    stationary: bool = False


@dataclass(frozen=True)
class ColumnShare:
    """The busiest column's part of a layer. `stays` keeps its output in L2."""

    layer: LayerSpec
    cell: Cell
    loads: tuple[InputLoad, ...]
    stays: bool

    def all_tilings(self) -> Iterator[Tiling]:
        finest = useful_grid(self.layer, self.cell.box)
        for blocks in self._blocks(finest):
            for areas in self._areas(finest):
                yield from self.orders(areas, blocks)

    def likely_tilings(self, rates: Rates, moving_cycles: float, fetching_cycles: float) -> Iterator[Tiling]:
        """Ever finer, until the buffers are small and moving maps and fetching weights are mostly hidden."""
        small_bytes = _SMALL_SHARE * rates.device.l2_column_bytes
        worth_cycles = _WORTH_HIDING_CALLS * call_cycles(rates.device)
        finest = useful_grid(self.layer, self.cell.box)
        for blocks in self._blocks(finest):
            for areas in self._areas(finest):
                tilings = self.orders(areas, blocks)
                yield from tilings
                maps_bytes = tilings[-1].single_bytes - tilings[-1].cell.weight_bytes
                is_small = max(maps_bytes, self.stays * self.cell.output_bytes / areas.count / 2) <= small_bytes
                is_hidden = moving_cycles / areas.count < worth_cycles or areas.count >= _MOST_AREAS_FOR_HIDING
                if (is_small and is_hidden) or 2 * areas.count * blocks > _MAX_CALLS:
                    break
            block_bytes = tilings[-1].cell.weight_bytes
            is_small = block_bytes <= small_bytes and tilings[-1].double_bytes <= 2 * (small_bytes + block_bytes)
            is_hidden = fetching_cycles / blocks < rates.overhead_cycles / 2 + worth_cycles
            if finest.count == finest.channels:  # With one pixel, only blocks can hide the maps.
                is_hidden &= moving_cycles / blocks <= 4 * worth_cycles or blocks >= _MOST_BLOCKS_FOR_HIDING
            if is_small and is_hidden:
                return

    def _blocks(self, finest: Grid) -> Iterable[int]:
        """A block that straddles two heads reads the operands of both."""
        operator, box = self.layer.operator, self.cell.box
        if not (isinstance(operator, MatMul) and operator.packed[2]):
            return _doublings(finest.channels)
        heads = ceil_div((box.c1 - box.c0) * operator.heads, self.layer.shape[CHANNELS])
        return sorted({*_doublings(finest.channels), min(heads, finest.channels)})

    def _areas(self, finest: Grid) -> Iterator[Grid]:
        """Ever finer cuts: by samples, rows, then width. A MatMul's width is its heads, which share nothing."""
        axes = ("width", "rows") if isinstance(self.layer.operator, MatMul) else ("rows", "width")
        grid = Grid()
        yield grid
        for axis in ("samples", *axes):
            # A matrix's tiles of 16, 32, 64 ... rows fill the cores' groups of accumulators.
            is_matrix = axis == "rows" and finest.width == 1
            for parts in _halvings(finest.rows) if is_matrix else _doublings(getattr(finest, axis)):
                if parts > 1:
                    yield (grid := replace(grid, **{axis: parts}))

    def orders(self, areas: Grid, blocks: int) -> list[Tiling]:
        """Where blocks take turns within each area, also with all of them kept."""
        areas_outer = self._tiling(areas, blocks, False)
        if blocks == 1 or areas.count == 1:
            return [areas_outer]
        tilings = [areas_outer, self._tiling(areas, blocks, True)]
        if block_bytes := areas_outer.cell.weight_bytes * (areas_outer.cell.weight_bytes < self.cell.weight_bytes):
            single_bytes = areas_outer.single_bytes + (blocks - 1) * block_bytes
            double_bytes = areas_outer.double_bytes + (blocks - 2) * block_bytes
            tilings.insert(
                0, areas_outer._replace(single_bytes=single_bytes, double_bytes=double_bytes, stationary=True)
            )
        return tilings

    def _tiling(self, areas: Grid, blocks: int, channels_outer: bool) -> Tiling:
        tiles = Grid(areas.samples, areas.rows, areas.width, blocks)
        cell, area, block = (self._largest(grid) for grid in (tiles, areas, Grid(channels=blocks)))
        fetches = []
        for part, of_area, of_block in zip(cell.input_bytes, area.input_bytes, block.input_bytes, strict=True):
            loops = [(part < of_area, blocks), (part < of_block, areas.count)]
            (follows_inner, _), (follows_outer, outer_count) = reversed(loops) if channels_outer else loops
            fetches.append(tiles.count if follows_inner else outer_count if follows_outer else 1)
        staged = [
            min(part, load.staged_bytes) if load.is_halo(whole) else part
            for part, whole, load in zip(cell.input_bytes, self.cell.input_bytes, self.loads, strict=True)
        ]
        output_bytes = 0 if self.stays else cell.output_bytes
        single_bytes = sum(staged) + cell.weight_bytes + output_bytes
        pong_bytes = (blocks > 1) * cell.weight_bytes + (tiles.count > 1) * output_bytes
        pong_bytes += sum(size for size, count in zip(staged, fetches, strict=True) if count > 1)
        # A block that outlasts many calls is packed first, so it may be larger.
        block_bytes = cell.weight_bytes * 2 // 3 if blocks == 1 and areas.count > 2 else cell.weight_bytes
        largest_bytes = max(*staged, block_bytes, (area if self.stays else cell).output_bytes)
        return Tiling(
            tiles, channels_outer, cell, tuple(fetches), single_bytes, single_bytes + pong_bytes, largest_bytes
        )

    def _largest(self, grid: Grid) -> Cell:
        return cell_of(self.layer, largest_cell(self.cell.box, grid)) if grid.count > 1 else self.cell


def _doublings(limit: int) -> Iterator[int]:
    """1, 2, 4, ... parts, each lowered to the fewest that give the same largest part."""
    parts, last = 1, 0
    while last < limit:
        even = even_parts(limit, parts)
        if even > last:
            yield even
        last, parts = even, parts * 2


def _halvings(size: int) -> list[int]:
    """The parts that it takes for each to be at most ..., 4, 2, 1 long."""
    return sorted({ceil_div(size, 1 << power) for power in range(size.bit_length() + 1)})
