"""Cutting a layer's output into boxes."""

import functools
import itertools

from mapper.placement.plan import Grid
from snapshot_format.boxes import Box
from snapshot_format.layer import LayerSpec
from snapshot_format.numbers import CHANNEL_GROUP, Shape, ceil_div, padded_channels
from snapshot_format.operators import Recurrent


def whole_box(shape: Shape, samples: int) -> Box:
    rows, width, channels = shape
    return Box(0, samples, 0, rows, 0, width, 0, padded_channels(channels))


def whole_output(layer: LayerSpec, samples: int) -> Box:
    return whole_box(layer.shape, samples)


def even_parts(size: int, limit: int) -> int:
    """The fewest parts that are as small as `limit` parts would be."""
    return ceil_div(size, ceil_div(size, max(limit, 1)))


def finest_grid(box: Box) -> Grid:
    samples, rows, width, channels = box.extent
    return Grid(samples, rows, width, ceil_div(channels, CHANNEL_GROUP))


def useful_grid(layer: LayerSpec, box: Box) -> Grid:
    """The finest that shares out work. Any part of a recurrent layer's steps or units takes computing them all."""
    finest = finest_grid(box)
    return Grid(samples=finest.samples, width=finest.width) if isinstance(layer.operator, Recurrent) else finest


def cut_span(first: int, last: int, parts: int, step: int = 1) -> list[tuple[int, int]]:
    """Near-equal parts in whole steps, some of them empty if there are too few steps."""
    steps = ceil_div(last - first, step)
    edges = [min(first + ceil_div(steps * part, parts) * step, last) for part in range(parts + 1)]
    return list(itertools.pairwise(edges))


@functools.lru_cache(maxsize=1 << 14)
def cut(box: Box, grid: Grid) -> tuple[Box | None, ...]:
    """The grid's cells, channels fastest; None for an empty one."""
    cells = itertools.product(
        cut_span(box.n0, box.n1, grid.samples),
        cut_span(box.h0, box.h1, grid.rows),
        cut_span(box.w0, box.w1, grid.width),
        cut_span(box.c0, box.c1, grid.channels, CHANNEL_GROUP),
    )
    return tuple(
        Box(*n, *h, *w, *c) if n[0] < n[1] and h[0] < h[1] and w[0] < w[1] and c[0] < c[1] else None
        for n, h, w, c in cells
    )


@functools.lru_cache(maxsize=1 << 16)
def largest_cell(box: Box, grid: Grid) -> Box:
    """A box as large as the largest cell, near the middle, where it has a halo on every side."""
    samples, rows, width, channels = box.extent
    cell_rows, cell_width = ceil_div(rows, grid.rows), ceil_div(width, grid.width)
    cell_channels = min(ceil_div(channels, grid.channels * CHANNEL_GROUP) * CHANNEL_GROUP, channels)
    top, left = box.h0 + (grid.rows - 1) // 2 * rows // grid.rows, box.w0 + (grid.width - 1) // 2 * width // grid.width
    return Box(
        box.n0, box.n0 + ceil_div(samples, grid.samples), top, top + cell_rows, left, left + cell_width,
        box.c0, box.c0 + cell_channels,
    )  # fmt: skip
