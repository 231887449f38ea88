"""A Conv's weights as 8-bit integers with a scale for each output channel."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from mapper.ir.graph import BlockWeights, FloatWeights, IntegerWeights, Weights
from mapper.quantize.rounding import Reals, usable_scales

LARGEST_WEIGHT = 127
LARGEST_INPUT = 255
"""Of an 8-bit code, with or without its zero point."""
ACCUMULATOR_LIMIT = (1 << 31) - 1
LEAST_SCALE_RATIO = 2.0**-24
"""Between two channels of a layer: it keeps a dead channel's multiplier within reach."""
CHUNK_ELEMENTS = 1 << 17


def quantize_weights(weights: FloatWeights, input_scale: float, power_of_two: bool) -> IntegerWeights:
    """Scales are raised where the bias or the sum of products could otherwise pass 32 bits."""
    flat = weights.values.reshape(len(weights.values), -1)
    chunks = _chunks(flat)
    peaks, sums = np.empty(len(flat)), np.empty(len(flat))
    for chunk in chunks:
        magnitudes = np.abs(flat[chunk])
        peaks[chunk], sums[chunk] = magnitudes.max(axis=1), magnitudes.sum(axis=1)
    # Rounding at most doubles a weight, and the bias keeps as much room again for its correction.
    reach = 2 * (np.abs(weights.bias) / np.float64(input_scale) + sums * LARGEST_INPUT)
    scales = np.maximum(peaks / LARGEST_WEIGHT, reach / (0.99 * ACCUMULATOR_LIMIT))
    scales = usable_scales(np.maximum(scales, (scales.max() or 1.0) * LEAST_SCALE_RATIO), power_of_two)

    codes = np.empty(flat.shape, np.int8)
    for chunk in chunks:
        codes[chunk] = np.rint(flat[chunk] / scales[chunk, None].astype(np.float32))
    bias = np.rint(weights.bias / (scales * input_scale)).astype(np.int32)
    return IntegerWeights(codes.reshape(weights.values.shape), scales, np.zeros(len(flat), np.int16), bias)


def real_weights(weights: Weights, input_scale: float) -> FloatWeights:
    if isinstance(weights, FloatWeights):
        return weights
    if isinstance(weights, BlockWeights):
        return weights.unpacked()
    values = weights.values.astype(np.float32)
    if weights.zero_points.any():
        values -= weights.zero_points[:, None, None, None]
    values *= weights.scales.astype(np.float32)[:, None, None, None]
    return FloatWeights(values, (weights.bias * weights.scales * input_scale).astype(np.float32))


def bias_room(weights: IntegerWeights) -> Reals:
    """The largest bias that each channel can take without overflow, whatever the input."""
    flat = weights.values.reshape(len(weights.values), -1)
    sums = np.empty(len(flat))
    for chunk in _chunks(flat):
        sums[chunk] = np.abs(flat[chunk] - weights.zero_points[chunk, None]).sum(axis=1)
    return ACCUMULATOR_LIMIT - sums * LARGEST_INPUT


def within_accumulator(weights: IntegerWeights) -> IntegerWeights:
    """A model's own weights, with the scale doubled in any channel that could overflow.

    onnxruntime's quantizer makes such channels: it lets a nearly dead channel's bias fill all 32 bits.
    """
    while (unsafe := np.abs(weights.bias.astype(np.float64)) > bias_room(weights)).any():
        values, zero_points, bias = weights.values.copy(), weights.zero_points.copy(), weights.bias.copy()
        halved = np.rint((values[unsafe] - zero_points[unsafe, None, None, None]) / 2)
        values[unsafe] = np.clip(halved, -LARGEST_WEIGHT, LARGEST_WEIGHT)
        zero_points[unsafe], bias[unsafe] = 0, np.rint(bias[unsafe] / 2)
        weights = IntegerWeights(values, np.where(unsafe, 2, 1) * weights.scales, zero_points, bias)
    return weights


def can_overflow(weights: IntegerWeights) -> bool:
    return bool((np.abs(weights.bias.astype(np.float64)) > bias_room(weights)).any())


def _chunks(flat: NDArray[Any]) -> list[slice]:
    """Runs of channels that fit the cache, so that no copy of a large layer is made."""
    channels = max(1, CHUNK_ELEMENTS // flat.shape[1])
    return [slice(first, first + channels) for first in range(0, len(flat), channels)]
