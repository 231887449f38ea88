"""What a kernel computes: one primitive, with prologues before it and pointwise stages fused behind it."""

from typing import Final, Literal

from snapshot_format.numbers import NumberType, Shape
from snapshot_format.operators import Operator
from snapshot_format.record import Natural, Record, Signed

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


class Prologue(Record, frozen=True):
    """A small layer that every core runs for itself, in L1, on what it reads of the input `prepared`.

    The stages' operands index `inputs`, which index the layer's and include `prepared`. The result has that input's
    shape and type, and stands in for it. All stages are pointwise, in float arithmetic, except that the first operand
    of a product may first be normalized, or made a softmax, over its channels.
    """

    prepared: Natural
    inputs: tuple[Natural, ...]
    stages: tuple[StageSpec, ...]


class LayerSpec(Record, frozen=True, cache_hash=True, omit_defaults=True):
    """Each input is an operand exactly once, or serves one prologue. Stages after the first are Elementwise or Lookup.

    Every stage's result has the shape `shape`.
    """

    stages: tuple[StageSpec, ...]
    inputs: tuple[TensorSpec, ...]
    shape: Shape
    prologues: tuple[Prologue, ...] = ()

    def prologue_layer(self, prologue: Prologue) -> "LayerSpec":
        inputs = tuple(self.inputs[index] for index in prologue.inputs)
        return LayerSpec(prologue.stages, inputs, self.inputs[prologue.prepared].shape)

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
