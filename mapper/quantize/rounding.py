"""Rounding real numbers to a number type, and types that cover a range."""

import math
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from snapshot_format.numbers import INTEGER_RANGES, NumberType

Floats = NDArray[np.float32]
Reals = NDArray[np.float64]

LEAST_SCALE = 2.0**-60
"""The product of two scales is still a normal float32."""
BF16_MAX = (2 - 2.0**-7) * 2.0**127


def to_bf16(values: NDArray[Any]) -> NDArray[Any]:
    """Finite values stay finite: masks are often float32's least value, which would round to -inf."""
    single = np.asarray(values, dtype=np.float32)
    if single.size and not (single.min() >= -BF16_MAX and single.max() <= BF16_MAX):
        single = np.where(np.isinf(single), single, np.clip(single, -BF16_MAX, BF16_MAX))
    return single.astype(ml_dtypes.bfloat16)


def encode(values: NDArray[Any], number: NumberType) -> NDArray[Any]:
    """What a Tensor of this type holds: integer codes, or float32 values."""
    if not number.is_integer:
        return round_to(np.asarray(values, dtype=np.float32), number)
    codes = np.rint(np.nan_to_num(np.asarray(values, dtype=np.float64) / number.scale)) + number.zero_point
    return np.asarray(np.clip(codes, *INTEGER_RANGES[number.dtype]).astype(number.dtype))


def decode(held: NDArray[Any], number: NumberType) -> Floats:
    values = np.asarray(held, dtype=np.float32)
    return (values - np.float32(number.zero_point)) * np.float32(number.scale) if number.is_integer else values


def round_to(values: Floats, number: NumberType) -> Floats:
    """The nearest values that the type can hold."""
    if number.dtype == "float32":
        return values
    if number.dtype == "bf16":
        return to_bf16(values).astype(np.float32)
    least, most = INTEGER_RANGES[number.dtype]
    with np.errstate(over="ignore"):
        steps = values / np.float32(number.scale)
    np.rint(steps, out=steps)
    np.clip(steps, least - number.zero_point, most - number.zero_point, out=steps)
    steps *= np.float32(number.scale)
    return steps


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


def int16_type(magnitude: float, power_of_two: bool) -> NumberType:
    return NumberType("int16", _scale((magnitude or 1.0) / INTEGER_RANGES["int16"][1], power_of_two))


def sqnr_db(signal: float, noise: float) -> float:
    """From the two powers; infinite where there is no noise."""
    if noise == 0:
        return math.inf
    return 10 * math.log10(signal / noise) if signal > 0 and math.isfinite(noise) else -math.inf


def _scale(scale: float, power_of_two: bool) -> float:
    return float(usable_scales(np.array(scale), power_of_two))
