"""The streams that transfers get, and the rates, in bytes a cycle, at which one unit moves data.

Broadcasts, short runs and crowded lanes are slower than DDR. Such traffic counts as the bytes that DDR would move in
the same time.
"""

import functools
from collections.abc import Iterable
from typing import NamedTuple

from mapper.placement.cost.chain_cost import InputLoad, Weights
from mapper.placement.cost.shares import layer_weight_bytes
from mapper.placement.plan import Grid, Units
from mapper.target.dma import ddr_bytes_per_cycle, memory_bytes_per_cycle, spill_cycles_per_byte
from mapper.target.wiring import LOWER, is_broadcast, wiring_of
from snapshot_format.constants import weights_per_channel
from snapshot_format.layer import LayerSpec
from snapshot_format.numbers import ceil_div
from snapshot_format.target import Device, Target

MAX_IN_PLACE_SHARERS = 2
"""When more columns read the same box, it is brought whole, even to those that hold some of it."""
MAX_OPERAND_PARTS = 9
"""A box and its eight neighbours. An operand in more pieces is gathered into one buffer."""
MIN_PIECE_BYTES = 4096
"""Below this, a second channel saves less than its set-up costs."""
_COLUMN_ROUTE_WRITES, _LANE_ROUTE_WRITES = 110, 80
"""To set and clear the switches of a column that works, and of those that its lanes cross on their way to DDR."""
CALL_TASKS, TRANSFER_TASKS = 7, 3
"""About what a controller writes in one column for a kernel call, and for both ends of a transfer."""
_FIRST_TASKS = 6
"""Of a column, before its first kernel can start."""
BROADCAST_COLUMNS = 3
"""Weights count as broadcast if they take the lanes for less than so many columns' own would."""
_CHANNEL_DUTY = 0.9
"""The share of a busy DDR channel's time that is not set-up, at our transfers' sizes."""


@functools.lru_cache(maxsize=1 << 10)
def weight_streams(target: Target, blocks: int) -> int:
    """Streams for each of `blocks` different blocks that are fetched at once."""
    return min(ceil_div(len(target.ddr_channels), blocks), len(wiring_of(target).tiles[LOWER].inbound))


