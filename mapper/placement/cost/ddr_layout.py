"""Whether a tensor lies in DDR scratch pixel by pixel or in slices of channels, and what its short runs then cost."""

import functools
import math
from collections.abc import Sequence

from mapper.target.dma import ddr_run_bytes
from snapshot_format.boxes import Box
from snapshot_format.target import Ddr


def slice_channels(whole: Box, element_bytes: int, boxes: Sequence[Box], ddr: Ddr) -> int:
    """For the `boxes` that are written and read; 0 for no slices.

    A box of a few channels has a short run for each pixel, and slices join those runs.
    """
    common = math.gcd(whole.c1, *(edge for box in boxes for edge in (box.c0, box.c1)))
    if common == whole.c1:
        return 0

    def charged_bytes(channels: int) -> float:
        return sum(box.volume * run_slowdown(box, whole, element_bytes, ddr, channels) for box in boxes)

    return min((0, common), key=charged_bytes)


def run_slowdown(box: Box, whole: Box, element_bytes: int, ddr: Ddr, slice_channels: int = 0) -> float:
    """The time that DDR takes over a box, against that of as many bytes in a row."""
    extent, whole_extent = box.extent[1:], whole.extent[1:]
    if slice_channels:
        extent, whole_extent = (*extent[:-1], slice_channels), (*whole_extent[:-1], slice_channels)
    run_bytes = element_bytes
    for size, whole_size in zip(extent[::-1], whole_extent[::-1], strict=True):
        run_bytes *= size
        if size < whole_size:
            break
    return 1.0 if run_bytes == box.volume * element_bytes else _slowdown(run_bytes, ddr)


@functools.lru_cache(maxsize=1 << 12)
def _slowdown(run_bytes: int, ddr: Ddr) -> float:
    if run_bytes >= ddr.short_run_bytes:
        return 1.0
    return ddr_run_bytes(ddr, run_bytes, 0, math.gcd(run_bytes, ddr.access_bytes)) / run_bytes
