"""How a tensor lies in DDR scratch: in bands, which are dealt over the memories and can move side by side."""

from collections.abc import Sequence
from typing import NamedTuple

from mapper.placement.cost.ddr_layout import slice_channels
from mapper.placement.cost.rates import MIN_PIECE_BYTES
from mapper.placement.cuts import cut_span
from snapshot_format.boxes import Box
from snapshot_format.numbers import ceil_div
from snapshot_format.target import Ddr

_TOP, _FRONT = Box._fields.index("h0"), Box._fields.index("c0")


class Bands(NamedTuple):
    boxes: list[Box]
    slice_channels: int


def bands_of(
    whole: Box, element_bytes: int, made: Sequence[Box], read: Sequence[Box], most: int, ddr: Ddr, *, are_all: bool
) -> Bands:
    """From the boxes that are known to be `made` and `read`. If the first `are_all`, bands are cut between them."""
    count = min(most, ceil_div(whole.volume * element_bytes, MIN_PIECE_BYTES))
    tops, fronts = (sorted({0, *(box[axis] for box in made)}) for axis in (_TOP, _FRONT))
    if not are_all:
        tops, fronts = [top for top, bottom in cut_span(0, whole.h1, count) if top < bottom], [0]
    axis, edges = (_FRONT, fronts) if len(tops) < min(len(fronts), count) else (_TOP, tops)
    starts = sorted({edges[len(edges) * band // count] for band in range(count)})
    spans = zip(starts, (*starts[1:], whole[axis + 1]), strict=True)
    boxes = [Box._make((*whole[:axis], *span, *whole[axis + 2 :])) for span in spans]
    if channels := slice_channels(whole, element_bytes, (*made, *read), ddr):
        samples = range(whole.n1)
        return Bands([box._replace(n0=sample, n1=sample + 1) for sample in samples for box in boxes], channels)
    return Bands(boxes, 0)
