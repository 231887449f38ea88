"""Chooses the channel at each end of a transfer.

A transfer keeps its channels to its end, so weights that come early would hold up the feature
maps that are needed now. Weights therefore keep to as few channels as feed them at full speed.
"""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from mapper.codegen.addresses import Place
from mapper.codegen.draft import Array, Draft, Slab
from mapper.placement.cost.layer import MIN_WEIGHT_STREAMS, drawing_channels, weight_ddr_channels
from mapper.placement.plan import Units
from snapshot_format.target import Target

_DETOUR_COLUMNS = 16
"""A channel this far away is as good as a near one that is one transfer busier."""
_SMALL_BYTES = 64 << 10
_MIN_MAP_CHANNELS = 2
_FEW_COLUMNS = 2
_OWN_OVERSUBSCRIPTION = 1.3


class Channels:
    def __init__(self, target: Target, units: Units, draft: Draft, places: Mapping[Slab, Place]) -> None:
        self._l2_channels = target.device.memory_dma.channels
        self._ddr_columns = [column - target.first_column for column, _ in target.ddr_channels]
        count = len(self._ddr_columns)
        spread: list[int] = np.linspace(0, count - 1, weight_ddr_channels(target)).round().astype(int).tolist()
        # Each unit keeps to channels of its own, if those can draw all that the memories give.
        own = count // units.count
        is_enough = own * units.count >= drawing_channels(target, _OWN_OVERSUBSCRIPTION)
        for_maps = list(range(own if is_enough else count))
        self._choices = {"weights": spread, "read": for_maps, "write": for_maps}
        self._setup_bytes = target.device.overheads.ddr_read_cycles * target.device.streams.bytes_per_cycle
        self._loads_bytes = {kind: [0] * count for kind in self._choices}
        self._is_replicated = units.count > 1
        self._weight_turns: Counter[tuple[int, int]] = Counter()
        self._map_turns: Counter[tuple[int, int, bool]] = Counter()
        self._streams: dict[Slab, int] = {}
        # The channels that weights may be holding, by step, memory tile and column.
        self._held = np.zeros((len(draft.step_layers), target.device.memory_rows, units.columns), np.int8)
        for slab in draft.l2_slabs:
            if slab.streams:
                place = places[slab]
                has_time = place.first_step < slab.early and slab.size_bytes < _SMALL_BYTES
                self._streams[slab] = min(slab.streams, MIN_WEIGHT_STREAMS) if has_time else slab.streams
                held = self._held[place.first_step : slab.first, place.memory_tile, slab.columns]
                np.maximum(held, self._streams[slab], out=held)

    def begin_step(self) -> None:
        self._map_turns.clear()

    def at_l2(self, array: Array, memory_tile: int, *, inbound: bool) -> int:
        """Weights take turns on the low channels, and feature maps on the high ones."""
        column, slab = array.columns[0], array.slab
        assert slab is not None
        if slab.streams:
            self._weight_turns[column, memory_tile] += 1
            return self._weight_turns[column, memory_tile] % self._streams[slab]
        free = self._l2_channels
        if inbound:
            held = self._held[slab.first, memory_tile]
            if len(array.columns) > _FEW_COLUMNS:
                # A broadcast needs its channel on every column at once, which a stream of weights never allows.
                taken, wanted = int(held[list(array.columns)].max()), _MIN_MAP_CHANNELS
            else:
                taken = int(held[column])
                wanted = max(_MIN_MAP_CHANNELS, slab.size_bytes * _MIN_MAP_CHANNELS // (_SMALL_BYTES // 2))
            free = min(max(free - taken, wanted), free)
        turn = self._map_turns[column, memory_tile, inbound]
        self._map_turns[column, memory_tile, inbound] += 1
        return self._l2_channels - 1 - turn % free

    def at_ddr(self, ddr: Array, l2: Array, size_bytes: int, *, reading: bool) -> int:
        """The least loaded channel, with a bias to near ones, which hold fewer sideways streams."""
        kind = "weights" if ddr.role == "weights" else "read" if reading else "write"
        loads, columns = self._loads_bytes[kind], self._ddr_columns
        size_bytes += self._setup_bytes
        left, right = l2.columns[0], l2.columns[-1]
        toll = 0.0 if self._is_replicated else size_bytes / _DETOUR_COLUMNS
        # A spill comes in bursts, which a unit's own channels would take too slowly.
        choices = range(len(columns)) if ddr.role == "spill" else self._choices[kind]
        channel = min(choices, key=lambda at: loads[at] + toll * max(left - columns[at], columns[at] - right, 0))
        loads[channel] += size_bytes
        return channel
