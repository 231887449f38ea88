"""The rates, in bytes a cycle, at which one unit moves data."""

from typing import NamedTuple

from mapper.placement.cost.layer import MAP_STREAMS, weight_streams
from mapper.placement.cost.price import Weights
from mapper.placement.plan import Units
from mapper.target.dma import channel_bytes_per_cycle, memory_bytes_per_cycle
from snapshot_format.target import Device, Target

_CHANNEL_DUTY = 0.9
"""The share of a busy DDR channel's time that is not set-up, at our transfers' sizes."""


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

    def traffic_cycles(self, weight_bytes: float, read_bytes: float, written_bytes: float) -> float:
        reads = weight_bytes + read_bytes * self.units
        writes = written_bytes * self.units
        return max(max(reads, writes) / self.channels, (reads + writes) / self.memories)


def rates_of(target: Target, units: Units) -> Rates:
    device = target.device
    stream = device.streams.bytes_per_cycle
    channels = len(target.ddr_channels) * channel_bytes_per_cycle(device) * _CHANNEL_DUTY
    memory = memory_bytes_per_cycle(device)
    memories = target.ddr_memories * memory
    return Rates(device, units.count, stream, weight_streams(target, 1), channels, memories, memory)
