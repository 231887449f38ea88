"""A kernel's cycles, L2 traffic and L1 use under a tiling."""

import functools
import math
from typing import NamedTuple

from mapper.target.kernel_work import TABLE_COPIES, Work, kernel_work, window_span
from mapper.target.loop_nest import ACCUMULATOR_BYTES, BF16_BYTES, loop_cycles
from snapshot_format.boxes import Box
from snapshot_format.layer import LayerSpec
from snapshot_format.numbers import BF16, CHANNEL_GROUP, ROWS, WIDTH, ceil_div
from snapshot_format.operators import Window
from snapshot_format.program import L1Tiling
from snapshot_format.target import Device

_PING_PONG = 2
_MOST_GATES = 4


class KernelCost(NamedTuple):
    """Loading, computing and storing overlap tile by tile, so the slowest of them sets the pace."""

    vector_cycles: float
    """The busiest core's computing."""
    core_cycles: float
    """That, or the time that the core's own DMA channels need if they are slower."""
    ramp_cycles: float
    """Loading the first tile and storing the last, which nothing hides."""
    up_bytes: float
    down_bytes: float
    weight_bytes: float
    """Of `up_bytes`: the constants, and the second operand of a MatMul."""
    constant_bytes: float
    input_passes: int
    weight_passes: int
    """How often the first operand, and the weights or second operand, are read from L2."""


def l1_bytes(layer: LayerSpec, output: Box, tiling: L1Tiling, device: Device) -> int:
    """What each core's L1 must hold."""
    work = kernel_work(layer, output, device.core)
    return tile_bytes(work, tiling.pixels, tiling.channels, tiling.depth) + device.core.stack_bytes


def tile_bytes(work: Work, pixels: int, channels: int, depth: int) -> int:
    if work.kind == "recurrent":
        return _recurrent_tile_bytes(work, pixels, channels, depth)
    share = min(depth / work.terms, 1.0)
    inputs = tile_positions(work.window, work.width, pixels) * work.pixel_bytes
    inputs *= share if work.kind == "matrix" else share * channels
    outputs = pixels * channels
    streamed = inputs + channels * work.weight_bytes * share + outputs * (work.output_bytes + work.side_bytes)
    sums = outputs * ACCUMULATOR_BYTES if share < 1 else 0
    unpacked = channels * min(depth, work.terms) * BF16.element_bytes if work.unpack_cycles else 0
    prepared = math.ceil(pixels * work.pixel_bytes) if work.prologue_cycles else 0
    return math.ceil(_PING_PONG * streamed) + unpacked + prepared + sums + TABLE_COPIES * work.table_bytes


@functools.lru_cache(maxsize=1 << 16)
def tile_positions(window: Window, width: int, pixels: int) -> float:
    """Input positions that a tile of `pixels` outputs reads, halo included, when cut near square."""
    taps = window.size[ROWS] * window.size[WIDTH]
    if taps == 1:
        return pixels
    across = min(width, math.isqrt(pixels))
    spanned = window_span(window, WIDTH, across) * (
        window_span(window, ROWS, 1) + (pixels / across - 1) * window.stride[ROWS]
    )
    return min(spanned, pixels * taps)


