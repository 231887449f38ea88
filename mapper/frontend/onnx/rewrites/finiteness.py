"""Which values may hold infinity or NaN, followed through the whole graph.

A Where may be there to hide them, and the arithmetic that would replace it does not.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from itertools import islice
from typing import Final

import numpy as np

from mapper.frontend.model import Array, Node, Operand
from mapper.frontend.onnx.protos import nested_nodes, subgraphs
from mapper.frontend.onnx.rewrites.signs import PARTIAL_FUNCTIONS, is_defined

_OVERFLOWING: Final = ("Exp", "Sinh", "Cosh", "ReduceProd")
_SELECTING: Final = frozenset((
    "Identity", "Cast", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Expand", "Tile", "Slice", "Split",
    "Concat", "Gather", "Pad", "Trilu", "Where", "Max", "Min", "Clip",
))  # fmt: skip


class Worst(IntEnum):
    FINITE = 0
    HUGE = 1
    """Such as float32's least value. The sum of two overflows."""
    MINUS_INFINITY = 2
    INFINITY = 3
    NAN = 4


@dataclass(frozen=True)
class ValueBounds:
    """The worst that a value may hold, if the model's inputs are finite."""

    worst: Worst = Worst.FINITE
    features: frozenset[str] = frozenset()
    """The float inputs that it is computed from."""
    addends: frozenset[str] = frozenset()
    """Those that are at most scaled and added to it. They may be masks, whose -inf is no fault."""
    after_empty_rows: bool = False
    """It follows a Softmax, which makes NaN of a row that is wholly -inf."""
    is_scores: bool = False
    """It is a product of two feature maps, at most scaled and masked."""

    @property
    def worst_with_masks(self) -> Worst:
        return max(self.worst, Worst.MINUS_INFINITY if self.addends - self.features else Worst.FINITE)


class Finiteness:
    def __init__(self, producers: Mapping[str, Node]) -> None:
        self.finite_inputs: set[str] = set()
        """The model's inputs on whose being finite a rewrite relies."""
        self._producers = producers
        self._contents: dict[str, ValueBounds] = {}

    def is_within(self, operand: Operand, worst: Worst = Worst.HUGE) -> bool:
        contents = self._of(operand)
        # Masking attention's scores hides no NaN of a token, since its values bring that back.
        spared = contents.is_scores and worst == Worst.MINUS_INFINITY
        return contents.worst_with_masks <= worst and (spared or not contents.after_empty_rows)

    def rely_on(self, *operands: Operand) -> None:
        self.finite_inputs.update(*(self._of(each).features for each in operands))

    def require_finite(self, *operands: Operand) -> bool:
        """Whether these are finite if the model's inputs are, none of which is then taken for a mask."""
        bounds = _joined([self._of(each) for each in operands])
        if bounds.worst > Worst.HUGE or bounds.after_empty_rows:
            return False
        self.finite_inputs |= bounds.features | bounds.addends
        return True

    def _of(self, operand: Operand) -> ValueBounds:
        for name, node in islice(self._producers.items(), len(self._contents), None):
            self._contents[name] = self._after(node)
        return self._known(operand)

    def _known(self, operand: Operand) -> ValueBounds:
        if operand.dtype.startswith(("int", "uint", "bool")):
            return ValueBounds()
        if operand.data is not None:
            return ValueBounds(_worst_of(operand.data) if operand.is_float else Worst.FINITE)
        return self._contents.get(operand.name) or ValueBounds(addends=frozenset((operand.name,)))

    def _after(self, node: Node) -> ValueBounds:
        parts = [self._known(each) for each in self._passed_on(node)]
        joined = _joined(parts)
        if not is_defined(node, self._producers) or _subgraphs_may_make_nan(node):
            return ValueBounds(Worst.NAN)
        if node.kind == "Softmax" or node.op_type.endswith("Attention"):
            return self._after_softmax(node, joined)
        if node.kind == "Where" and any(each.is_constant for each in node.inputs[1:]):
            # This mask stays a Where, so the inputs may hold NaN under it.
            return ValueBounds(joined.worst, after_empty_rows=joined.after_empty_rows)
        worst = _worst_after(node, parts)
        if node.kind in _SELECTING or node.kind == "Add" or _scales(node):
            return replace(joined, worst=worst)
        is_scores = node.kind in ("MatMul", "Einsum") and not any(each.is_constant for each in node.inputs)
        return ValueBounds(worst, joined.features | joined.addends, frozenset(), joined.after_empty_rows, is_scores)

    def _passed_on(self, node: Node) -> Sequence[Operand]:
        """`Where(mask > least, mask, other)` lets neither NaN nor -inf of the mask through."""
        test = self._producers.get(node.proto.input[0]) if node.kind == "Where" else None
        is_floor = test is not None and test.kind == "Greater" and test.input(0) is node.input(1)
        if is_floor and self._known(node.input(1)).worst <= Worst.MINUS_INFINITY:
            return node.inputs[2:]
        return tuple(node.reads.values())

    def _after_softmax(self, node: Node, scores: ValueBounds) -> ValueBounds:
        if scores.worst > Worst.MINUS_INFINITY:
            return ValueBounds(Worst.NAN)
        empty_rows = scores.worst_with_masks == Worst.MINUS_INFINITY and not self._leaves_every_row_open(node)
        return ValueBounds(features=scores.features, after_empty_rows=scores.after_empty_rows or empty_rows)

    def _leaves_every_row_open(self, softmax: Node) -> bool:
        """As a constant causal mask does."""
        total = self._producers.get(softmax.proto.input[0])
        if total is None or total.kind != "Add" or len(total.variables) != 1 or not softmax.has_fixed_inputs:
            return False
        mask = next((each.data for each in total.inputs if each.data is not None), None)
        if mask is None or not mask.ndim or softmax.axis(-1) != total.output.rank - 1:
            return False
        finite_scores = self._known(total.variables[0]).worst_with_masks == Worst.FINITE
        return finite_scores and bool(np.isfinite(mask).any(-1).all())


