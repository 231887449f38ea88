"""What a kernel computes: one primitive, then pointwise stages fused behind it."""

from typing import Final, Literal

from snapshot_format.numbers import NumberType, Shape
from snapshot_format.operators import Operator
from snapshot_format.record import Record, Signed

PREVIOUS: Final = -1
"""As an operand: the result of the stage before."""

Arithmetic = Literal["integer", "float"]


class StageSpec(Record, frozen=True):
    """Computes `operator`, clamps it to [minimum, maximum], and rounds once to `result`.

    Integer arithmetic takes integer operands, sums in 32 bits and rescales by a fixed-point
    multiplier. Float arithmetic takes operands of any type and works in float64, after rounding
    the operands of a Conv or MatMul to BF16. Either may give a result of any type. Rounding is
    half to even, and integers saturate.
    """

    operator: Operator
    operands: tuple[Signed, ...]
    result: NumberType
    arithmetic: Arithmetic = "float"
    minimum: float | None = None
    maximum: float | None = None


class TensorSpec(Record, frozen=True):
    shape: Shape
    type: NumberType
    constant: bool = False
    """A constant has one copy, sample 0, which serves every sample."""


class LayerSpec(Record, frozen=True, cache_hash=True):
    """Each input is an operand exactly once. Stages after the first are Elementwise or Lookup.

    Every stage's result has the shape `shape`.
    """

    stages: tuple[StageSpec, ...]
    inputs: tuple[TensorSpec, ...]
    shape: Shape

    @property
    def operator(self) -> Operator:
        return self.stages[0].operator

    @property
    def result(self) -> NumberType:
        return self.stages[-1].result

    def operand_type(self, stage_index: int, position: int) -> NumberType:
        operand = self.stages[stage_index].operands[position]
        if operand == PREVIOUS:
            return self.stages[stage_index - 1].result
        return self.inputs[operand].type
