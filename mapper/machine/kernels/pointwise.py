"""Elementwise operators and functions of one variable: the stages that can be fused behind another."""

import functools
from collections.abc import Callable
from typing import Final

import numpy as np

from mapper.machine.kernels.call import KernelCall, KernelOperand, spans_of
from mapper.machine.kernels.rounding import (
    centred,
    convert,
    finish_fixed,
    finish_real,
    finish_scaled,
    fixed_point,
    magnitude,
)
from mapper.target.arithmetic import Array, decode, storage_dtype
from snapshot_format.constants import TABLE_FRACTION_BITS, TABLE_STEP_BITS
from snapshot_format.expression import evaluate
from snapshot_format.layer import StageSpec
from snapshot_format.numbers import INTEGER_RANGES, NumberType
from snapshot_format.operators import Elementwise, Lookup

_FUNCTIONS: Final[dict[str, Callable[[Array, Array], Array]]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "max": np.maximum,
    "min": np.minimum,
    "prelu": lambda values, slopes: np.where(values < 0, values * slopes, values),
}


def elementwise(call: KernelCall, operator: Elementwise) -> Array:
    stage, function = call.stage, _FUNCTIONS[operator.function]
    first, second = (operand.tensor.type for operand in call.operands)
    left, right = (_read_broadcast(call, operand) for operand in call.operands)
    if not call.integer:
        return finish_real(function(decode(left, first, np.float64), decode(right, second, np.float64)), stage)
    values, others = centred(left, first), centred(right, second)
    if operator.function in ("mul", "prelu"):
        bound = magnitude(first) * magnitude(second)
        products = finish_scaled(values * others, first.scale * second.scale, bound, stage)
        return products if operator.function == "mul" else np.where(values < 0, products, convert(left, first, stage))
    coarser = max(first.scale, second.scale)
    multiplier, shift = fixed_point(coarser / stage.result.scale, magnitude(first) + magnitude(second))
    values *= round(multiplier * (first.scale / coarser))
    others *= round(multiplier * (second.scale / coarser))
    return finish_fixed(function(values, others), shift, stage)


def lookup(call: KernelCall, operator: Lookup) -> Array:
    source = call.operands[0].tensor.type
    codes = _read_broadcast(call, call.operands[0])
    if not operator.steps:
        return convert(codes, source, call.stage)
    if call.integer:
        return _from_table(codes, source, call.constants.astype(np.int64), call.stage)
    if source.element_bytes > 2:
        return finish_real(evaluate(operator.steps, decode(codes, source, np.float64)), call.stage)
    return _every_result(operator, source, call.stage).take(codes.view(f"u{source.element_bytes}"))


def _read_broadcast(call: KernelCall, operand: KernelOperand) -> Array:
    spans = zip(operand.tensor.shape, spans_of(call.box), strict=True)
    return operand.read(call.box, *((0, 1) if length == 1 else span for length, span in spans))


def _from_table(codes: Array, source: NumberType, table: Array, stage: StageSpec) -> Array:
    positions = codes.astype(np.int64) - INTEGER_RANGES[source.dtype][0]
    if source.dtype != "int16":
        return finish_fixed(table, TABLE_FRACTION_BITS, stage).take(positions)
    entries = positions >> TABLE_STEP_BITS
    positions &= (1 << TABLE_STEP_BITS) - 1
    positions *= np.diff(table).take(entries)
    positions += (table << TABLE_STEP_BITS).take(entries)
    return finish_fixed(positions, TABLE_FRACTION_BITS + TABLE_STEP_BITS, stage)


@functools.lru_cache(maxsize=256)
def _every_result(operator: Lookup, source: NumberType, stage: StageSpec) -> Array:
    """A narrow type has fewer codes than a feature map has elements, so each is evaluated once."""
    codes = np.arange(1 << (8 * source.element_bytes), dtype=f"u{source.element_bytes}").view(storage_dtype(source))
    return finish_real(evaluate(operator.steps, decode(codes, source, np.float64)), stage)
