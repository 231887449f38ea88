"""Cutting copies and operands into patterns that the DMAs can walk."""

from mapper.codegen.control.walks import access_pattern
from mapper.codegen.draft import Array, Draft, DraftTransfer
from mapper.placement.cost.rates import MIN_PIECE_BYTES
from mapper.placement.cuts import cut_span
from snapshot_format.boxes import Box
from snapshot_format.numbers import WORD_BYTES
from snapshot_format.target import Device

_CHANNEL_AXIS = 3


def copy(
    draft: Draft,
    device: Device,
    layer: int,
    after: tuple[int, ...],
    source: Array,
    target: Array,
    box: Box,
    streams: int,
) -> list[int]:
    """Adds the transfers that copy `box` over up to `streams` channels; returns their indexes."""
    parts = min(streams, box.volume * source.element_bytes // MIN_PIECE_BYTES)
    pieces = cut_outermost(box, parts) if parts > 1 else [box]
    return [
        draft.add(DraftTransfer(layer, after, source.access(legal), target.access(legal)))
        for piece in pieces
        for legal in walkable(device, piece, source, target)
    ]


def walkable(device: Device, box: Box, *arrays: Array, iterate: bool = True) -> list[Box]:
    """`box` in pieces that one descriptor walks in every array. In a kernel's chain, descriptors cannot `iterate`."""
    samples, rows, width, channels = box.extent
    for array in arrays:
        dma = device.memory_dma if array.columns else device.interface_dma
        if access_pattern(array.dims, (samples, rows, width, channels * array.element_bytes), dma, iterate) is None:
            halves = cut_outermost(box, 2)
            return [piece for half in halves for piece in walkable(device, half, *arrays, iterate=iterate)]
    return [box]


def cut_outermost(box: Box, parts: int) -> list[Box]:
    """Along the first of samples, rows and width that can be cut, or else between words."""
    axis = next((axis for axis, size in enumerate(box.extent[:-1]) if size > 1), _CHANNEL_AXIS)
    first, step = box.origin[axis], WORD_BYTES if axis == _CHANNEL_AXIS else 1
    spans = cut_span(first, first + box.extent[axis], parts, step)
    return [Box._make((*box[: 2 * axis], *span, *box[2 * axis + 2 :])) for span in spans if span[0] < span[1]]
