"""The block of constants that a kernel reads: its stages' weights and tables, in order."""

import functools
from typing import Any, Final

import numpy as np

from snapshot_format import operators as ops
from snapshot_format.layer import LayerSpec
from snapshot_format.numbers import CHANNELS, WORD_BYTES, ceil_div, round_up

TABLE_FRACTION_BITS: Final = 8
"""A table entry is the result over its scale, without the zero point, with this many more bits."""
TABLE_STEP_BITS: Final = 7
"""A table over int16 holds every 128th value from -32768 to 32768, and is interpolated."""
TABLE_ENTRY: Final = np.dtype("<i4")


def weights_per_channel(layer: LayerSpec) -> int:
    operator = layer.operator
    if not isinstance(operator, ops.Conv):
        return 0
    inputs = layer.inputs[layer.stages[0].operands[0]].shape[CHANNELS] // operator.groups
    return operator.window.size[0] * operator.window.size[1] * inputs


def channel_record(layer: LayerSpec) -> np.dtype[Any]:
    """One output channel of a Conv. The weights are flat, then zeros up to a whole word.

    In integers the result over its scale is
    (sum((x - x's zero point) * (weight - weight_zero_point)) + bias) * multiplier / 2**shift.
    Float weights are BF16 bit patterns, and so are the scales of blocks. Their codes are packed lowest bits first.
    """
    if isinstance(layer.operator, ops.Conv) and layer.operator.blocks:
        return _block_record(weights_per_channel(layer), layer.operator.blocks)
    return _channel_record(weights_per_channel(layer), layer.stages[0].arithmetic == "integer")


@functools.cache
def _channel_record(count: int, integer: bool) -> np.dtype[Any]:
    if integer:
        rescale = [("bias", "<i4"), ("multiplier", "<i4"), ("shift", "<i2"), ("weight_zero_point", "<i2")]
        return np.dtype([("weights", "i1", (round_up(count, WORD_BYTES),)), *rescale])
    return np.dtype([("weights", "<u2", (round_up(count, WORD_BYTES // 2),)), ("bias", "<f4")])


@functools.cache
def _block_record(count: int, blocks: ops.WeightBlocks) -> np.dtype[Any]:
    def field(name: str, kind: str, length: int) -> tuple[str, str, tuple[int]]:
        return name, kind, (round_up(length, WORD_BYTES // np.dtype(kind).itemsize),)

    number = ceil_div(count, blocks.size)
    fields = [field("codes", "u1", ceil_div(count * blocks.bits, 8)), field("scales", "<u2", number)]
    if blocks.zero_points:
        fields.append(field("zero_points", "u1" if blocks.zero_points == "uint8" else "<u2", number))
    return np.dtype([*fields, ("bias", "<f4")])


def table_entries(layer: LayerSpec, stage_index: int) -> int:
    """Entries in a stage's table, from its operand type's least value up; 0 if it has none."""
    stage = layer.stages[stage_index]
    if not isinstance(stage.operator, ops.Lookup) or not stage.operator.steps or stage.arithmetic == "float":
        return 0
    wide = layer.operand_type(stage_index, 0).dtype == "int16"
    return (1 << (16 - TABLE_STEP_BITS)) + 1 if wide else 256


def block_size_bytes(layer: LayerSpec, channels: int) -> int:
    """The block for `channels` real output channels: their records, then each table."""
    record_bytes, table_bytes = _block_terms(layer)
    return channels * record_bytes + table_bytes


@functools.lru_cache(maxsize=1 << 12)
def _block_terms(layer: LayerSpec) -> tuple[int, int]:
    record_bytes = channel_record(layer).itemsize if isinstance(layer.operator, ops.Conv) else 0
    entries = sum(table_entries(layer, index) for index in range(len(layer.stages)))
    return record_bytes, entries * TABLE_ENTRY.itemsize
