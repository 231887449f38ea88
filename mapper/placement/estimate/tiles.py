"""Ways to cut one column's share of a layer into kernel calls, and what each costs."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from mapper.cost.layer import kernel_cycles
from mapper.placement.cuts import finest_grid, largest_cell
from mapper.placement.estimate.price import Intake, Price
from mapper.placement.estimate.rates import Rates
from mapper.placement.estimate.shares import Cell, cell_of, layer_weight_bytes, share_of
from mapper.placement.plan import Grid
from snapshot_format.layer import LayerSpec
from snapshot_format.numbers import ceil_div

_EXACT_TRIALS = 3
_SMALL_SHARE = 1 / 8
"""Of L2. A working set below it is not cut further for the sake of memory."""
_WORTH_HIDING_CALLS = 6
"""Transfers are not cut to hide less than this many kernel calls' worth of time."""
_TILE_RAMP_CYCLES = 150
_MAX_CALLS = 1 << 16


class _Option(NamedTuple):
    rough_cycles: float
    tiles: Grid
    channels_outer: bool
    cell: Cell
    double_bytes: int
    single_bytes: int
    largest_bytes: int


class LayerPricer:
    """`stays` keeps the output in L2; `writes` is how many times it goes to DDR."""

    def __init__(
        self,
        layer: LayerSpec,
        samples: int,
        split: Grid,
        intakes: tuple[Intake, ...],
        stays: bool,
        writes: int,
        rates: Rates,
    ) -> None:
        self._layer, self._split, self._intakes, self._rates = layer, split, intakes, rates
        self._stays, self._writes = stays, writes
        self._device = device = rates.device
        self._share = share_of(layer, samples, split)
        self._whole_cycles = kernel_cycles(layer, self._share.box, device)
        self._unit_output_bytes = samples * math.prod(layer.shape) * layer.result.element_bytes
        self._exchange_cycles = sum(intake.exchange_cycles for intake in intakes)
        self._options = sorted(self._list_options(exhaustive=False), key=lambda option: option.rough_cycles)
        self._exhaustive = False
        self._prices: dict[tuple[Grid, bool, bool], Price] = {}

    def price(self, room_bytes: float, buffer_bytes: float) -> Price | None:
        """The quickest tiling that fits, with no buffer over `buffer_bytes` if that can be helped."""
        found = self._best(room_bytes, buffer_bytes, double=True)
        if found is None and not self._exhaustive:
            self._options = sorted(self._list_options(exhaustive=True), key=lambda option: option.rough_cycles)
            self._exhaustive = True
            found = self._best(room_bytes, buffer_bytes, double=True)
        tile_bytes = self._device.memory_tile_bytes
        return (
            found or self._best(room_bytes, tile_bytes, double=True) or self._best(room_bytes, tile_bytes, double=False)
        )

    def smallest(self) -> Price | None:
        """The tiling that needs the least L2, if even that fits."""
        least_bytes = min(option.single_bytes for option in self._list_options(exhaustive=True))
        if least_bytes > self._device.memory_rows * self._device.memory_tile_bytes:
            return None
        return self.price(least_bytes, self._device.memory_tile_bytes)

    def _best(self, room_bytes: float, buffer_bytes: float, *, double: bool) -> Price | None:
        best, best_cycles, trials = None, math.inf, 0
        for option in self._options:
            if (
                option.double_bytes if double else option.single_bytes
            ) > room_bytes or option.largest_bytes > buffer_bytes:
                continue
            if option.rough_cycles >= best_cycles or trials == _EXACT_TRIALS:
                break
            key = (option.tiles, option.channels_outer, double)
            if key not in self._prices:
                calls = self._calls(option.tiles, option.cell)
                compute = calls * kernel_cycles(self._layer, option.cell.box, self._device)
                self._prices[key] = self._price(option, compute, double)
            cycles = self._prices[key].alone_cycles(self._exchange_cycles, self._device.fit.layer_overhead_cycles)
            trials += 1
            if cycles < best_cycles:
                best, best_cycles = self._prices[key], cycles
        return best

    def _calls(self, tiles: Grid, cell: Cell) -> float:
        """In units of the largest tile: uneven cuts make some smaller, though not in proportion."""
        return (tiles.count + self._share.box.volume / cell.box.volume) / 2

    def _list_options(self, *, exhaustive: bool) -> Iterator[_Option]:
        device, share = self._device, self._share
        small_bytes = _SMALL_SHARE * device.memory_rows * device.memory_tile_bytes
        worth_cycles = _WORTH_HIDING_CALLS * device.overheads.kernel_call_cycles
        moved_cycles = self._exchange_cycles + self._rates.map_cycles(
            sum(intake.ddr_column_bytes for intake in self._intakes) + self._writes * share.output_bytes,
            sum(intake.ddr_unit_bytes for intake in self._intakes) + self._writes * self._unit_output_bytes,
        )
        fetch_cycles = max(
            self._rates.weights_cycles(share.weight_bytes),
            layer_weight_bytes(self._layer, self._split) / self._rates.ddr,
        )
        finest = finest_grid(share.box)
        is_one_pixel = finest.count == finest.channels
        for blocks in _doublings(finest.channels):
            option = None
            for areas in _areas(finest):
                tiles = Grid(areas.samples, areas.rows, areas.width, blocks)
                if tiles.count > _MAX_CALLS and not exhaustive:
                    break
                for channels_outer in (False, True) if blocks > 1 and areas.count > 1 else (False,):
                    option = self._option(tiles, channels_outer)
                    yield option
                assert option is not None
                maps_bytes = option.single_bytes - option.cell.weight_bytes
                is_small = max(maps_bytes, self._stays * share.output_bytes / areas.count / 2) <= small_bytes / 2
                if not exhaustive and is_small and (moved_cycles / areas.count < worth_cycles or areas.count >= 16):
                    break
            if option and not exhaustive and option.double_bytes <= small_bytes + 2 * option.cell.weight_bytes:
                hidden = fetch_cycles / blocks < device.fit.layer_overhead_cycles / 2 + worth_cycles
                if (
                    option.cell.weight_bytes <= small_bytes / 2
                    and hidden
                    and not (is_one_pixel and moved_cycles / blocks > 4 * worth_cycles and blocks < 8)
                ):
                    break

    def _option(self, tiles: Grid, channels_outer: bool) -> _Option:
        share = self._share
        cell = cell_of(self._layer, largest_cell(share.box, tiles))
        staged = [
            min(part, intake.staged_bytes) if intake.staged_bytes < whole / 2 else part
            for part, whole, intake in zip(cell.input_bytes, share.input_bytes, self._intakes, strict=True)
        ]
        output_bytes = 0 if self._stays else cell.output_bytes
        single = sum(staged) + cell.weight_bytes + output_bytes
        double = single + (tiles.channels > 1) * cell.weight_bytes + (tiles.count > 1) * output_bytes
        double += sum(
            size
            for size, fetches in zip(staged, self._fetches(tiles, channels_outer, cell), strict=True)
            if fetches > 1
        )
        buffer_bytes = cell.output_bytes * (tiles.channels if self._stays else 1)
        largest = max(*staged, cell.weight_bytes, min(buffer_bytes, share.output_bytes))
        up_rate = self._device.streams.up * self._rates.stream
        calls = self._calls(tiles, cell)
        reading = calls * (sum(cell.input_bytes) + cell.weight_bytes) / up_rate
        starting = (tiles.count - 1) * (self._device.overheads.kernel_call_cycles + _TILE_RAMP_CYCLES)
        option = _Option(0.0, tiles, channels_outer, cell, double, single, largest)
        price = self._price(option, max(self._whole_cycles, reading) + starting, True)
        return option._replace(
            rough_cycles=price.alone_cycles(self._exchange_cycles, self._device.fit.layer_overhead_cycles)
        )

    def _fetches(self, tiles: Grid, channels_outer: bool, cell: Cell) -> list[int]:
        """For each input, how often a call needs another box than the call before."""
        areas = tiles.count // tiles.channels
        area = cell_of(self._layer, largest_cell(self._share.box, Grid(tiles.samples, tiles.rows, tiles.width)))
        block = cell_of(self._layer, largest_cell(self._share.box, Grid(channels=tiles.channels)))
        counts = []
        for part, of_area, of_block in zip(cell.input_bytes, area.input_bytes, block.input_bytes, strict=True):
            by_channel, by_area = part < of_area, part < of_block
            inner, outer, outer_count = (
                (by_area, by_channel, tiles.channels) if channels_outer else (by_channel, by_area, areas)
            )
            counts.append(tiles.count if inner else outer_count if outer else 1)
        return counts

    def _price(self, option: _Option, compute_cycles: float, double: bool) -> Price:
        rates, share, cell, tiles = self._rates, self._share, option.cell, option.tiles
        exchange = column_bytes = unit_bytes = lead_share = ddr_lead = 0.0
        fetches = self._fetches(tiles, option.channels_outer, cell)
        for intake, count, part, whole in zip(self._intakes, fetches, cell.input_bytes, share.input_bytes, strict=True):
            if intake.staged_bytes:
                part_share = part / whole if whole else 1.0
                is_halo = intake.staged_bytes < whole / 2
                exchange += intake.exchange_cycles * count * part_share
                column_bytes += intake.ddr_column_bytes * count * part_share
                unit_bytes += intake.ddr_unit_bytes * count * part_share
                lead_share = max(lead_share, (1.0 if is_halo else part_share) * bool(intake.exchange_cycles))
                ddr_lead += rates.map_cycles(intake.ddr_column_bytes, intake.ddr_unit_bytes) * part_share
        areas = tiles.count // tiles.channels
        by_channel = cell.weight_bytes < share.weight_bytes
        passes = areas if by_channel and not option.channels_outer else 1
        blocks = passes * tiles.channels if by_channel else int(bool(share.weight_bytes))
        weight_bytes = passes * layer_weight_bytes(self._layer, self._split)
        written_bytes = self._writes * self._unit_output_bytes
        writing = rates.map_cycles(self._writes * share.output_bytes, written_bytes)
        reading = exchange + rates.map_cycles(column_bytes, unit_bytes)
        lead = self._exchange_cycles * lead_share + ddr_lead
        overhead = self._device.fit.layer_overhead_cycles
        tail = writing / tiles.count + (rates.device.overheads.ddr_write_cycles if writing else 0)
        if double:
            traffic = (
                rates.traffic_cycles(weight_bytes * (blocks > 1), unit_bytes, written_bytes)
                if unit_bytes or written_bytes
                else 0.0
            )
            later = (tiles.count - 1) / tiles.count
            moving = max(reading - lead, writing * later, (traffic - ddr_lead) * later)
            cycles = overhead + max(compute_cycles, moving + compute_cycles / tiles.count - min(overhead, lead)) + tail
        else:
            cycles = overhead + compute_cycles + reading + writing + weight_bytes / rates.ddr
        return Price(
            cuts=tiles,
            channels_outer=option.channels_outer,
            working_bytes=option.double_bytes if double else option.single_bytes,
            cycles=cycles,
            lead_share=lead_share,
            ddr_lead_cycles=ddr_lead + (rates.device.overheads.ddr_read_cycles if ddr_lead else 0),
            weights=rates.weights(blocks, passes * share.weight_bytes, weight_bytes),
            block_cycles=compute_cycles / max(blocks, 1),
            map_traffic_cycles=rates.traffic_cycles(0, unit_bytes, written_bytes),
        )


def _doublings(limit: int) -> Iterator[int]:
    """1, 2, 4, ... parts, each lowered to the fewest that give the same largest part."""
    parts, last = 1, 0
    while last < limit:
        even = ceil_div(limit, ceil_div(limit, parts))
        if even > last:
            yield even
        last, parts = even, parts * 2


def _areas(finest: Grid) -> Iterator[Grid]:
    """Ever finer cuts: by samples, then by rows, then by width."""
    yield from (Grid(parts) for parts in _doublings(finest.samples))
    yield from (Grid(finest.samples, parts) for parts in _doublings(finest.rows) if parts > 1)
    yield from (Grid(finest.samples, finest.rows, parts) for parts in _doublings(finest.width) if parts > 1)
