"""Convolution: dense, grouped and depthwise.

Integer sums go through floating-point BLAS, in runs short enough that no sum is ever rounded.
"""

import math
from typing import Final

import numpy as np

from mapper.machine.kernels.call import KernelCall, require_room
from mapper.machine.kernels.rounding import finish_fixed, finish_real, magnitude
from mapper.machine.kernels.unpacking import unpacked_weights
from mapper.machine.kernels.windows import bordered_input, patches
from mapper.target.arithmetic import Array, decode, encode, saturate
from snapshot_format.numbers import BF16, CHANNELS, INTEGER_RANGES, NumberType, ceil_div
from snapshot_format.operators import Conv

_EXACT_IN_FLOAT32: Final = 1 << 24
_SHORTEST_RUN: Final = 128
_PATCH_ELEMENTS: Final = 1 << 20
"""Patches are copied out this many at a time, or a row at least."""


def bf16_values(codes: Array, number_type: NumberType) -> Array:
    """What a float multiplier sees of an operand."""
    if number_type != BF16:
        codes = encode(decode(codes, number_type, np.float64), BF16)
    return decode(codes, BF16, np.float64)


def conv(call: KernelCall, operator: Conv) -> Array:
    tensor, records = call.operands[0].tensor, call.constants
    depth = math.prod(operator.window.size) * (tensor.shape[CHANNELS] // operator.groups)
    if not call.integer:
        if operator.blocks:
            weights = unpacked_weights(records, operator.blocks, depth)
        else:
            weights = decode(records["weights"][:, :depth], BF16, np.float64)
        return finish_real(_sums(call, operator, weights, depth) + (records["bias"] + 0.0), call.stage)
    zero_points = records["weight_zero_point"]
    offset = int(np.abs(zero_points.astype(np.int32)).max()) if zero_points.any() else 0
    largest_product = magnitude(tensor.type) * (128 + offset)
    run = _EXACT_IN_FLOAT32 // largest_product
    narrow = run >= (depth if tensor.shape[CHANNELS] == operator.groups else _SHORTEST_RUN)
    weights = records["weights"][:, :depth].astype(np.float32 if narrow else np.float64)
    if offset:
        weights -= zero_points[:, None]
    sums = _sums(call, operator, weights, run if narrow else depth).astype(np.int64)
    bias = records["bias"].astype(np.int64)
    sums += bias
    if depth * largest_product + np.abs(bias).max() > INTEGER_RANGES["int32"][1]:
        saturate(sums, *INTEGER_RANGES["int32"])
    sums *= records["multiplier"].astype(np.int64)
    return finish_fixed(sums, records["shift"].astype(np.int64), call.stage)


def _sums(call: KernelCall, operator: Conv, weights: Array, run: int) -> Array:
    box, tensor = call.box, call.operands[0].tensor
    inputs, outputs = tensor.shape[CHANNELS] // operator.groups, call.shape[CHANNELS] // operator.groups
    first, last = box.c0 // outputs, ceil_div(box.c1, outputs)

    def to_values(codes: Array) -> Array:
        if not call.integer:
            return bf16_values(codes, tensor.type)
        values = codes.astype(weights.dtype)
        if tensor.type.zero_point:
            values -= tensor.type.zero_point
        return values

    values = bordered_input(
        call, operator.window, (first * inputs, last * inputs), to_values, np.array(operator.border or 0, weights.dtype)
    )
    _, rows, width, channels = box.extent
    if inputs == 1 and last - first > 1:
        if outputs > 1:
            require_room(values.size // (last - first) * channels)
            values = values.take(np.arange(box.c0, box.c1) // outputs - first, axis=-1)
        taps = np.ascontiguousarray(weights.T).reshape(*operator.window.size, channels)
        depthwise: Array = np.einsum("nhwijc,ijc->nhwc", patches(values, operator.window, rows, width), taps)
        return depthwise
    windows = patches(values, operator.window, rows, width)
    if last - first == 1:
        return _grouped(windows, weights[None], run)
    before = box.c0 - first * outputs
    require_room((last - first) * outputs * max(weights.shape[1], len(values) * rows * width))
    whole_groups = np.zeros(((last - first) * outputs, weights.shape[1]), weights.dtype)
    whole_groups[before : before + channels] = weights
    return _grouped(windows, whole_groups.reshape(last - first, outputs, -1), run)[..., before : before + channels]


def _grouped(windows: Array, weights: Array, run: int) -> Array:
    """Patches times (groups, outputs, depth) weights, summing `run` products at a time."""
    groups, outputs, depth = weights.shape
    samples, rows, width = windows.shape[:3]
    row_elements = windows.size // rows
    require_room(row_elements)
    step = max(1, _PATCH_ELEMENTS // row_elements)
    columns = weights.transpose(0, 2, 1)
    stripes = []
    for row in range(0, rows, step):
        stripe = windows[:, row : row + step]
        by_group = stripe.reshape(*stripe.shape[:-1], groups, -1).transpose(5, 0, 1, 2, 3, 4, 6)
        matrix = np.ascontiguousarray(by_group).reshape(groups, -1, depth)
        sums = matrix[..., :run] @ columns[:, :run]
        if run < depth:
            sums = sums.astype(np.float64)
            for start in range(run, depth, run):
                sums += matrix[..., start : start + run] @ columns[:, start : start + run]
        stripes.append(sums.transpose(1, 0, 2).reshape(samples, -1, width, groups * outputs))
    return stripes[0] if len(stripes) == 1 else np.concatenate(stripes, axis=1)
