"""Quick times of kernels and whole layers."""

import functools
import math

from mapper.cost.l1_tiling import best_tiling
from mapper.target.dma import memory_bytes_per_cycle
from mapper.target.kernel_cycles import call_cycles
from mapper.target.kernel_work import kernel_work
from snapshot_format.boxes import Box
from snapshot_format.constants import block_size_bytes
from snapshot_format.layer import LayerSpec
from snapshot_format.numbers import padded_channels
from snapshot_format.target import Device

MAP_STREAMS = 4
"""Streams over which one column fetches or stores a feature map."""
MAX_IN_PLACE_SHARERS = 2
"""When more columns read the same box, it is broadcast whole, even to those that hold some of it."""


def weight_streams(device: Device, ddr_channels: int) -> int:
    """Streams that feed one column its weights. One of each kind is left, or its kernel would stand still."""
    return max(min(device.memory_dma.channels - 1, device.streams.up - 1, ddr_channels), 1)


@functools.lru_cache(maxsize=1 << 17)
def kernel_cycles(layer: LayerSpec, output: Box, device: Device) -> float:
    """One call on a column that nothing else disturbs; infinite if it cannot fit in L1."""
    best = best_tiling(kernel_work(layer, output, device.core), device)
    return best[1].cycles(device) + call_cycles(device, len(layer.inputs) + 2) if best else math.inf


def layer_cycles(layer: LayerSpec, device: Device) -> float:
    """One sample on one of AMD's units, with its feature maps in L2 and its weights from DDR."""
    rows, width, channels = layer.shape
    compute = kernel_cycles(layer, Box(0, 1, 0, rows, 0, width, 0, padded_channels(channels)), device)
    streams = weight_streams(device, len(device.ddr.columns) * device.interface_dma.channels)
    weight_rate = min(streams * device.streams.bytes_per_cycle, memory_bytes_per_cycle(device))
    fetch = block_size_bytes(layer, channels) / weight_rate
    return max(device.fit.layer_overhead_cycles + compute / device.unit_columns, fetch)
