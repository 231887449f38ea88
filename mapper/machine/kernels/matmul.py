"""Products of two tensors, head by head."""

import numpy as np

from mapper.machine.kernels.call import KernelCall, Span, require_room, spans_of
from mapper.machine.kernels.conv import bf16_values
from mapper.machine.kernels.rounding import centred, finish_real, finish_scaled, magnitude
from mapper.target.arithmetic import Array
from snapshot_format.numbers import CHANNELS, ROWS, WIDTH, ceil_div
from snapshot_format.operators import MatMul


def matmul(call: KernelCall, operator: MatMul) -> Array:
    rows, heads, columns = spans_of(call.box)
    skipped = 0
    if operator.packed[2]:
        per_head = call.shape[CHANNELS] // operator.heads
        heads = (call.box.c0 // per_head, ceil_div(call.box.c1, per_head))
        skipped = call.box.c0 % per_head
        if heads[1] - heads[0] == 1:
            columns, skipped = (skipped, skipped + call.box.c1 - call.box.c0), 0
        else:
            columns = (0, per_head)
    first, second = (operand.tensor for operand in call.operands)
    depth = first.shape[CHANNELS] // (operator.heads if operator.packed[0] else 1)
    left = _matrices(call, operator, 0, rows, heads, (0, depth))
    if operator.transpose_second:
        right = _matrices(call, operator, 1, columns, heads, (0, depth)).swapaxes(2, 3)
    else:
        right = _matrices(call, operator, 1, (0, second.shape[ROWS]), heads, columns)
    sums = (left @ right).swapaxes(1, 2)
    if operator.packed[2]:
        shape = (*sums.shape[:2], heads[1] - heads[0], sums.shape[3])
        require_room(shape[0] * shape[1] * shape[2] * shape[3])
        sums = np.broadcast_to(sums, shape).reshape(*shape[:2], 1, -1)
        sums = sums[..., skipped : skipped + call.box.c1 - call.box.c0]
    if not call.integer:
        # Adding zero drops the sign of a zero sum, which BLAS leaves to the shapes.
        return finish_real(sums * operator.factor + 0.0, call.stage)
    unit = first.type.scale * second.type.scale * operator.factor
    bound = depth * magnitude(first.type) * magnitude(second.type)
    return finish_scaled(sums.astype(np.int64), unit, bound, call.stage)


def _matrices(call: KernelCall, operator: MatMul, position: int, rows: Span, heads: Span, columns: Span) -> Array:
    """An operand as float64 (samples, heads, rows, columns), with one head if that serves them all."""
    operand = call.operands[position]
    tensor = operand.tensor
    wanted = np.arange(*heads) // (operator.heads // operator.matrices(position))
    heads = (int(wanted[0]), int(wanted[-1]) + 1)
    if operator.packed[position]:
        per_head = tensor.shape[CHANNELS] // operator.matrices(position)
        channels = np.arange(*heads)[:, None] * per_head + np.arange(*columns)
        span = (int(channels[0, 0]), int(channels[-1, -1]) + 1)
        codes = operand.read(call.box, rows, (0, 1), span)[:, :, 0].take(channels - span[0], axis=-1)
    else:
        codes = operand.read(call.box, rows, (0, 1) if tensor.shape[WIDTH] == 1 else heads, columns)
    values = centred(codes, tensor.type) if call.integer else bf16_values(codes, tensor.type)
    if 1 < values.shape[2] < len(wanted):
        values = values.take(wanted - heads[0], axis=2)
    return np.ascontiguousarray(values.swapaxes(1, 2), np.float64)
