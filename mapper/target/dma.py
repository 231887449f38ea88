"""How many buffer descriptors an access pattern takes, and what a transfer costs to set up."""

import functools
import math

from snapshot_format.control import Walk
from snapshot_format.numbers import WORD_BYTES, ceil_div
from snapshot_format.target import Ddr, Device, Dma, Target

Levels = tuple[tuple[int, int], ...]
"""The count and the step in words of each loop, innermost first."""
TRANSFER_ENDS = 2
_MB = 1 << 20


@functools.lru_cache(maxsize=1 << 16)
def descriptor_count(dims: tuple[int, ...], tile: tuple[int, ...], dma: Dma) -> int:
    """Descriptors that walk `tile` of a dense array of `dims`; the last dimension is in bytes.

    One descriptor takes the innermost levels that fit its wraps and steps. Its iteration counter
    takes one more level, and each index of the remaining levels needs a descriptor of its own.
    """
    levels = list(access_levels(dims, tile))
    free_dimensions = dma.dimensions
    words = 1
    while levels and free_dimensions and levels[0][1] <= dma.max_step_words:
        count, step = levels.pop(0)
        words *= count
        if count <= dma.max_wrap:
            free_dimensions -= 1
        elif free_dimensions > 2 and _has_two_wraps(count, step, dma):
            free_dimensions -= 2
        else:
            break  # Only a descriptor's top dimension does without a wrap.
    descriptors = ceil_div(words, dma.max_length_words)
    if levels and descriptors == 1 and levels[0][1] <= dma.max_step_words:
        descriptors = ceil_div(levels.pop(0)[0], dma.max_iterations)
    return descriptors * math.prod(count for count, _ in levels)


@functools.lru_cache(maxsize=1 << 16)
def access_levels(dims: tuple[int, ...], tile: tuple[int, ...], slices: int = 1) -> Levels:
    """The loops that walk `tile`, slice after slice, with contiguous ones merged."""
    slice_words = ceil_div(tile[-1], WORD_BYTES * slices)
    levels = [(slice_words, 1)]
    step = ceil_div(dims[-1], WORD_BYTES)
    for size, count in zip(dims[-2::-1], tile[-2::-1], strict=True):
        inner_count, inner_step = levels[-1]
        if count > 1 and inner_count * inner_step == step:
            levels[-1] = (inner_count * count, inner_step)
        elif count > 1:
            levels.append((count, step))
        step *= size
    return (*levels, (slices, slice_words)) if slices > 1 else tuple(levels)


def _has_two_wraps(count: int, step: int, dma: Dma) -> bool:
    least = ceil_div(count, dma.max_wrap)
    most = min(dma.max_wrap, dma.max_step_words // step)
    return any(count % inner == 0 for inner in range(least, most + 1))


def transfer_setup_cycles(device: Device, start_cycles: int, descriptors: int, hops: int) -> int:
    """Cycles for which a transfer holds its channels before data flows."""
    return start_cycles + descriptors * device.overheads.descriptor_cycles + hops * device.streams.hop_cycles


def ddr_charged_bytes(walk: Walk, ddr: Ddr) -> float:
    """What all iterations of a walk cost a DDR memory, in bytes of long runs. A region starts on an access."""
    wrap, step = walk.dimensions[0]
    run_words = 1 if step > 1 else min(wrap or walk.length_words, walk.length_words)
    runs = walk.iterations * walk.length_words / run_words
    steps = [step for _, step in walk.dimensions[run_words > 1 :]]
    steps += [walk.iteration_step_words] * (walk.iterations > 1)
    grain_bytes = math.gcd(ddr.access_bytes, *(step * WORD_BYTES for step in steps))
    return runs * ddr_run_bytes(ddr, run_words * WORD_BYTES, walk.offset_words * WORD_BYTES % grain_bytes, grain_bytes)


def ddr_run_bytes(ddr: Ddr, run_bytes: int, first_byte: int, grain_bytes: int) -> float:
    """The mean cost of a run that starts `first_byte` past any multiple of `grain_bytes` within an access."""
    starts = range(first_byte, ddr.access_bytes, grain_bytes)
    accesses = sum(ceil_div(start + run_bytes, ddr.access_bytes) for start in starts) / len(starts)
    return accesses * ddr.access_bytes / (ddr.short_run_efficiency if run_bytes < ddr.short_run_bytes else 1.0)


def bytes_per_cycle(device: Device, gb_s: float) -> float:
    return gb_s * 1e3 / device.clock_mhz


def _channel_bytes_per_cycle(device: Device) -> float:
    """What one DDR channel carries while its column's others are busy too."""
    link = bytes_per_cycle(device, device.ddr.column_gb_s)
    return min(device.streams.bytes_per_cycle, link / device.interface_dma.channels)


def memory_bytes_per_cycle(device: Device) -> float:
    """What one DDR memory delivers, reads and writes together."""
    return bytes_per_cycle(device, device.ddr.memory_gb_s) * device.ddr.efficiency


def ddr_bytes_per_cycle(target: Target) -> tuple[float, float]:
    """Through all the IP's channels of one direction, and through all its memories."""
    channels = len(target.ddr_channels) * _channel_bytes_per_cycle(target.device)
    return channels, target.ddr_memories * memory_bytes_per_cycle(target.device)


def spill_cycles_per_byte(target: Target, used_columns: int) -> float:
    """What the profile's trips through DDR add to a kernel call, for each byte of its stages' results.

    The used columns share DDR, and those of one controller wait for each other's transfers to be started.
    """
    device, profile = target.device, target.device.profile
    own_rate = device.interface_dma.channels * _channel_bytes_per_cycle(device)
    rate = min(own_rate, min(ddr_bytes_per_cycle(target)) / used_columns)
    starting_cycles = target.served_columns(used_columns) * TRANSFER_ENDS * device.control.task_cycles
    return profile.spill_passes / rate + profile.spill_transfers_per_mb * starting_cycles / _MB
