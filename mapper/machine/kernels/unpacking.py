"""Weights that are stored in blocks of a few bits, as the BF16 values that the multiplier gets."""

import functools

import ml_dtypes
import numpy as np

from mapper.target.arithmetic import Array, decode
from snapshot_format.numbers import BF16, ceil_div
from snapshot_format.operators import WeightBlocks


def unpacked_weights(records: Array, blocks: WeightBlocks, depth: int) -> Array:
    """As float64 (channels, depth)."""
    size, count = min(blocks.size, depth), ceil_div(depth, blocks.size)
    codes = _codes_by_byte(blocks.bits).take(records["codes"], axis=0).reshape(len(records), -1)[:, : count * size]
    if missing := count * size - codes.shape[1]:
        codes = np.pad(codes, ((0, 0), (0, missing)))
    steps = codes.reshape(len(records), count, size)
    if blocks.zero_points is None:
        steps -= 1 << (blocks.bits - 1)
    else:
        stored = records["zero_points"][:, :count, None]
        steps -= stored if blocks.zero_points == "uint8" else decode(stored, BF16)
    steps *= decode(records["scales"][:, :count, None], BF16)
    return decode(steps.astype(ml_dtypes.bfloat16), BF16, np.float64).reshape(len(records), -1)[:, :depth]


@functools.cache
def _codes_by_byte(bits: int) -> Array:
    return ((np.arange(256)[:, None] >> np.arange(0, 8, bits)) % (1 << bits)).astype(np.float32)
