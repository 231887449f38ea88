"""Runs a layer's stages, one after another, on one box."""

from collections.abc import Callable, Sequence
from typing import Any, Final

import numpy as np

from mapper.machine.arithmetic import Array
from mapper.machine.kernels import conv, matmul, movement, pointwise, pool, reductions
from mapper.machine.kernels.call import KernelCall, Operand
from snapshot_format import operators as ops
from snapshot_format.boxes import Box
from snapshot_format.constants import TABLE_ENTRY, block_size_bytes, channel_record, table_entries
from snapshot_format.errors import SnapshotError
from snapshot_format.layer import PREVIOUS, LayerSpec, TensorSpec

_KERNELS: Final[dict[type, Callable[[KernelCall, Any], Array]]] = {
    ops.Conv: conv.conv,
    ops.MatMul: matmul.matmul,
    ops.Pool: pool.pool,
    ops.Elementwise: pointwise.elementwise,
    ops.Lookup: pointwise.lookup,
    ops.Reduce: reductions.reduce,
    ops.Softmax: reductions.softmax,
    ops.Normalize: reductions.normalize,
    ops.Resize: movement.resize,
    ops.Move: movement.move,
    ops.Concat: movement.concat,
}


def compute(layer: LayerSpec, box: Box, inputs: Sequence[Operand], constants: Array) -> Array:
    """The codes of the layer's output in `box`, which holds no padding. `constants` is the block's bytes."""
    rows, width, channels = layer.shape
    if box.h1 > rows or box.w1 > width or box.c1 > channels:
        raise SnapshotError(f"{box} lies outside the layer's output")
    if constants.size != (size_bytes := block_size_bytes(layer, box.c1 - box.c0)):
        raise SnapshotError(f"it needs {size_bytes} bytes of constants but has {constants.size}")
    operands = dict(enumerate(inputs))
    for index, stage in enumerate(layer.stages):
        if isinstance(stage.operator, ops.Conv):
            entry, count = channel_record(layer), box.c1 - box.c0
        else:
            entry, count = TABLE_ENTRY, table_entries(layer, index)
        own, constants = constants[: count * entry.itemsize].view(entry), constants[count * entry.itemsize :]
        call = KernelCall(stage, layer.shape, box, [operands[operand] for operand in stage.operands], own)
        codes = _KERNELS[type(stage.operator)](call, stage.operator)
        if codes.shape != box.extent:
            codes = np.broadcast_to(codes, box.extent)
        operands[PREVIOUS] = Operand(TensorSpec(layer.shape, stage.result), [(box, codes)])
    return codes
