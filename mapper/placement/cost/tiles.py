"""The time of a layer that is alone in its chain, under the best tiling that fits."""

import math
from collections.abc import Iterable

from mapper.placement.cost.layer import kernel_cycles
from mapper.placement.cost.price import Intake, Price, Weights
from mapper.placement.cost.rates import Rates
from mapper.placement.cost.shares import layer_weight_bytes, share_of
from mapper.placement.cost.tilings import Share, Tiling
from mapper.placement.plan import Grid
from snapshot_format.layer import LayerSpec

_EXACT_TRIALS = 3
"""Tilings are ranked roughly, and only this many have their kernels tiled in L1."""
_TILE_RAMP_CYCLES = 150


class LayerPricer:
    """`stays` keeps the output in L2; `writes` is what goes to DDR, counted in spills of it."""

    def __init__(
        self,
        layer: LayerSpec,
        samples: int,
        split: Grid,
        intakes: tuple[Intake, ...],
        stays: bool,
        writes: float,
        rates: Rates,
    ) -> None:
        self._rates, self._device = rates, rates.device
        self._share = Share(layer, share_of(layer, samples, split), intakes, stays)
        whole = self._share.cell
        self._untiled_cycles = kernel_cycles(layer, whole.box, rates.device)
        self._weight_bytes = layer_weight_bytes(layer, split)
        self._written_bytes = writes * samples * math.prod(layer.shape) * layer.result.element_bytes
        self._writing_cycles = rates.map_cycles(writes * whole.output_bytes, self._written_bytes)
        self._exchange_cycles = sum(intake.exchange_cycles for intake in intakes)
        moving = self._exchange_cycles + rates.map_cycles(
            sum(intake.ddr_column_bytes for intake in intakes) + writes * whole.output_bytes,
            sum(intake.ddr_unit_bytes for intake in intakes) + self._written_bytes,
        )
        fetching = rates.weights(1, whole.weight_bytes, self._weight_bytes).cycles
        self._ranked = self._rank(self._share.likely_tilings(rates.device, moving, fetching))
        self._has_all = False
        self._prices: dict[tuple[Grid, bool, bool], Price] = {}

    def price(self, room_bytes: float, buffer_bytes: float) -> Price | None:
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

    def smallest(self) -> Price | None:
        """The tiling that needs the least L2, if even that fits."""
        self._consider_all()
        least_bytes = min(tiling.single_bytes for _, tiling in self._ranked)
        fits = least_bytes <= self._device.memory_rows * self._device.memory_tile_bytes
        return self.price(least_bytes, self._device.memory_tile_bytes) if fits else None

    def _consider_all(self) -> None:
        if not self._has_all:
            self._ranked, self._has_all = self._rank(self._share.all_tilings()), True

    def _rank(self, tilings: Iterable[Tiling]) -> list[tuple[float, Tiling]]:
        return sorted(((self._rough_cycles(tiling), tiling) for tiling in tilings), key=lambda each: each[0])

    def _rough_cycles(self, tiling: Tiling) -> float:
        device, cell = self._device, tiling.cell
        up_bytes = self._calls(tiling) * (sum(cell.input_bytes) + cell.weight_bytes)
        compute = max(self._untiled_cycles, up_bytes / (device.streams.up * self._rates.stream))
        compute += (tiling.tiles.count - 1) * (device.overheads.kernel_call_cycles + _TILE_RAMP_CYCLES)
        return self._alone_cycles(self._price(tiling, compute, ping_pong=True))

    def _alone_cycles(self, price: Price) -> float:
        return price.alone_cycles(self._exchange_cycles, self._device.fit.layer_overhead_cycles)

    def _best(self, room_bytes: float, buffer_bytes: float, *, ping_pong: bool) -> Price | None:
        best, best_cycles, trials = None, math.inf, 0
        for rough_cycles, tiling in self._ranked:
            working_bytes = tiling.double_bytes if ping_pong else tiling.single_bytes
            if working_bytes > room_bytes or tiling.largest_buffer_bytes > buffer_bytes:
                continue
            if rough_cycles >= best_cycles or trials == _EXACT_TRIALS:
                break
            trials += 1
            key = (tiling.tiles, tiling.channels_outer, ping_pong)
            if key not in self._prices:
                compute = self._calls(tiling) * kernel_cycles(self._share.layer, tiling.cell.box, self._device)
                self._prices[key] = self._price(tiling, compute, ping_pong=ping_pong)
            if (cycles := self._alone_cycles(self._prices[key])) < best_cycles:
                best, best_cycles = self._prices[key], cycles
        return best

    def _calls(self, tiling: Tiling) -> float:
        """In units of the largest tile: uneven cuts make some smaller, though not quicker in proportion."""
        return (tiling.tiles.count + self._share.cell.box.volume / tiling.cell.box.volume) / 2

    def _weights(self, tiling: Tiling) -> Weights:
        """Blocks that take turns within each area are fetched again for the next."""
        tiles, whole_bytes = tiling.tiles, self._share.cell.weight_bytes
        if tiling.cell.weight_bytes == whole_bytes:
            return self._rates.weights(bool(whole_bytes), whole_bytes, self._weight_bytes)
        passes = 1 if tiling.channels_outer else tiles.count // tiles.channels
        return self._rates.weights(passes * tiles.channels, passes * whole_bytes, passes * self._weight_bytes)

    def _price(self, tiling: Tiling, compute_cycles: float, *, ping_pong: bool) -> Price:
        rates, overheads, calls = self._rates, self._device.overheads, tiling.tiles.count
        exchange = column_bytes = read_bytes = lead_share = ddr_lead = 0.0
        inputs = zip(
            self._share.intakes, tiling.fetches, tiling.cell.input_bytes, self._share.cell.input_bytes, strict=True
        )
        for intake, fetches, part_bytes, whole_bytes in inputs:
            part = part_bytes / whole_bytes if whole_bytes else 1.0
            exchange += intake.exchange_cycles * fetches * part
            column_bytes += intake.ddr_column_bytes * fetches * part
            read_bytes += intake.ddr_unit_bytes * fetches * part
            ddr_lead += rates.map_cycles(intake.ddr_column_bytes, intake.ddr_unit_bytes) * part
            if intake.exchange_cycles:
                lead_share = max(lead_share, 1.0 if intake.is_halo(whole_bytes) else part)
        weights, writing = self._weights(tiling), self._writing_cycles
        reading = exchange + rates.map_cycles(column_bytes, read_bytes)
        traffic = rates.traffic_cycles(0, read_bytes, self._written_bytes)
        overhead = self._device.fit.layer_overhead_cycles
        if ping_pong:
            lead, later = self._exchange_cycles * lead_share + ddr_lead, (calls - 1) / calls
            streamed_bytes = weights.ddr_cycles * rates.ddr if weights.blocks > 1 and traffic else 0
            sharing = rates.traffic_cycles(streamed_bytes, read_bytes, self._written_bytes)
            moving = max(reading - lead, writing * later, (sharing - ddr_lead) * later)
            cycles = overhead + max(compute_cycles, moving + compute_cycles / calls - min(overhead, lead))
            cycles += writing / calls + overheads.ddr_write_cycles * bool(writing)
        else:
            cycles = overhead + compute_cycles + reading + writing + weights.ddr_cycles
        return Price(
            cuts=tiling.tiles,
            channels_outer=tiling.channels_outer,
            working_bytes=tiling.double_bytes if ping_pong else tiling.single_bytes,
            cycles=cycles,
            lead_share=lead_share,
            ddr_lead_cycles=ddr_lead + overheads.ddr_read_cycles * bool(ddr_lead),
            weights=weights,
            block_cycles=compute_cycles / max(weights.blocks, 1),
            map_traffic_cycles=traffic,
        )
