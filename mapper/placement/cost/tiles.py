"""The time of a layer that is alone in its chain, under the best tiling that fits."""

import math
from collections.abc import Iterable

from mapper.placement.cost.chain_cost import ChainCost, Weights
from mapper.placement.cost.chain_layers import ChainLayer
from mapper.placement.cost.ddr_layout import run_slowdown
from mapper.placement.cost.layer import call_cycles, kernel_cycles
from mapper.placement.cost.rates import CALL_TASKS, TRANSFER_TASKS, Rates
from mapper.placement.cost.tilings import ColumnShare, Tiling
from mapper.placement.plan import Grid
from snapshot_format.footprint import footprints

_EXACT_TRIALS = 3
"""Tilings are ranked roughly, and only this many have their kernels tiled in L1."""
_TILE_RAMP_CYCLES = 150


class TileChooser:
    def __init__(self, layer: ChainLayer, rates: Rates) -> None:
        whole, loads, writes = layer.share, layer.outer, layer.writes
        self._rates, self._device = rates, rates.device
        self._share = ColumnShare(layer.spec, whole, loads, layer.stays)
        self._untiled_cycles = kernel_cycles(layer.spec, whole.box, rates.device)
        self._weight_bytes = rates.fetched_bytes(layer.spec, layer.spot.split)
        self._written_bytes, self._writing_cycles = layer.written_bytes, layer.writing_cycles
        self._columns = layer.spot.split.count
        self._read_turn_cycles = rates.turn_cycles(self._columns, reads=True)
        self._write_turn_cycles = rates.turn_cycles(self._columns, reads=False)
        self._exchange_cycles, self._spill_cycles = layer.exchange_cycles, layer.spill_cycles
        moving = self._exchange_cycles + rates.map_cycles(
            sum(load.ddr_column_bytes for load in loads) + writes * whole.output_bytes,
            sum(load.ddr_unit_bytes for load in loads) + self._written_bytes,
        )
        fetching = rates.weights(1, whole.weight_bytes, self._weight_bytes).cycles
        self._ranked = self._rank(self._share.likely_tilings(rates, moving, fetching))
        self._has_all = False
        self._costs: dict[tuple[Grid, bool, bool, bool], ChainCost] = {}

    def choose(self, room_bytes: float, buffer_bytes: float) -> ChainCost | None:
        """The quickest tiling that fits, with no buffer over `buffer_bytes` if that can be helped."""
        if found := self._best(room_bytes, buffer_bytes, ping_pong=True):
            return found
        self._consider_all()
        tile_bytes = self._device.memory_tile_bytes
        return (
            self._best(room_bytes, buffer_bytes, ping_pong=True)
            or self._best(room_bytes, tile_bytes, ping_pong=True)
            or self._best(room_bytes, tile_bytes, ping_pong=False)
        )

    def untiled(self, room_bytes: float, buffer_bytes: float) -> ChainCost | None:
        (tiling,) = self._share.orders(Grid(), 1)
        fits = tiling.double_bytes <= room_bytes and tiling.largest_buffer_bytes <= buffer_bytes
        return self._cost(tiling, self._untiled_cycles, ping_pong=True) if fits else None

    def smallest(self) -> ChainCost | None:
        """The tiling that needs the least L2, if even that fits."""
        self._consider_all()
        least_bytes = min(tiling.single_bytes for _, tiling in self._ranked)
        fits = least_bytes <= self._device.l2_column_bytes
        return self.choose(least_bytes, self._device.memory_tile_bytes) if fits else None

    def _consider_all(self) -> None:
        if not self._has_all:
            self._ranked, self._has_all = self._rank(self._share.all_tilings()), True

    def _rank(self, tilings: Iterable[Tiling]) -> list[tuple[float, Tiling]]:
        return sorted(((self._rough_cycles(tiling), tiling) for tiling in tilings), key=lambda each: each[0])

    def _rough_cycles(self, tiling: Tiling) -> float:
        device, cell = self._device, tiling.cell
        up_bytes = self._calls(tiling) * (sum(cell.input_bytes) + cell.weight_bytes)
        compute = max(self._untiled_cycles, up_bytes / device.streams.up_bytes_per_cycle)
        compute += (tiling.tiles.count - 1) * (call_cycles(device) + _TILE_RAMP_CYCLES)
        return self._alone_cycles(self._cost(tiling, compute, ping_pong=True))

    def _alone_cycles(self, cost: ChainCost) -> float:
        alone_cycles = cost.alone_cycles(self._exchange_cycles, self._rates.overhead_cycles)
        return alone_cycles + cost.weights.blocks * self._rates.block_cycles

    def _best(self, room_bytes: float, buffer_bytes: float, *, ping_pong: bool) -> ChainCost | None:
        best, best_cycles, trials = None, math.inf, 0
        for rough_cycles, tiling in self._ranked:
            working_bytes = tiling.double_bytes if ping_pong else tiling.single_bytes
            if working_bytes > room_bytes or tiling.largest_buffer_bytes > buffer_bytes:
                continue
            if tiling.cell.weight_bytes > self._device.memory_tile_bytes:
                continue
            if rough_cycles >= best_cycles or trials == _EXACT_TRIALS:
                break
            trials += 1
            key = (tiling.tiles, tiling.channels_outer, tiling.stationary, ping_pong)
            if key not in self._costs:
                compute = self._calls(tiling) * kernel_cycles(self._share.layer, tiling.cell.box, self._device)
                self._costs[key] = self._cost(tiling, compute, ping_pong=ping_pong)
            if (cycles := self._alone_cycles(self._costs[key])) < best_cycles:
                best, best_cycles = self._costs[key], cycles
        return best

    def _calls(self, tiling: Tiling) -> float:
        """In units of the largest tile: uneven cuts make some smaller, though not quicker in proportion."""
        return (tiling.tiles.count + self._share.cell.box.volume / tiling.cell.box.volume) / 2

    def _weights(self, tiling: Tiling) -> Weights:
        """Blocks that take turns within each area are fetched again for the next, unless they are stationary."""
        tiles, whole_bytes = tiling.tiles, self._share.cell.weight_bytes
        if tiling.cell.weight_bytes == whole_bytes:
            return self._rates.weights(bool(whole_bytes), whole_bytes, self._weight_bytes)
        passes = 1 if tiling.channels_outer or tiling.stationary else tiles.count // tiles.channels
        return self._rates.weights(passes * tiles.channels, passes * whole_bytes, passes * self._weight_bytes)

    def _run_slowdown(self, tiling: Tiling, position: int) -> float:
        """A block of an input's channels has a short run in DDR for each pixel."""
        if tiling.tiles.channels == 1:
            return 1.0
        layer = self._share.layer
        part, whole = (footprints(layer, cell.box)[position] for cell in (tiling.cell, self._share.cell))
        if not (part and whole) or part.extent[-1] == whole.extent[-1]:
            return 1.0
        return run_slowdown(part, whole, layer.inputs[position].type.element_bytes, self._device.ddr)

    def _cost(self, tiling: Tiling, compute_cycles: float, *, ping_pong: bool) -> ChainCost:
        rates, overheads, calls = self._rates, self._device.overheads, tiling.tiles.count
        compute_cycles += self._spill_cycles
        exchange = column_bytes = read_bytes = lead_share = ddr_lead = pieces = turns = 0.0
        inputs = zip(
            self._share.loads, tiling.fetches, tiling.cell.input_bytes, self._share.cell.input_bytes, strict=True
        )
        for position, (load, fetches, part_bytes, whole_bytes) in enumerate(inputs):
            part = part_bytes / whole_bytes if whole_bytes else 1.0
            exchange += fetches * (piece := load.piece_cycles + (load.exchange_cycles - load.piece_cycles) * part)
            column_bytes += load.ddr_column_bytes * fetches * part
            if load.ddr_unit_bytes:
                read_bytes += load.ddr_unit_bytes * fetches * part * self._run_slowdown(tiling, position)
            ddr_lead += rates.map_cycles(load.ddr_column_bytes, load.ddr_unit_bytes) * part
            if load.exchange_cycles:
                lead_share = max(lead_share, 1.0 if load.is_halo(whole_bytes) else piece / load.exchange_cycles)
            pieces += fetches * load.transfers
            turns += (fetches - 1) * self._read_turn_cycles * bool(load.ddr_column_bytes)
        weights, writing = self._weights(tiling), self._writing_cycles
        writing = max(writing, calls * self._write_turn_cycles) if writing else 0.0
        reading = exchange + max(rates.map_cycles(column_bytes, read_bytes), turns)
        tasks = CALL_TASKS * calls + TRANSFER_TASKS * (pieces + weights.blocks + calls * bool(writing))
        compute_cycles = max(compute_cycles, rates.control_cycles(self._columns, tasks) - rates.overhead_cycles)
        traffic = rates.traffic_cycles(0, read_bytes, self._written_bytes)
        overhead = self._rates.overhead_cycles
        if ping_pong:
            lead, later = self._exchange_cycles * lead_share + ddr_lead, (calls - 1) / calls
            streamed_bytes = weights.ddr_cycles * rates.ddr if weights.blocks > 1 and traffic else 0
            sharing = rates.traffic_cycles(streamed_bytes, read_bytes, self._written_bytes)
            moving = max(reading - lead, writing * later, (sharing - ddr_lead) * later)
            cycles = overhead + max(compute_cycles, moving + compute_cycles / calls - min(overhead, lead))
            cycles += writing / calls + overheads.ddr_write_cycles * bool(writing)
        else:
            cycles = overhead + compute_cycles + reading + writing + weights.ddr_cycles
        return ChainCost(
            cuts=tiling.tiles,
            channels_outer=tiling.channels_outer,
            working_bytes=tiling.double_bytes if ping_pong else tiling.single_bytes,
            cycles=cycles,
            lead_share=lead_share,
            ddr_lead_cycles=ddr_lead + overheads.ddr_read_cycles * bool(ddr_lead),
            weights=weights,
            block_cycles=compute_cycles
            * (1 - (weights.blocks - 1) / calls if tiling.stationary else 1 / max(weights.blocks, 1)),
            map_traffic_cycles=traffic + sum(load.relay_cycles for load in self._share.loads),
            lane_cycles=max(exchange + traffic, reading, writing),
            stationary=tiling.stationary,
        )
