"""Cutting copies and operands into patterns that the DMAs can walk."""

import itertools

from mapper.codegen.control.walks import iterated_pattern, levels_pattern
from mapper.codegen.draft import Array, Draft, DraftTransfer
from mapper.placement.cost.rates import MIN_PIECE_BYTES
from mapper.placement.cuts import cut_span
from mapper.target.dma import access_levels
from snapshot_format.boxes import Box
from snapshot_format.numbers import WORD_BYTES, ceil_div
from snapshot_format.program import Access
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
) -> dict[int, Box]:
    """Adds the transfers that copy `box` over up to `streams` channels; returns the box of each, by its index."""
    parts = min(streams, box.volume * source.element_bytes // MIN_PIECE_BYTES)
    sliced = source if source.slice_channels else target
    pieces = cut_outermost(box, parts) if parts > 1 else [box]
    added = {}
    while pieces:
        piece = pieces.pop(0)
        if len(aligned := _at_slices(piece, sliced)) > 1:
            pieces[:0] = aligned
            continue
        slices = ceil_div(piece.c1 - piece.c0, sliced.slice_channels) if sliced.slice_channels else 1
        ends = source.access(piece), target.access(piece)
        if _is_walkable(device, source, ends[0], slices) and _is_walkable(device, target, ends[1], slices):
            added[draft.add(DraftTransfer(layer, after, *ends, slices))] = piece
        else:
            pieces[:0] = cut_outermost(piece, 2)
    return added


def chain_parts(device: Device, box: Box, array: Array) -> list[Box]:
    """`box` in pieces that each take one descriptor of a kernel's chain."""
    samples, rows, width, channels = box.extent
    levels = access_levels(array.dims, (samples, rows, width, channels * array.element_bytes))
    if levels_pattern(levels, device.memory_dma):
        return [box]
    return [piece for half in cut_outermost(box, 2) for piece in chain_parts(device, half, array)]


def _is_walkable(device: Device, array: Array, access: Access, slices: int) -> bool:
    dma, slices = (device.memory_dma, slices) if array.columns else (device.interface_dma, 1)
    return iterated_pattern(access_levels(array.dims, access.tile, slices), dma) is not None


def _at_slices(box: Box, array: Array) -> list[Box]:
    """The whole slices of `box`, and what it has of the slices before and after those."""
    if not (channels := array.slice_channels):
        return [box]
    inner = (box.c0 + (array.box.c0 - box.c0) % channels, box.c1 - (box.c1 - array.box.c0) % channels)
    edges = sorted({box.c0, *(edge for edge in inner if box.c0 < edge < box.c1), box.c1})
    return [box._replace(c0=front, c1=back) for front, back in itertools.pairwise(edges)]


def cut_outermost(box: Box, parts: int) -> list[Box]:
    """Along the first of samples, rows and width that can be cut, or else between words."""
    axis = next((axis for axis, size in enumerate(box.extent[:-1]) if size > 1), _CHANNEL_AXIS)
    first, step = box.origin[axis], WORD_BYTES if axis == _CHANNEL_AXIS else 1
    spans = cut_span(first, first + box.extent[axis], parts, step)
    return [Box._make((*box[: 2 * axis], *span, *box[2 * axis + 2 :])) for span in spans if span[0] < span[1]]
