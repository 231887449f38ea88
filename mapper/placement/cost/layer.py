"""Quick times of kernels and whole layers."""

import functools
import math

from mapper.placement.cost.l1_tiling import best_tiling
from mapper.placement.cost.shares import layer_weight_bytes
from mapper.placement.cuts import whole_output
from mapper.target.dma import memory_bytes_per_cycle
from mapper.target.kernel_work import kernel_work
from mapper.target.wiring import MAX_LANES
from snapshot_format.boxes import Box
from snapshot_format.layer import LayerSpec
from snapshot_format.target import Device


@functools.lru_cache(maxsize=1 << 17)
def kernel_cycles(layer: LayerSpec, output: Box, device: Device) -> float:
    """One call on a column that nothing else disturbs; infinite if it cannot fit in L1."""
    best = best_tiling(kernel_work(layer, output, device.core), device)
    return best[1] + call_cycles(device) if best else math.inf


def call_cycles(device: Device) -> float:
    """What each call adds. Its descriptors are written ahead, but about every other one waits for a token."""
    return device.control.token_cycles / 2 + device.overheads.descriptor_cycles


def layer_cycles(layer: LayerSpec, device: Device) -> float:
    """One sample on one of AMD's units, with its feature maps in L2 and its weights from DDR."""
    compute = kernel_cycles(layer, whole_output(layer, 1), device)
    weight_rate = min(MAX_LANES * device.streams.bytes_per_cycle, memory_bytes_per_cycle(device))
    fetch = layer_weight_bytes(layer) / weight_rate
    return max(device.profile.layer_overhead_cycles + compute / device.unit_columns, fetch)
