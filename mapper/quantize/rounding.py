"""Rounding real numbers to a number type, and types that cover a range."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mapper.target.arithmetic import decode, encode
from snapshot_format.numbers import INTEGER_RANGES, NumberType

Floats = NDArray[np.float32]
Reals = NDArray[np.float64]

LEAST_SCALE = 2.0**-60
"""The product of two scales is still a normal float32."""


def round_to(values: Floats, number: NumberType) -> Floats:
    """The nearest values that the type can hold."""
    return values if number.dtype == "float32" else decode(encode(values, number), number)


def to_data(values: NDArray[Any], number: NumberType) -> NDArray[Any]:
    """What a Tensor of this type holds: integer codes, or float32 values."""
    if number.is_integer:
        return encode(values.astype(np.float64), number)
    return round_to(values.astype(np.float32), number)


def from_data(data: NDArray[Any], number: NumberType) -> Floats:
    return decode(data, number) if number.is_integer else np.asarray(data, dtype=np.float32)


def usable_scales(scales: Reals, power_of_two: bool) -> Reals:
    """Scales that ONNX can hold exactly; powers of two are rounded up."""
    scales = np.maximum(scales, LEAST_SCALE)
    if power_of_two:
        return np.asarray(np.exp2(np.ceil(np.log2(scales) - 1e-9)))
    return scales.astype(np.float32).astype(np.float64)


def byte_type(low: float, high: float, power_of_two: bool) -> NumberType:
    """The 8-bit type for a range, widened to hold zero. Powers of two have no zero point, as AMD's."""
    low, high = min(low, 0.0), max(high, 0.0)
    if low == high:
        return NumberType("uint8", 2.0**-7)
    if low == 0:
        return NumberType("uint8", _scale(high / 255, power_of_two))
    if power_of_two:
        return NumberType("int8", _scale(max(high / 127, -low / 128), power_of_two))
    scale = _scale((high - low) / 255, power_of_two)
    return NumberType("int8", scale, min(round(-low / scale), 255) - 128)


def symmetric_type(number: NumberType, power_of_two: bool) -> NumberType:
    """int8 with no zero point, over the range of an 8-bit type."""
    least, most = ((end - number.zero_point) * number.scale for end in INTEGER_RANGES[number.dtype])
    return NumberType("int8", _scale(max(most / 127.5, -least / 128), power_of_two))


def int16_type(magnitude: float, power_of_two: bool) -> NumberType:
    return NumberType("int16", _scale((magnitude or 1.0) / INTEGER_RANGES["int16"][1], power_of_two))


def sqnr_db(signal: float, noise: float) -> float:
    """From the two powers; infinite where there is no noise."""
    if noise == 0:
        return math.inf
    return 10 * math.log10(signal / noise) if signal > 0 and math.isfinite(noise) else -math.inf


def _scale(scale: float, power_of_two: bool) -> float:
    return float(usable_scales(np.array(scale), power_of_two))
