"""How a tensor lies in DDR scratch: in bands, which are dealt over the memories and can move side by side."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from mapper.placement.cost.rates import MIN_PIECE_BYTES
from mapper.placement.cuts import cut_span
from snapshot_format.boxes import Box
from snapshot_format.numbers import ceil_div
from snapshot_format.target import Ddr

_TOP, _FRONT = Box._fields.index("h0"), Box._fields.index("c0")


class Bands(NamedTuple):
    boxes: list[Box]
    slice_channels: int


def bands_of(whole: Box, element_bytes: int, made: Sequence[Box], most: int, ddr: Ddr, *, are_all: bool) -> Bands:
    """`made` are the boxes that columns hold of it. If they `are_all`, bands are cut between them."""
    count = min(most, ceil_div(whole.volume * element_bytes, MIN_PIECE_BYTES))
    tops, fronts = (sorted({0, *(box[axis] for box in made)}) for axis in (_TOP, _FRONT))
    if not are_all:
        tops, fronts = [top for top, bottom in cut_span(0, whole.h1, count) if top < bottom], [0]
    axis, edges = (_FRONT, fronts) if len(tops) < min(len(fronts), count) else (_TOP, tops)
    starts = sorted({edges[len(edges) * band // count] for band in range(count)})
    spans = zip(starts, (*starts[1:], whole[axis + 1]), strict=True)
    boxes = [Box._make((*whole[:axis], *span, *whole[axis + 2 :])) for span in spans]
    if channels := _slice_channels(whole, element_bytes, made, ddr):
        samples = range(whole.n1)
        return Bands([box._replace(n0=sample, n1=sample + 1) for sample in samples for box in boxes], channels)
    return Bands(boxes, 0)


def _slice_channels(whole: Box, element_bytes: int, made: Sequence[Box], ddr: Ddr) -> int:
    """A column that holds a few channels would write a short run for each pixel. Slices join those runs."""
    _, rows, width, channels = made[0].extent
    if channels == whole.c1 or channels * element_bytes >= ddr.short_run_bytes:
        return 0
    common = math.gcd(whole.c1, *(edge for box in made for edge in (box.c0, box.c1)))
    return common if common * width * (rows if width == whole.w1 else 1) > channels else 0
