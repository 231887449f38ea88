"""Chooses the channel at each end of a transfer.

A transfer keeps its channels to its end, so weights that come early would hold up the feature
maps that are needed now. Weights therefore keep to as few channels as feed them at full speed.
"""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from mapper.codegen.addresses import Place
from mapper.codegen.draft import AllocationGroup, Array, Draft
from mapper.placement.cost.rates import MIN_WEIGHT_STREAMS, weight_ddr_channels
from mapper.placement.plan import Units
from mapper.target.dma import saturating_channels
from snapshot_format.target import Target

_DETOUR_COLUMNS = 16
"""A channel this far away is as good as a near one that is one transfer busier."""
_SMALL_BYTES = 64 << 10
_MIN_MAP_CHANNELS = 2
_FEW_COLUMNS = 2
_OWN_OVERSUBSCRIPTION = 1.3


class Channels:
    def __init__(self, target: Target, units: Units, draft: Draft, places: Mapping[AllocationGroup, Place]) -> None:
        self._l2_channels = target.device.memory_dma.channels
        self._ddr_columns = [column - target.first_column for column, _ in target.ddr_channels]
        count = len(self._ddr_columns)
        spread: list[int] = np.linspace(0, count - 1, weight_ddr_channels(target)).round().astype(int).tolist()
        # Each unit keeps to channels of its own, if those can carry all that the memories deliver.
        own = count // units.count
        is_enough = own * units.count >= saturating_channels(target, _OWN_OVERSUBSCRIPTION)
        for_maps = list(range(own if is_enough else count))
        # A spill comes in bursts, which a unit's own channels would take too slowly.
        self._choices = {"weights": spread, "ifm": for_maps, "ofm": for_maps, "spill": list(range(count))}
        self._setup_bytes = target.device.overheads.ddr_read_cycles * target.device.streams.bytes_per_cycle
        self._loads_bytes = {kind: [0] * count for kind in ("weights", "read", "write")}
        self._is_replicated = units.count > 1
        self._weight_turns: Counter[tuple[int, int]] = Counter()
        self._map_turns: Counter[tuple[int, int, bool]] = Counter()
        self._streams: dict[AllocationGroup, int] = {}
        # The channels that weights may be holding, by step, memory tile and column.
        self._held = np.zeros((len(draft.step_layers), target.device.memory_rows, units.columns), np.int8)
        for group in draft.l2_groups:
            if group.streams:
                place = places[group]
                has_time = place.first_step < group.early and group.size_bytes < _SMALL_BYTES
                self._streams[group] = min(group.streams, MIN_WEIGHT_STREAMS) if has_time else group.streams
                held = self._held[place.first_step : group.first, place.memory_tile, group.columns]
                np.maximum(held, self._streams[group], out=held)

    def begin_step(self) -> None:
        self._map_turns.clear()

    def at_l2(self, array: Array, memory_tile: int, *, inbound: bool) -> int:
        """Weights take turns on the low channels, and feature maps on the high ones."""
        column, group = array.columns[0], array.group
        assert group is not None
        if group.streams:
            self._weight_turns[column, memory_tile] += 1
            return self._weight_turns[column, memory_tile] % self._streams[group]
        free = self._l2_channels
        if inbound:
            held = self._held[group.first, memory_tile]
            if len(array.columns) > _FEW_COLUMNS:
                # A broadcast needs its channel on every column at once, which a stream of weights never allows.
                taken, wanted = int(held[list(array.columns)].max()), _MIN_MAP_CHANNELS
            else:
                taken = int(held[column])
                wanted = max(_MIN_MAP_CHANNELS, group.size_bytes * _MIN_MAP_CHANNELS // (_SMALL_BYTES // 2))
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
        detour = 0.0 if self._is_replicated else size_bytes / _DETOUR_COLUMNS
        choices = self._choices[ddr.role]
        channel = min(choices, key=lambda at: loads[at] + detour * max(left - columns[at], columns[at] - right, 0))
        loads[channel] += size_bytes
        return channel
