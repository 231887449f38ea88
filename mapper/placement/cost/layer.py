"""Quick times of kernels and whole layers."""

import functools
import math

from mapper.placement.cost.l1_tiling import best_tiling
from mapper.target.dma import channel_bytes_per_cycle, memory_bytes_per_cycle
from mapper.target.kernel_cycles import call_cycles
from mapper.target.kernel_work import kernel_work
from snapshot_format.boxes import Box
from snapshot_format.constants import block_size_bytes
from snapshot_format.layer import LayerSpec
from snapshot_format.numbers import ceil_div, padded_channels
from snapshot_format.target import Device, Target

MIN_WEIGHT_STREAMS = 2
_OVERSUBSCRIPTION = 1.8
"""Transfers fall unevenly on the memories, so it takes spare channels to keep them all busy."""
MAP_STREAMS = 4
"""Streams over which one column fetches or stores a feature map."""
MAX_IN_PLACE_SHARERS = 2
"""When more columns read the same box, it is broadcast whole, even to those that hold some of it."""


def drawing_channels(target: Target, oversubscription: float) -> int:
    """The channels that can draw that many times what the memories give, or all that there are."""
    drawing = target.ddr_memories * memory_bytes_per_cycle(target.device) / channel_bytes_per_cycle(target.device)
    return min(len(target.ddr_channels), math.ceil(oversubscription * drawing))


def weight_ddr_channels(target: Target) -> int:
    """The read channels that carry weights."""
    return drawing_channels(target, _OVERSUBSCRIPTION)


def most_weight_streams(device: Device) -> int:
    """Into one column. One stream and one channel are left, or its kernel would stand still."""
    return max(min(device.memory_dma.channels, device.streams.up) - 1, 1)


@functools.lru_cache(maxsize=1 << 10)
def weight_streams(target: Target, blocks: int) -> int:
    """Streams for each of `blocks` different blocks that are fetched at once."""
    channels = weight_ddr_channels(target)
    return min(max(ceil_div(channels, blocks), MIN_WEIGHT_STREAMS), channels, most_weight_streams(target.device))


@functools.lru_cache(maxsize=1 << 17)
def kernel_cycles(layer: LayerSpec, output: Box, device: Device) -> float:
    """One call on a column that nothing else disturbs; infinite if it cannot fit in L1."""
    best = best_tiling(kernel_work(layer, output, device.core), device)
    return best[1].cycles(device) + call_cycles(device, len(layer.inputs) + 2) if best else math.inf


def layer_cycles(layer: LayerSpec, device: Device) -> float:
    """One sample on one of AMD's units, with its feature maps in L2 and its weights from DDR."""
    rows, width, channels = layer.shape
    compute = kernel_cycles(layer, Box(0, 1, 0, rows, 0, width, 0, padded_channels(channels)), device)
    weight_rate = min(most_weight_streams(device) * device.streams.bytes_per_cycle, memory_bytes_per_cycle(device))
    fetch = block_size_bytes(layer, channels) / weight_rate
    return max(device.fit.layer_overhead_cycles + compute / device.unit_columns, fetch)
