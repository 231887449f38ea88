"""Chooses the channel at each end of a transfer."""

from collections import Counter

from mapper.codegen.draft import Array
from mapper.cost.layer import weight_streams
from snapshot_format.numbers import ceil_div
from snapshot_format.target import Target

_DETOUR_COLUMNS = 16
"""A channel this far away is as good as a near one that is one transfer busier."""


class Channels:
    def __init__(self, target: Target, units: int) -> None:
        self._l2_channels = target.device.memory_dma.channels
        self._ddr_columns = [column - target.first_column for column, _ in target.ddr_channels]
        self._weight_streams = weight_streams(target.device, len(self._ddr_columns))
        self._own_channels = ceil_div(len(self._ddr_columns), units)
        self._setup_bytes = target.device.overheads.ddr_read_cycles * target.device.streams.bytes_per_cycle
        self._turns: Counter[tuple[int, int, bool, bool]] = Counter()
        self._loads_bytes = {kind: [0] * len(self._ddr_columns) for kind in ("weights", "read", "write")}
        if units == 1:
            self._loads_bytes["read"] = self._loads_bytes["weights"]
        self._is_replicated = units > 1

    def at_l2(self, array: Array, memory_tile: int, *, inbound: bool) -> int:
        """Weights take turns on the low channels, and feature maps on the high ones first."""
        is_weights = array.role == "weights"
        key = (array.columns[0], memory_tile, inbound, is_weights)
        turn = self._turns[key]
        self._turns[key] += 1
        if is_weights:
            return turn % self._weight_streams
        return self._l2_channels - 1 - turn % self._l2_channels

    def begin_step(self) -> None:
        for key in [key for key in self._turns if not key[3]]:
            del self._turns[key]

    def at_ddr(self, ddr: Array, l2: Array, size_bytes: int, *, reading: bool) -> int:
        """The least loaded channel, with a bias to near ones, which hold fewer sideways streams."""
        kind = "weights" if ddr.role == "weights" else "read" if reading else "write"
        loads = self._loads_bytes[kind]
        size_bytes += self._setup_bytes
        if self._is_replicated:
            channel = min(range(len(loads) if kind == "weights" else self._own_channels), key=loads.__getitem__)
        else:
            left, right, toll = l2.columns[0], l2.columns[-1], size_bytes / _DETOUR_COLUMNS
            costs = [
                load + toll * (left - column if column < left else column - right if column > right else 0)
                for load, column in zip(loads, self._ddr_columns, strict=True)
            ]
            channel = costs.index(min(costs))
        loads[channel] += size_bytes
        return channel
