"""The descriptor that walks an access, and the one that throws words away."""

import functools
import math
from typing import NamedTuple

from mapper.target.dma import Levels
from snapshot_format.control import MAX_REPEATS, Walk
from snapshot_format.numbers import WORD_BYTES, ceil_div
from snapshot_format.program import Access, Buffer
from snapshot_format.target import Device, Dma

_SINK_SHARE = 1 / 8
"""Of a memory tile. A DMA with too few dimensions would need more, and then gets no sink."""


class Pattern(NamedTuple):
    """A Walk without its place."""

    length_words: int
    dimensions: tuple[tuple[int, int], ...]
    iterations: int = 1
    iteration_step_words: int = 1


def offset_words(buffer: Buffer, access: Access) -> int:
    (_, rows, width, size_bytes), (sample, row, across, byte) = buffer.dims, access.start
    return (buffer.offset_bytes + ((sample * rows + row) * width + across) * size_bytes + byte) // WORD_BYTES


@functools.lru_cache(maxsize=1 << 16)
def iterated_pattern(levels: Levels, dma: Dma) -> Pattern | None:
    """With the iteration counter for the outermost loop, if need be. Only a transfer's descriptor can use it."""
    if (whole := levels_pattern(levels, dma)) or len(levels) == 1:
        return whole
    count, step = levels[-1]
    if count <= min(dma.max_iterations, MAX_REPEATS) and step <= dma.max_step_words:
        inner = levels_pattern(levels[:-1], dma)
        return inner and Pattern(inner.length_words, inner.dimensions, count, step)
    return None


@functools.lru_cache(maxsize=1 << 16)
def levels_pattern(levels: Levels, dma: Dma) -> Pattern | None:
    """None if one descriptor cannot walk them."""
    *inner, (_, top_step) = [level for level in levels if level[0] > 1] or [(1, 1)]
    dimensions: list[tuple[int, int]] = []
    for count, step in inner:
        if count <= dma.max_wrap:
            dimensions.append((count, step))
            continue
        wraps = range(dma.max_wrap, ceil_div(count, dma.max_wrap) - 1, -1)  # The longest runs are the cheapest.
        if (wrap := next((wrap for wrap in wraps if count % wrap == 0), None)) is None:
            return None
        dimensions += [(wrap, step), (count // wrap, wrap * step)]
    dimensions.append((0, top_step))
    length_words = math.prod(count for count, _ in levels)
    fits = len(dimensions) <= dma.dimensions and all(step <= dma.max_step_words for _, step in dimensions)
    return Pattern(length_words, tuple(dimensions)) if fits and length_words <= dma.max_length_words else None


def sink_bytes(device: Device) -> int:
    """The top of each memory tile that no buffer may use."""
    return _sink(device)[1] * WORD_BYTES


def sink_walk(device: Device, length_words: int) -> Walk | None:
    """Every dimension steps by one word, so that any length lands on the same few."""
    wrap, span_words = _sink(device)
    if not span_words or length_words > device.memory_dma.max_length_words:
        return None
    dimensions = ((wrap, 1),) * (device.memory_dma.dimensions - 1) + ((0, 1),)
    return Walk(0, device.memory_tile_bytes // WORD_BYTES - span_words, length_words, dimensions)


@functools.lru_cache(maxsize=64)
def _sink(device: Device) -> tuple[int, int]:
    """The wrap, and the words that the longest walk spans."""
    dma, tile_words = device.memory_dma, device.memory_tile_bytes // WORD_BYTES
    wrap = min(math.ceil(tile_words ** (1 / dma.dimensions)), dma.max_wrap)
    span_words = (dma.dimensions - 1) * (wrap - 1) + ceil_div(tile_words, wrap ** (dma.dimensions - 1))
    return wrap, span_words if span_words <= _SINK_SHARE * tile_words else 0
