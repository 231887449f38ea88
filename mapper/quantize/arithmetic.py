"""Decides which stages of a layer can run in integers, and the types that pass between them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mapper.ir.graph import Graph, Layer, Stage, Tensor
from mapper.quantize.calibration.statistics import GraphStatistics, Statistics
from mapper.quantize.rounding import int16_type
from mapper.quantize.structure import needs_float, operand_tensor, selects
from mapper.quantize.weights.constants import table_points
from mapper.quantize.weights.scales import ACCUMULATOR_LIMIT, LARGEST_INPUT
from snapshot_format import operators as ops
from snapshot_format.expression import evaluate
from snapshot_format.layer import PREVIOUS
from snapshot_format.numbers import CHANNELS, FLOAT32, NumberType

HEADROOM = 2.0
"""An int16 result reaches this far past what calibration saw."""
TABLE_TOLERANCE = 1 / 512
"""An interpolated table may be off by this share of a typical channel's range."""
SCALE_SPREAD = 2.0**16
"""A sum brings its operands to one scale by 31-bit multipliers, so one that is finer by more loses its digits."""
CONSTANT_SPREAD = 256.0
"""An int16 constant holds values down to its largest over this about as finely as BF16."""


@dataclass(frozen=True)
class StagePlan:
    integer: bool
    result: NumberType


@dataclass(frozen=True)
class ArithmeticPlanner:
    graph: Graph
    statistics: GraphStatistics
    power_of_two: bool

    def can_multiply_in_integers(self, layer: Layer) -> bool:
        """For a layer that begins with a Conv or MatMul: no accumulator can overflow."""
        stage = layer.stages[0]
        if isinstance(stage.operator, ops.MatMul):
            depth = self.graph.tensors[layer.inputs[stage.operands[0]]].shape[CHANNELS]
            depth //= stage.operator.heads if stage.operator.packed[0] else 1
            return depth * LARGEST_INPUT**2 <= ACCUMULATOR_LIMIT
        return stage.weights is not None and bool(np.isfinite(stage.weights.bias).all())

    def plan(
        self, layer: Layer, input_types: Sequence[NumberType | None], result: NumberType, in_float: bool
    ) -> list[StagePlan]:
        """`input_types` has None for a constant, which takes whatever type its stage needs."""
        integer: list[bool] = []
        carried: list[NumberType | None] = []
        for index, stage in enumerate(layer.stages):
            types = [carried[-1] if each == PREVIOUS else input_types[each] for each in stage.operands]
            if PREVIOUS in stage.operands and carried[-1] is None:
                integer.append(False)
            else:
                integer.append(not in_float and self._fits_integers(layer, index, types))
            carried.append(stage.given_type or (self._carrier(layer, index, types) if integer[-1] else None))

        plans: list[StagePlan] = []
        for index in reversed(range(len(layer.stages))):
            stage = layer.stages[index]
            if plans:
                result = stage.given_type or (plans[-1].integer and carried[index]) or FLOAT32
            # A table's entries are integers, too coarse for a result that has no scale.
            plans.append(StagePlan(integer[index] and (result.is_integer or not _is_table(stage)), result))
        return plans[::-1]

    def _fits_integers(self, layer: Layer, index: int, types: Sequence[NumberType | None]) -> bool:
        stage = layer.stages[index]
        if needs_float(stage) or not all(each is None or each.is_integer for each in types):
            return False
        tensors = [each for operand in stage.operands if (each := operand_tensor(self.graph, layer, operand))]
        if isinstance(stage.operator, ops.Elementwise):
            scales = [each.scale for each in types if each is not None]
            aligns = stage.operator.function in ("mul", "prelu") or max(scales, default=1) <= SCALE_SPREAD * min(
                scales, default=1
            )
            return aligns and all(_fits_int16(each, stage.operator) for each in tensors)
        if isinstance(stage.operator, ops.Reduce | ops.Pool) and not selects(stage):
            return _terms_summed(stage.operator, tensors[0]) * LARGEST_INPUT <= ACCUMULATOR_LIMIT
        if _is_table(stage) and types[0] is not None and types[0].dtype == "int16":
            before, after = (self.statistics[each.name] for each in layer.stages[index - 1 : index + 1])
            return _interpolates_well(stage, types[0], before, after)
        return True

    def _carrier(self, layer: Layer, index: int, types: Sequence[NumberType | None]) -> NumberType | None:
        """The integer type in which a stage can hand its result to the next."""
        stage = layer.stages[index]
        if selects(stage) and len(types) == 1 and stage.minimum is None and stage.maximum is None:
            return types[0]
        statistics = self.statistics.get(stage.name)
        if statistics is None or not statistics.is_finite or statistics.magnitude == 0:
            return None
        return int16_type(statistics.magnitude * HEADROOM, self.power_of_two)


def _is_table(stage: Stage) -> bool:
    return isinstance(stage.operator, ops.Lookup) and bool(stage.operator.steps)


def _terms_summed(operator: ops.Reduce | ops.Pool, operand: Tensor) -> int:
    if isinstance(operator, ops.Pool):
        return math.prod(operator.window.size)
    return math.prod(operand.shape[axis] for axis in operator.axes)


def _fits_int16(tensor: Tensor, operator: ops.Elementwise) -> bool:
    """False for a constant with infinities, or for factors too unlike for one scale."""
    if tensor.data is None or tensor.given_type or tensor.type.is_integer:
        return True
    magnitudes = np.abs(tensor.data[tensor.data != 0])
    if not len(magnitudes):
        return True
    smallest = np.quantile(magnitudes, 0.1) if operator.function == "mul" else np.median(magnitudes)
    return bool(magnitudes.max() < 1e15 and magnitudes.max() <= smallest * CONSTANT_SPREAD)


def _interpolates_well(stage: Stage, operand: NumberType, before: Statistics, after: Statistics) -> bool:
    assert isinstance(stage.operator, ops.Lookup)
    points = table_points(operand)
    probes = np.linspace(before.low, before.high, 4 * len(points))
    with np.errstate(all="ignore"):
        table = np.interp(probes, points, evaluate(stage.operator.steps, points))
        error = np.abs(table - evaluate(stage.operator.steps, probes)).max()
    ranges = np.maximum(after.highs.max(axis=0), 0) - np.minimum(after.lows.min(axis=0), 0)
    return bool(error <= TABLE_TOLERANCE * np.median(ranges))
