"""Runs a layer's stages, one after another, on one box."""

from collections.abc import Sequence
from typing import assert_never

import numpy as np

from mapper.machine.kernels import conv, matmul, movement, pointwise, pool, recurrent, reductions
from mapper.machine.kernels.call import KernelCall, KernelOperand
from mapper.target.arithmetic import Array
from snapshot_format import operators as ops
from snapshot_format.boxes import Box
from snapshot_format.constants import TABLE_ENTRY, block_size_bytes, channel_record, table_entries
from snapshot_format.errors import SnapshotError
from snapshot_format.footprint import footprints
from snapshot_format.layer import PREVIOUS, LayerSpec, TensorSpec


def compute(layer: LayerSpec, box: Box, inputs: Sequence[KernelOperand], constants: Array) -> Array:
    """The codes of the layer's output in `box`, which holds no padding. `constants` is the block's bytes."""
    rows, width, channels = layer.shape
    if box.h1 > rows or box.w1 > width or box.c1 > channels:
        raise SnapshotError(f"{box} lies outside the layer's output")
    if constants.size != (size_bytes := block_size_bytes(layer, box.c1 - box.c0)):
        raise SnapshotError(f"it needs {size_bytes} bytes of constants but has {constants.size}")
    operands = dict(enumerate(inputs))
    for prologue in layer.prologues:
        if (read := footprints(layer, box)[prologue.prepared]) is not None:
            own_inputs = [inputs[index] for index in prologue.inputs]
            prepared = compute(layer.prologue_layer(prologue), read, own_inputs, constants[:0])
            operands[prologue.prepared] = KernelOperand(layer.inputs[prologue.prepared], [(read, prepared)])
    for index, stage in enumerate(layer.stages):
        if isinstance(stage.operator, ops.Conv):
            entry, count = channel_record(layer), box.c1 - box.c0
        else:
            entry, count = TABLE_ENTRY, table_entries(layer, index)
        own, constants = constants[: count * entry.itemsize].view(entry), constants[count * entry.itemsize :]
        call = KernelCall(stage, layer.shape, box, [operands[operand] for operand in stage.operands], own)
        codes = _run_kernel(call)
        if codes.shape != box.extent:
            codes = np.broadcast_to(codes, box.extent)
        operands[PREVIOUS] = KernelOperand(TensorSpec(layer.shape, stage.result), [(box, codes)])
    return codes


def _run_kernel(call: KernelCall) -> Array:
    match operator := call.stage.operator:
        case ops.Conv():
            return conv.conv(call, operator)
        case ops.MatMul():
            return matmul.matmul(call, operator)
        case ops.Pool():
            return pool.pool(call, operator)
        case ops.Elementwise():
            return pointwise.elementwise(call, operator)
        case ops.Lookup():
            return pointwise.lookup(call, operator)
        case ops.Reduce():
            return reductions.reduce(call, operator)
        case ops.Softmax():
            return reductions.softmax(call, operator)
        case ops.Normalize():
            return reductions.normalize(call, operator)
        case ops.Recurrent():
            return recurrent.recurrent(call, operator)
        case ops.Resize():
            return movement.resize(call, operator)
        case ops.Move():
            return movement.move(call, operator)
        case ops.Concat():
            return movement.concat(call, operator)
        case _:
            assert_never(operator)