def _joined(parts: Sequence[ValueBounds]) -> ValueBounds:
    return ValueBounds(
        max((each.worst for each in parts), default=Worst.FINITE),
        frozenset().union(*(each.features for each in parts)),
        frozenset().union(*(each.addends for each in parts)),
        any(each.after_empty_rows for each in parts),
        any(each.is_scores for each in parts),
    )


def _worst_of(values: Array) -> Worst:
    least, most = values.min(initial=0), values.max(initial=0)
    if np.isnan(least):
        return Worst.NAN
    if np.isinf(least) or np.isinf(most):
        return Worst.INFINITY if np.isinf(most) else Worst.MINUS_INFINITY
    return Worst.HUGE if max(-least, most) >= np.finfo(values.dtype).max / 4 else Worst.FINITE


def _worst_after(node: Node, parts: Sequence[ValueBounds]) -> Worst:
    *_, second, worst = sorted((Worst.FINITE, Worst.FINITE, *(each.worst for each in parts)))
    if node.kind == "Pad" and not np.isfinite(node.attribute("value", 0.0)):
        return Worst.NAN
    if worst == Worst.NAN or (worst == Worst.INFINITY and second > Worst.HUGE):
        return Worst.NAN
    bounds = [each.worst for each in parts[1:]] if node.kind == "Clip" else []
    if node.kind in ("Sigmoid", "Tanh") or bounds == [Worst.FINITE] * 2:
        return Worst.FINITE
    if node.kind in _OVERFLOWING:
        return Worst.INFINITY if worst <= Worst.HUGE or node.kind == "Exp" else Worst.NAN
    narrows = node.kind == "Cast" and node.output.dtype == "float16" != node.input(0).dtype
    if worst == Worst.HUGE and (narrows or second == Worst.HUGE) and node.kind in ("Add", "Cast"):
        return Worst.MINUS_INFINITY
    if worst <= Worst.HUGE or node.kind in _SELECTING or node.kind == "Add" or _scales(node):
        return worst
    return Worst.INFINITY if node.kind in ("Sub", "Neg", "Abs", "Relu") and second <= Worst.HUGE else Worst.NAN


def _scales(node: Node) -> bool:
    """By a positive number."""
    factors = node.inputs if node.kind == "Mul" else node.inputs[1:] if node.kind == "Div" else ()
    return any(each.data is not None and each.size == 1 and 0 < each.data.item() < np.inf for each in factors)


def _subgraphs_may_make_nan(node: Node) -> bool:
    """The insides of an If or a Loop are not followed."""
    inner = nested_nodes(proto for graph in subgraphs(node.proto) for proto in graph.node)
    return any(each.op_type in (*PARTIAL_FUNCTIONS, *_OVERFLOWING, "Softmax", "LogSoftmax") for each in inner)