def kernel_cost(work: Work, tiling: L1Tiling, device: Device) -> KernelCost:
    if work.kind == "recurrent":
        return _recurrent_cost(work, tiling, device)
    core, streams = device.core, device.streams
    pixel_cores = tiling.pixel_cores
    blocks = ceil_div(work.channels, CHANNEL_GROUP)
    # Cores that a narrow group leaves over take other groups.
    channel_cores = min(tiling.channel_cores, blocks)
    group_turns = ceil_div(work.groups, tiling.channel_cores // channel_cores)
    pixels = ceil_div(work.pixels, pixel_cores)
    channels = ceil_div(blocks, channel_cores) * CHANNEL_GROUP
    pixel_tiles = ceil_div(pixels, tiling.pixels)
    channel_tiles = ceil_div(channels, tiling.channels)
    depth_tiles = ceil_div(work.terms, tiling.depth)

    tile_pixels = ceil_div(pixels, pixel_tiles)
    input_bytes = work.pixels * tile_positions(work.window, work.width, tile_pixels) / tile_pixels * work.pixel_bytes
    weight_bytes = work.channels * work.weight_bytes
    outputs = pixels * channels
    if work.kind == "matrix":
        # With the whole depth in L1, one operand stays put while the other streams past.
        rereads_input = input_bytes * (channel_tiles - 1) < weight_bytes * (pixel_tiles - 1)
        input_passes = channel_tiles if depth_tiles > 1 or rereads_input else 1
        weight_passes = pixel_tiles if depth_tiles > 1 or not rereads_input else 1
        input_bytes, weight_bytes = input_bytes * input_passes, weight_bytes * weight_passes
        core_input_bytes = input_bytes / min(pixel_cores, work.pixels) + weight_bytes / channel_cores
    else:
        input_bytes *= work.channels
        input_passes, weight_passes = 1, pixel_tiles if depth_tiles > 1 else 1
        weight_bytes *= weight_passes
        core_input_bytes = (input_bytes / min(pixel_cores, work.pixels) + weight_bytes) / channel_cores
    output_tiles = group_turns * pixel_tiles * channel_tiles
    tiles = output_tiles * depth_tiles
    vector = group_turns * loop_cycles(work, pixels, channels, tiling, core) + tiles * core.tile_cycles
    vector += group_turns * channels * work.terms * weight_passes * work.unpack_cycles
    if work.prologue_cycles:  # Cores that share a pixel each prepare it.
        vector += group_turns * input_passes * (pixels * work.prologue_cycles + pixel_tiles * core.tile_cycles)
    vector += work.border_bytes / (core.store_bytes * pixel_cores)
    vector *= slowdown(device)

    core_rate = core.dma_channels * streams.bytes_per_cycle
    core_input = group_turns * (core_input_bytes + outputs * work.side_bytes) / core_rate
    core_output = group_turns * outputs * work.output_bytes / core_rate
    all_outputs = work.groups * work.pixels * work.channels
    up_bytes = work.groups * (input_bytes + weight_bytes) + all_outputs * work.side_bytes + work.table_bytes
    down_bytes = all_outputs * work.output_bytes
    load = max(core_input, up_bytes / streams.up_bytes_per_cycle)
    store = max(core_output, down_bytes / streams.down_bytes_per_cycle)
    one_tile = (load / tiles, vector / tiles, store / output_tiles)
    slowest = max(range(3), key=(load, vector, store).__getitem__)
    ramp = sum(one_tile) - one_tile[slowest]
    if work.prologue_cycles:  # It starts only when the first pixels are there at their whole depth.
        ramp += tile_pixels * work.pixel_bytes / core_rate
    weight_bytes = work.groups * weight_bytes + work.table_bytes
    constant_bytes = weight_bytes if work.has_weights else work.table_bytes
    busiest = max(vector, core_input, core_output)
    return KernelCost(
        vector, busiest, ramp, up_bytes, down_bytes, weight_bytes, constant_bytes, input_passes, weight_passes
    )


def _recurrent_tile_bytes(work: Work, pixels: int, channels: int, depth: int) -> int:
    """Weights at their whole depth stay put, and need no second buffer. The state is held whole, and in 32 bits."""
    weight_bytes = channels * work.weight_bytes * (1 if depth >= work.terms else _PING_PONG * depth / work.terms)
    streamed = channels * (work.pixel_bytes / work.channels + work.output_bytes + work.side_bytes)
    held = _PING_PONG * work.channels * ACCUMULATOR_BYTES + channels * _MOST_GATES * ACCUMULATOR_BYTES
    return math.ceil(weight_bytes + pixels * (_PING_PONG * streamed + held)) + TABLE_COPIES * work.table_bytes


def _recurrent_cost(work: Work, tiling: L1Tiling, device: Device) -> KernelCost:
    """The cores share the units. No step overlaps the next, since that needs the state which all of them make."""
    core, streams = device.core, device.streams
    core_rate, blocks = core.dma_channels * streams.bytes_per_cycle, ceil_div(work.channels, CHANNEL_GROUP)
    cores = min(tiling.channel_cores, blocks)
    channels = ceil_div(blocks, cores) * CHANNEL_GROUP
    pixel_tiles = ceil_div(work.pixels, tiling.pixels)
    weight_tiles = ceil_div(channels, tiling.channels) * ceil_div(work.terms, tiling.depth)
    weight_passes = 1 if weight_tiles == 1 else work.groups * pixel_tiles

    step = loop_cycles(work, work.pixels, channels, tiling, core)
    step += pixel_tiles * (weight_tiles + work.exchanges - 1) * core.tile_cycles
    vector = work.groups * step * slowdown(device)
    # On one stream, the hidden state goes from each core to all the others.
    exchanged_bytes = work.exchanges * work.pixels * work.channels * BF16_BYTES if cores > 1 else 0
    running = vector + work.groups * exchanged_bytes / streams.bytes_per_cycle

    weight_bytes = work.channels * work.weight_bytes
    one_load = max(weight_bytes / (cores * core_rate), weight_bytes / streams.up_bytes_per_cycle)
    outputs = work.groups * work.pixels * work.channels
    input_bytes = work.groups * work.pixels * work.pixel_bytes + outputs * work.side_bytes
    weight_bytes = weight_passes * weight_bytes + work.table_bytes
    # Weights that stay put must all be there for the first step; the others stream beside the steps.
    streamed_bytes = input_bytes + (weight_bytes if weight_passes > 1 else 0)
    return KernelCost(
        vector_cycles=vector,
        core_cycles=max(running, streamed_bytes / (cores * core_rate)),
        ramp_cycles=one_load / weight_tiles,
        up_bytes=input_bytes + weight_bytes,
        down_bytes=outputs * work.output_bytes,
        weight_bytes=weight_bytes,
        constant_bytes=work.table_bytes,
        input_passes=1,
        weight_passes=weight_passes,
    )


def slowdown(device: Device) -> float:
    """From the cycles of a loop nest to those of a kernel."""
    return (1 + device.core.stall_share) / device.profile.kernel_efficiency


def peak_macs_per_cycle(device: Device, *, integer: bool = True) -> int:
    """Of one column."""
    return device.compute_rows * math.prod(device.core.matrix(integer))
