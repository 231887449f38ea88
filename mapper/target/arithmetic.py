"""Between real numbers and the codes that stand for them in memory."""

from typing import Any, Final

import ml_dtypes
import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from snapshot_format.numbers import INTEGER_RANGES, NumberType

Array = NDArray[Any]

_STORAGE: Final[dict[str, np.dtype[Any]]] = {
    "int8": np.dtype("i1"),
    "uint8": np.dtype("u1"),
    "int16": np.dtype("<i2"),
    "int32": np.dtype("<i4"),
    "bf16": np.dtype(ml_dtypes.bfloat16),
    "float32": np.dtype("<f4"),
}
_BF16_MAX = float.fromhex("0x1.FEp127")


def storage_dtype(number_type: NumberType) -> np.dtype[Any]:
    """The numpy type of the codes."""
    return _STORAGE[number_type.dtype]


def encode(reals: ArrayLike, number_type: NumberType) -> Array:
    """The nearest codes, ties to even. Integers and finite BF16 saturate; NaN becomes an integer's zero point.

    As in ONNX's QuantizeLinear, float32 values are divided by the scale in float32.
    """
    values = np.asarray(reals)
    shape = values.shape
    values = np.atleast_1d(values if values.dtype == np.float32 else values.astype(np.float64, copy=False))
    with np.errstate(all="ignore"):
        if number_type.dtype == "bf16":
            return _to_bf16(values).reshape(shape)
        if number_type.dtype == "float32":
            return values.astype(np.float32).reshape(shape)
        steps = np.rint(values / number_type.scale)
    if number_type.dtype == "int32":
        steps = steps.astype(np.float64, copy=False)
    steps[np.isnan(steps)] = 0
    steps += number_type.zero_point
    return saturate(steps, *INTEGER_RANGES[number_type.dtype]).astype(storage_dtype(number_type)).reshape(shape)


def decode(codes: Array, number_type: NumberType, dtype: DTypeLike = np.float32) -> Array:
    """The values that `codes` stand for. BF16 codes may also come as uint16 bit patterns."""
    if number_type.dtype == "bf16":
        bits = codes.view(np.uint16).astype(np.uint32)
        bits <<= 16
        return bits.view(np.float32).astype(dtype, copy=False)
    values = codes.astype(dtype)
    if number_type.is_integer:
        values -= number_type.zero_point
        values *= number_type.scale
    return values


def saturate(values: Array, least: float, most: float) -> Array:
    """Clamps in place. Quicker than `np.clip` on the small arrays that kernels work on."""
    np.maximum(values, least, out=values)
    np.minimum(values, most, out=values)
    return values


def _to_bf16(values: Array) -> Array:
    if values.size and not (values.min() >= -_BF16_MAX and values.max() <= _BF16_MAX):
        # Attention masks are often float32's least value, which would round to -inf and then give NaN.
        values = np.where(np.isinf(values), values, np.clip(values, -_BF16_MAX, _BF16_MAX))
    narrow = values.astype(np.float32)
    bits = narrow.view(np.uint32)
    if values.dtype != np.float32:
        # Rounding to float32 may land on a BF16 tie that the value itself is to one side of.
        ties = (bits & 0xFFFF) == 0x8000
        if ties.any():
            side = np.abs(values[ties]) - np.abs(narrow[ties])
            bits[ties] = bits[ties] + (side > 0) - (side < 0)
    return narrow.astype(ml_dtypes.bfloat16)