class Rates(NamedTuple):
    target: Target
    units: int
    used_columns: int
    stream: float
    inbound: float
    """Into one column, or to all in a broadcast."""
    outbound: float
    """Out of one column."""
    segment_columns: float
    """The columns that one DDR channel of a lane serves."""
    channels: float
    """The DDR channels that serve the used columns, in one direction."""
    memories: float
    """All the IP's DDR memories, reads and writes together."""
    memory: float
    overhead_cycles: int
    """At each change of layer."""
    spill_cycles_per_byte: float
    """What the profile adds to a call, for each byte of its stages' results."""
    hand_over_cycles: float
    """From one packet's end to the next sender's start."""
    served_columns: int
    """The used columns of the busiest controller."""

    @property
    def device(self) -> Device:
        return self.target.device

    @property
    def task_cycles(self) -> float:
        """What a descriptor and a push in each of its columns take a controller."""
        return self.served_columns * self.device.control.task_cycles

    @property
    def round_cycles(self) -> float:
        """Fetching the controllers' code, writing a round's first tasks, and hearing of its last."""
        return self.device.overheads.ddr_read_cycles + _FIRST_TASKS * self.task_cycles + self.hand_over_cycles

    @property
    def block_cycles(self) -> float:
        """What starting a block of weights takes from the lanes and the controllers, which other layers need too."""
        lanes = self.inbound / self.stream
        return self.device.overheads.ddr_read_cycles + self.hand_over_cycles + lanes * self.task_cycles

    @property
    def ddr(self) -> float:
        return min(self.channels, self.memories)

    def routing_cycles(self, working_columns: int) -> float:
        """Setting and clearing the switches, when so many columns of each unit work."""
        served_columns = min(self.served_columns, working_columns * self.units)
        return (served_columns * _COLUMN_ROUTE_WRITES + _LANE_ROUTE_WRITES) * self.device.control.cycles(1)

    def port_slowdown(self, samples_at_once: int) -> float:
        """An input or output lies in one memory, so with few samples at a time it moves slower than DDR could go."""
        return max(self.ddr / (self.units * samples_at_once * self.memory), 1.0)

    def read_slowdown(self, receivers: int, columns: int) -> float:
        """For data that each go to so many `receivers`, among so many neighbouring `columns` that read at once."""
        if is_broadcast(self.target, receivers, self.used_columns):
            return max(self.ddr / self.inbound, 1.0)
        return receivers * max(self.ddr / (self.inbound * max(columns / self.segment_columns, 1.0)), 1.0)

    def fetched_bytes(self, layer: LayerSpec, split: Grid) -> float:
        """A layer's weights, for all the units."""
        blocks = split.channels if weights_per_channel(layer) else 1
        receivers, size_bytes = split.count // blocks * self.units, layer_weight_bytes(layer, split)
        fetched = size_bytes * self.read_slowdown(receivers, split.count * self.units)
        if size_bytes and is_broadcast(self.target, receivers, self.used_columns):
            return fetched + blocks * self.task_cycles * self.ddr
        return fetched

    def weights_cycles(self, column_bytes: float) -> float:
        """Through one column's streams."""
        return column_bytes / self.inbound

    def weights(self, blocks: int, column_bytes: int, all_bytes: float) -> Weights:
        ddr_cycles, column_cycles = all_bytes / self.ddr, self.weights_cycles(column_bytes)
        is_broadcast = ddr_cycles < BROADCAST_COLUMNS * column_cycles
        return Weights(blocks, column_bytes, ddr_cycles, max(ddr_cycles, column_cycles), is_broadcast)

    def map_cycles(self, column_bytes: float, unit_bytes: float) -> float:
        """A feature map from DDR, when every unit moves its own."""
        return max(column_bytes / self.inbound, unit_bytes * self.units / self.ddr) if unit_bytes else 0.0

    def writing_cycles(self, column_bytes: float, unit_bytes: float) -> float:
        """Likewise to DDR, which has fewer lanes."""
        rate = min(self.channels * self.outbound / self.inbound, self.memories)
        return max(column_bytes / self.outbound, unit_bytes * self.units / rate) if unit_bytes else 0.0

    def turn_cycles(self, columns: int, *, reads: bool) -> float:
        """For one transfer between DDR and each of so many columns of every unit. Those on one lane take turns."""
        overheads, lanes = self.device.overheads, (self.inbound if reads else self.outbound) / self.stream
        turns = max(min(columns * self.units, self.segment_columns) * _CHANNEL_DUTY / lanes, 1.0)
        return turns * ((overheads.ddr_read_cycles if reads else overheads.ddr_write_cycles) + self.hand_over_cycles)

    def control_cycles(self, columns: int, tasks: float) -> float:
        """What so many tasks in each of so many columns of every unit take the busiest controller."""
        return tasks * min(columns * self.units, self.served_columns) * self.device.control.task_cycles

    def reading_cycles(self, loads: Iterable[InputLoad]) -> float:
        return sum(self.map_cycles(each.ddr_column_bytes, each.ddr_unit_bytes) for each in loads)

    def traffic_cycles(self, weight_bytes: float, read_bytes: float, written_bytes: float) -> float:
        """Reads and writes share the lanes as well as the memories."""
        return (weight_bytes + (read_bytes + written_bytes) * self.units) / self.ddr


def rates_of(target: Target, units: Units) -> Rates:
    device, wiring, control = target.device, wiring_of(target), target.device.control
    channels, memories = ddr_bytes_per_cycle(target)
    stream, used_columns = device.streams.bytes_per_cycle, units.count * units.columns
    inbound = len(wiring.tiles[LOWER].inbound) * stream * _CHANNEL_DUTY
    segment_columns = max(target.columns * wiring.lanes / len(target.ddr_channels), 1.0)
    return Rates(
        target=target,
        units=units.count,
        used_columns=used_columns,
        stream=stream,
        inbound=inbound,
        outbound=len(wiring.tiles[-1].outbound) * stream * _CHANNEL_DUTY,
        segment_columns=segment_columns,
        channels=min(channels * _CHANNEL_DUTY, inbound * max(used_columns / segment_columns, 1.0)),
        memories=memories,
        memory=memory_bytes_per_cycle(device),
        overhead_cycles=device.profile.layer_overhead_cycles,
        spill_cycles_per_byte=spill_cycles_per_byte(target, used_columns),
        hand_over_cycles=control.reaction_cycles,
        served_columns=target.served_columns(used_columns),
    )
