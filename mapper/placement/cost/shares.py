"""What the columns of a split layer make and read."""

import functools
from typing import NamedTuple

from mapper.ir.graph import Piece
from mapper.placement.cuts import cut, largest_cell, whole_output
from mapper.placement.plan import WHOLE, Grid
from mapper.placement.problem import footprint_kind, read_from, whole_words
from snapshot_format.boxes import Box
from snapshot_format.constants import block_size_bytes, weights_per_channel
from snapshot_format.footprint import footprints
from snapshot_format.layer import LayerSpec
from snapshot_format.numbers import CHANNELS, ceil_div


class Cell(NamedTuple):
    """The bytes that one box of a layer's output involves."""

    box: Box
    output_bytes: int
    input_bytes: tuple[int, ...]
    weight_bytes: int


@functools.lru_cache(maxsize=1 << 17)
def cell_of(layer: LayerSpec, box: Box) -> Cell:
    needs = zip(footprints(layer, box), layer.inputs, strict=True)
    reads = tuple(whole_words(need).volume * each.type.element_bytes if need else 0 for need, each in needs)
    channels = min(box.c1, layer.shape[CHANNELS]) - box.c0
    return Cell(box, box.volume * layer.result.element_bytes, reads, block_size_bytes(layer, channels))


@functools.lru_cache(maxsize=1 << 16)
def share_of(layer: LayerSpec, samples: int, split: Grid) -> Cell:
    """The busiest column's share."""
    return cell_of(layer, largest_cell(whole_output(layer, samples), split))


def layer_weight_bytes(layer: LayerSpec, split: Grid = WHOLE) -> int:
    """What all the columns together fetch, once."""
    tables = block_size_bytes(layer, 0) * (split.channels - 1 if weights_per_channel(layer) else 0)
    return block_size_bytes(layer, layer.shape[CHANNELS]) + tables


class InputFootprint(NamedTuple):
    """What a few representative columns read of one piece of an input."""

    boxes: tuple[tuple[int, Box], ...]
    sharers: int
    """Columns that read the same box."""
    column_bytes: int
    unit_bytes: float
    """All the distinct boxes."""
    element_bytes: int
    reading_columns: float


@functools.lru_cache(maxsize=1 << 16)
def input_footprint(layer: LayerSpec, samples: int, split: Grid, position: int, piece: Piece) -> InputFootprint:
    cells, count = cut(whole_output(layer, samples), split), split.count

    def read(index: int) -> Box | None:
        need = (cell := cells[index]) and footprints(layer, cell)[position]
        return need and read_from(piece, need)

    is_whole = piece.shape == layer.inputs[position].shape and footprint_kind(layer) != "concatenated"
    probes = sorted({0, min(1, count - 1), count // 3, count // 2, count - 1}) if is_whole else range(count)
    boxes = [(index, box) for index in probes if (box := read(index))]
    if not boxes:
        return InputFootprint((), 1, 0, 0.0, 1, 0.0)
    first, first_box = boxes[0]
    sharers, stride = 1, 1
    for parts in (split.channels, split.width, split.rows, split.samples):
        if parts > 1 and first + stride < count and read(first + stride) == first_box:
            sharers *= parts
        stride *= parts
    size = layer.inputs[position].type.element_bytes
    volumes = [box.volume for _, box in boxes]
    reading_columns = count * len(boxes) / len(probes)
    unit_bytes = sum(volumes) / len(volumes) * size * max(reading_columns / sharers, 1)
    return InputFootprint(
        tuple(boxes[:: ceil_div(len(boxes), 5)]), sharers, max(volumes) * size, unit_bytes, size, reading_columns
    )
