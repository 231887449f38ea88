"""The bytes of a quantized layer's weights and tables, and of constant tensors."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mapper.ir.graph import BlockWeights, FloatWeights, Graph, Layer, Tensor, Weights
from mapper.quantize.rounding import Reals
from mapper.target.arithmetic import encode
from snapshot_format import constants as block_format
from snapshot_format import operators as ops
from snapshot_format.expression import Step, evaluate
from snapshot_format.layer import LayerSpec
from snapshot_format.numbers import BF16, CHANNELS, INTEGER_RANGES, NumberType, padded_channels

MULTIPLIER_BITS = 31
LARGEST_SHIFT = 62
LARGEST_TABLE_ENTRY = 1 << 30


@dataclass(frozen=True, eq=False)
class LayerConstants:
    records: NDArray[Any] | None
    """One for each real output channel of a Conv."""
    tables: bytes

    def block(self, first_channel: int, last_channel: int) -> bytes:
        """The block for a half-open range of real output channels."""
        if self.records is None:
            return self.tables
        return self.records[first_channel:last_channel].tobytes() + self.tables


def layer_constants(graph: Graph, layer: Layer) -> LayerConstants:
    spec = graph.spec(layer)
    weights = layer.stages[0].weights
    tables = [
        _table(stage.operator.steps, spec.operand_type(index, 0), stage.result)
        for index, stage in enumerate(spec.stages)
        if isinstance(stage.operator, ops.Lookup) and block_format.table_entries(spec, index)
    ]
    return LayerConstants(None if weights is None else _records(spec, weights), b"".join(tables))


def tensor_bytes(tensor: Tensor) -> bytes:
    """A constant as (rows, width, padded channels); the padding is zero bytes."""
    assert tensor.data is not None
    if tensor.type.dtype == "bf16":
        held = encode(tensor.data, BF16).view(np.uint16).astype("<u2")
    else:
        held = tensor.data.astype(np.dtype(tensor.type.dtype).newbyteorder("<"))
    channels = tensor.shape[CHANNELS]
    return np.pad(held.reshape(tensor.shape), ((0, 0), (0, 0), (0, padded_channels(channels) - channels))).tobytes()


def fixed_point(ratios: Reals) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The multipliers and shifts for which multiplier / 2**shift is nearest each ratio."""
    shifts = np.clip(MULTIPLIER_BITS - np.frexp(ratios)[1], 0, LARGEST_SHIFT)
    multipliers = np.minimum(np.rint(np.ldexp(ratios, shifts)), (1 << MULTIPLIER_BITS) - 1)
    return multipliers.astype(np.int64), shifts.astype(np.int64)


def table_points(operand: NumberType) -> Reals:
    """The real values at which a table over this type is sampled."""
    least, most = INTEGER_RANGES[operand.dtype]
    step = 1 << block_format.TABLE_STEP_BITS
    codes = np.arange(least, most + 2, step) if operand.dtype == "int16" else np.arange(least, most + 1)
    return (codes - operand.zero_point) * np.float64(operand.scale)


def _table(steps: tuple[Step, ...], operand: NumberType, result: NumberType) -> bytes:
    with np.errstate(over="ignore"):
        entries = evaluate(steps, table_points(operand)) * ((1 << block_format.TABLE_FRACTION_BITS) / result.scale)
    entries = np.clip(np.nan_to_num(entries), -LARGEST_TABLE_ENTRY, LARGEST_TABLE_ENTRY)
    return np.rint(entries).astype(block_format.TABLE_ENTRY).tobytes()


def _records(spec: LayerSpec, weights: Weights) -> NDArray[Any]:
    records = np.zeros(len(weights.values), block_format.channel_record(spec))
    flat = weights.values.reshape(len(records), -1)
    records["bias"] = weights.bias
    if isinstance(weights, BlockWeights):
        assert isinstance(spec.operator, ops.Conv) and spec.operator.blocks
        _pack_blocks(records, weights, spec.operator.blocks)
        return records
    if isinstance(weights, FloatWeights):
        records["weights"][:, : flat.shape[1]] = encode(flat, BF16).view(np.uint16)
        return records
    records["weights"][:, : flat.shape[1]] = flat
    records["weight_zero_point"] = weights.zero_points
    ratios = weights.scales * (spec.operand_type(0, 0).scale / spec.stages[0].result.scale)
    records["multiplier"], records["shift"] = fixed_point(ratios)
    return records


def _pack_blocks(records: NDArray[Any], weights: BlockWeights, blocks: ops.WeightBlocks) -> None:
    codes, in_byte, count = weights.values.reshape(len(records), -1), 8 // blocks.bits, weights.scales.shape[1]
    for place in range(in_byte):
        shifted = codes[:, place::in_byte] << (place * blocks.bits)
        records["codes"][:, : shifted.shape[1]] |= shifted
    records["scales"][:, :count] = encode(weights.scales, BF16).view(np.uint16)
    if blocks.zero_points == "uint8":
        records["zero_points"][:, :count] = weights.zero_points
    elif blocks.zero_points == "bf16":
        records["zero_points"][:, :count] = encode(weights.zero_points, BF16).view(np.uint16)
