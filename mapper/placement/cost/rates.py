"""The streams that transfers get, and the rates, in bytes a cycle, at which one unit moves data."""

import functools
from collections.abc import Iterable
from typing import NamedTuple

from mapper.placement.cost.chain_cost import InputLoad, Weights
from mapper.placement.plan import Units
from mapper.target.dma import ddr_bytes_per_cycle, memory_bytes_per_cycle, saturating_channels
from snapshot_format.numbers import ceil_div
from snapshot_format.target import Device, Target

MIN_WEIGHT_STREAMS = 1
_OVERSUBSCRIPTION = 1.8
"""Transfers fall unevenly on the memories, so it takes spare channels to keep them all busy."""
MAP_STREAMS = 4
"""Streams over which one column fetches or stores a feature map."""
MAX_IN_PLACE_SHARERS = 2
"""When more columns read the same box, it is broadcast whole, even to those that hold some of it."""
MAX_OPERAND_PARTS = 9
"""A box and its eight neighbours. An operand in more pieces is gathered into one buffer."""
MIN_PIECE_BYTES = 4096
"""Below this, a second channel saves less than its set-up costs."""
_CHANNEL_DUTY = 0.9
"""The share of a busy DDR channel's time that is not set-up, at our transfers' sizes."""


def weight_ddr_channels(target: Target) -> int:
    """The read channels that carry weights."""
    return saturating_channels(target, _OVERSUBSCRIPTION)


def most_weight_streams(device: Device) -> int:
    """Into one column. One stream and one channel are left, or its kernel would stand still."""
    return 4


@functools.lru_cache(maxsize=1 << 10)
def weight_streams(target: Target, blocks: int) -> int:
    """Streams for each of `blocks` different blocks that are fetched at once."""
    channels = weight_ddr_channels(target)
    return min(max(ceil_div(channels, blocks), MIN_WEIGHT_STREAMS), channels, most_weight_streams(target.device))


class Rates(NamedTuple):
    device: Device
    units: int
    stream: float
    weight_streams: int
    channels: float
    """All the IP's DDR channels, in one direction."""
    memories: float
    """All its DDR memories, reads and writes together."""
    memory: float

    @property
    def ddr(self) -> float:
        return min(self.channels, self.memories)

    def port_slowdown(self, samples_at_once: int) -> float:
        """An input or output lies in one memory, so with few samples at a time it moves slower than DDR could go."""
        return max(self.ddr / (self.units * samples_at_once * self.memory), 1.0)

    def weights_cycles(self, column_bytes: float) -> float:
        """Through one column's streams."""
        return column_bytes / (self.weight_streams * self.stream * _CHANNEL_DUTY)

    def weights(self, blocks: int, column_bytes: int, all_bytes: float) -> Weights:
        ddr_cycles = all_bytes / self.ddr
        return Weights(blocks, column_bytes, ddr_cycles, max(ddr_cycles, self.weights_cycles(column_bytes)))

    def map_cycles(self, column_bytes: float, unit_bytes: float) -> float:
        """A feature map to or from DDR, when every unit moves its own."""
        if not unit_bytes:
            return 0.0
        return max(column_bytes / (MAP_STREAMS * self.stream * _CHANNEL_DUTY), unit_bytes * self.units / self.ddr)

    def reading_cycles(self, loads: Iterable[InputLoad]) -> float:
        return sum(self.map_cycles(each.ddr_column_bytes, each.ddr_unit_bytes) for each in loads)

    def traffic_cycles(self, weight_bytes: float, read_bytes: float, written_bytes: float) -> float:
        reads = weight_bytes + read_bytes * self.units
        writes = written_bytes * self.units
        return max(max(reads, writes) / self.channels, (reads + writes) / self.memories)


def rates_of(target: Target, units: Units) -> Rates:
    device = target.device
    channels, memories = ddr_bytes_per_cycle(target)
    stream, memory = device.streams.bytes_per_cycle, memory_bytes_per_cycle(device)
    return Rates(device, units.count, stream, weight_streams(target, 1), channels * _CHANNEL_DUTY, memories, memory)
