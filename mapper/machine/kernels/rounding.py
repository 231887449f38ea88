"""The end of every stage: rescale, clamp, and round once to the result's type."""

import functools
import math
from typing import Final

import numpy as np

from mapper.target.arithmetic import Array, decode, encode, saturate, storage_dtype
from snapshot_format.layer import StageSpec
from snapshot_format.numbers import INTEGER_RANGES, NumberType

MULTIPLIER_BITS: Final = 31
PRODUCT_BITS: Final = 62


def centred(codes: Array, number_type: NumberType) -> Array:
    """Integer codes without their zero point, as int64."""
    values = codes.astype(np.int64)
    if number_type.zero_point:
        values -= number_type.zero_point
    return values


def magnitude(number_type: NumberType) -> int:
    """The largest absolute value of a centred code."""
    least, most = INTEGER_RANGES[number_type.dtype]
    return max(number_type.zero_point - least, most - number_type.zero_point)


def fixed_point(ratio: float, bound: int) -> tuple[int, int]:
    """The multiplier and shift nearest to `ratio` whose product with any value up to `bound` fits 64 bits."""
    bits = min(MULTIPLIER_BITS, PRODUCT_BITS - bound.bit_length())
    fraction, exponent = math.frexp(max(-1e300, min(ratio, 1e300)))
    return round(math.ldexp(fraction, bits)), bits - exponent


def finish_real(values: Array, stage: StageSpec) -> Array:
    if stage.minimum is not None:
        values = np.maximum(values, stage.minimum)
    if stage.maximum is not None:
        values = np.minimum(values, stage.maximum)
    return encode(values, stage.result)


def finish_scaled(values: Array, unit: float, bound: int, stage: StageSpec) -> Array:
    """Codes for int64 `values` that count in `unit` and never pass `bound`."""
    multiplier, shift = fixed_point(unit / stage.result.scale, bound)
    return finish_fixed(values * multiplier, shift, stage)


def finish_fixed(products: Array, shift: int | Array, stage: StageSpec) -> Array:
    """Codes for the result over its scale, given as int64 `products` / 2**shift. Overwrites `products`."""
    result = stage.result
    if not result.is_integer:
        return finish_real(np.ldexp(_round_to_odd(products), np.negative(shift, dtype=np.int32)), stage)
    steps = _shift_to_even(products, shift)
    if result.zero_point:
        steps += result.zero_point
    return saturate(steps, *_code_range(result, stage.minimum, stage.maximum)).astype(storage_dtype(result))


def convert(codes: Array, source: NumberType, stage: StageSpec) -> Array:
    """The same values in the result's type."""
    if source == stage.result and stage.minimum is None and stage.maximum is None:
        return codes
    if stage.arithmetic == "integer":
        return finish_scaled(centred(codes, source), source.scale, magnitude(source), stage)
    return finish_real(decode(codes, source, np.float64), stage)


@functools.lru_cache(maxsize=1 << 10)
def _code_range(result: NumberType, minimum: float | None, maximum: float | None) -> tuple[int, int]:
    """Rounding keeps order, so clamping the codes is the same as clamping first."""
    least, most = encode([-math.inf if minimum is None else minimum, math.inf if maximum is None else maximum], result)
    return int(least), int(most)


def _shift_to_even(products: Array, shift: int | Array) -> Array:
    least, most = (shift, shift) if isinstance(shift, int) else (shift.min(), shift.max())
    if least < 1:
        # Whatever passes 32 bits saturates anyway. A multiplier this large is rare, so this may be slow.
        grown = np.clip(np.ldexp(products, -np.clip(shift, -64, 0).astype(np.int32)), -(2.0**40), 2.0**40)
        return np.where(shift < 1, grown.astype(np.int64), _shift_to_even(products, np.maximum(shift, 1)))
    if most > PRODUCT_BITS:
        shift = np.minimum(shift, PRODUCT_BITS + 1)
    odd = products >> shift
    odd &= 1
    products += odd
    products += (1 << (shift - 1)) - 1
    products >>= shift
    return products


def _round_to_odd(products: Array) -> Array:
    """As float64, with any bits that it cannot hold kept as one low bit, so that a later rounding is right."""
    exact = np.abs(products) < 1 << 53
    if exact.all():
        return products.astype(np.float64)
    low_bits = 1023
    jammed = (products & ~low_bits) | np.where(products & low_bits, low_bits + 1, 0)
    return np.where(exact, products, jammed).astype(np.float64)
