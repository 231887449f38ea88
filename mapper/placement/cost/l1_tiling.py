"""Chooses how a column's cores share a kernel, and the tile that each holds in L1."""

import bisect
import functools
from collections.abc import Iterator

from mapper.target.kernel_cycles import KernelCost, kernel_cost, tile_bytes
from mapper.target.kernel_work import Work
from mapper.target.wiring import kernel_streams
from snapshot_format.numbers import CHANNEL_GROUP, ceil_div, round_up
from snapshot_format.program import L1Tiling
from snapshot_format.target import Device

_PIXEL_STEP = 4
_PIXEL_GROUP = 16
"""A tile of so many pixels fills whole groups of accumulators, of any shape."""
_MATRIX_CHANNELS = (128, 64, 32, 16)
_VECTOR_CHANNELS = 64
_MIN_TILES = 8
"""With fewer, loading the first tile and storing the last take too large a share."""
_STREAMED_PIXELS = 64
"""Enough outputs for each weight that streaming the weights does not starve a core."""


@functools.lru_cache(maxsize=1 << 17)
def best_tiling(work: Work, device: Device) -> tuple[L1Tiling, float] | None:
    """The fastest of a few promising tilings, with its cycles; None if not even one output fits in L1."""
    options = [(tiling, _cycles(kernel_cost(work, tiling, device), device)) for tiling in set(_tilings(work, device))]
    return min(options, key=lambda option: (option[1], _order(option[0])), default=None)


def _cycles(cost: KernelCost, device: Device) -> float:
    """With its feature maps and its weights in the tiles that they prefer, and whole streams for each."""
    one_tile, all_tiles, results = kernel_streams(device)
    map_bytes = cost.up_bytes - cost.weight_bytes
    up_bytes = map_bytes / one_tile
    if cost.weight_bytes:
        shares = ((count, min(all_tiles - count, one_tile)) for count in range(1, min(one_tile + 1, all_tiles)))
        up_bytes = min(
            (max(map_bytes / maps, cost.weight_bytes / rest) for maps, rest in shares), default=cost.up_bytes
        )
    streaming = max(up_bytes, cost.down_bytes / results) / device.streams.bytes_per_cycle
    return cost.ramp_cycles + max(cost.core_cycles, streaming)


def _order(tiling: L1Tiling) -> tuple[int, ...]:
    return tiling.pixel_cores, tiling.pixels, tiling.channels, tiling.depth


def _tilings(work: Work, device: Device) -> Iterator[L1Tiling]:
    room_bytes = device.core.l1_bytes - device.core.stack_bytes
    blocks = ceil_div(work.channels, CHANNEL_GROUP)
    if work.kind == "recurrent":
        yield from _recurrent_tilings(work, blocks, device.compute_rows, room_bytes)
        return
    for pixel_cores, channel_cores in _core_grids(work, blocks, device.compute_rows):
        pixels = ceil_div(work.pixels, pixel_cores)
        channels = ceil_div(blocks, channel_cores) * CHANNEL_GROUP
        sizes = _MATRIX_CHANNELS if work.kind == "matrix" else (_VECTOR_CHANNELS,)
        evened = {ceil_div(channels // CHANNEL_GROUP, ceil_div(channels, size)) * CHANNEL_GROUP for size in sizes}
        for tile_channels in sorted(evened, reverse=True)[:3]:
            for tile_pixels, depth in _tiles(work, pixels, channels, tile_channels, room_bytes):
                yield L1Tiling(pixel_cores, channel_cores, tile_pixels, tile_channels, depth)
    if work.terms > 1 and tile_bytes(work, 1, CHANNEL_GROUP, 1) <= room_bytes < tile_bytes(
        work, _PIXEL_STEP, _VECTOR_CHANNELS, 8
    ):
        yield L1Tiling(device.compute_rows, 1, 1, CHANNEL_GROUP, 1)


def _recurrent_tilings(work: Work, blocks: int, cores: int, room_bytes: int) -> Iterator[L1Tiling]:
    """Each core keeps its units' weights if they fit, and else streams them at every step."""
    channels = ceil_div(blocks, cores) * CHANNEL_GROUP
    for pixels in {min(work.pixels, most) for most in (1, _PIXEL_STEP, _PIXEL_GROUP)}:
        depths = (ceil_div(work.terms, 1 << halvings) for halvings in range(work.terms.bit_length()))
        if depth := next((each for each in depths if tile_bytes(work, pixels, channels, each) <= room_bytes), None):
            yield L1Tiling(1, cores, pixels, channels, depth)


def _core_grids(work: Work, blocks: int, cores: int) -> list[tuple[int, int]]:
    """The ways to divide the cores over pixels and channels that leave the least work on the busiest."""
    grids = [(count, cores // count) for count in range(1, cores + 1) if cores % count == 0]

    def load(grid: tuple[int, int]) -> int:
        return ceil_div(work.pixels, grid[0] * _PIXEL_STEP) * ceil_div(blocks * work.groups, grid[1])

    least = min(map(load, grids))
    close = [grid for grid in grids if load(grid) <= 1.5 * least]
    return close if work.kind == "matrix" else [min(reversed(grids), key=load)]


def _tiles(work: Work, pixels: int, channels: int, tile_channels: int, room_bytes: int) -> Iterator[tuple[int, int]]:
    """(pixels, depth): the whole depth with as many pixels as fit, or a streamed depth."""
    wanted_tiles = ceil_div(_MIN_TILES, ceil_div(channels, tile_channels))
    tile_pixels = min(pixels, _whole_steps(ceil_div(pixels, wanted_tiles)))
    while tile_pixels > _PIXEL_STEP and tile_bytes(work, tile_pixels, tile_channels, work.terms) > room_bytes:
        tile_pixels = min(_whole_steps(ceil_div(tile_pixels, 2)), tile_pixels - _PIXEL_STEP)
        tile_pixels = max(tile_pixels, _PIXEL_STEP)
    fits_whole = tile_bytes(work, tile_pixels, tile_channels, work.terms) <= room_bytes
    if fits_whole:
        yield tile_pixels, work.terms
        if work.kind != "matrix" or (tile_pixels >= _STREAMED_PIXELS // 2 and pixels > tile_pixels):
            return
    tile_pixels = min(pixels, _whole_steps(ceil_div(pixels, ceil_div(pixels, _STREAMED_PIXELS))))
    while tile_pixels > 1 and 3 * tile_bytes(work, tile_pixels, tile_channels, 1) > 2 * room_bytes:
        tile_pixels = ceil_div(tile_pixels, 2)
    wanted_tiles = ceil_div(wanted_tiles, ceil_div(pixels, tile_pixels))
    depth = min(max(ceil_div(work.terms, wanted_tiles), _STREAMED_PIXELS), work.terms)
    if tile_bytes(work, tile_pixels, tile_channels, depth) > room_bytes:
        size_of = functools.partial(tile_bytes, work, tile_pixels, tile_channels)
        depth = bisect.bisect_right(range(1, depth), room_bytes, key=size_of)
    if depth:
        yield tile_pixels, ceil_div(work.terms, ceil_div(work.terms, depth))


def _whole_steps(pixels: int) -> int:
    return round_up(pixels, _PIXEL_GROUP if pixels > _PIXEL_GROUP // 2 else _PIXEL_STEP)
