"""Reductions over whole axes."""

import math
from collections.abc import Collection
from typing import Final, Literal

from mapper.frontend.model import Node, Operand
from mapper.ir.formula import VARIABLE, Formula, apply
from mapper.ir.sizes import MAX_REDUCED_PIXELS
from mapper.lowering.builder import Builder
from mapper.lowering.layout import NPU_AXES, separating
from mapper.lowering.rule import rule
from mapper.lowering.rules.activations import lookup
from mapper.lowering.strided import Strided
from snapshot_format import operators as ops
from snapshot_format.numbers import CHANNELS, ROWS, WIDTH, Axis

Function = Literal["mean", "sum", "max", "min"]


def separated(builder: Builder, operand: Operand, axes: Collection[int]) -> Strided:
    """The value, lying so that `axes` can be reduced. What reads it next is likely to want the same."""
    view = builder.view(operand)
    view = builder.settle(view, separating(view, axes))
    builder.rebind(operand, view)
    return view


def reduce(builder: Builder, view: Strided, function: Function, axes: Collection[int]) -> Strided:
    """Keeps the reduced axes, at length 1."""
    layout = separating(view, axes)
    npu_axes = layout.npu_axes_of(axes)
    if not npu_axes:
        return view
    shape = layout.tensor_shape
    pixels = [axis for axis in npu_axes if axis != CHANNELS]
    if len(pixels) == 1 and (factor := _factor(shape[pixels[0]])) > 1:
        return _in_two_steps(builder, view, function, axes, factor)
    large = len(pixels) == 2 and shape[ROWS] * shape[WIDTH] > MAX_REDUCED_PIXELS
    passes: list[tuple[Axis, ...]] = [npu_axes[1:], (ROWS,)] if large else [npu_axes]
    tensor = builder.arrange(view, layout)
    for reduced in passes:
        rows, width, channels = (1 if axis in reduced else shape[axis] for axis in NPU_AXES)
        shape = (rows, width, channels)
        tensor = builder.emit(ops.Reduce(function, reduced), [tensor], shape)
    return layout.without(axes).view(tensor)


def _factor(size: int) -> int:
    """For a length too great to reduce at once, its divisor nearest to its root."""
    return next(each for each in range(math.isqrt(size), 0, -1) if size % each == 0) if size > MAX_REDUCED_PIXELS else 1


def _in_two_steps(builder: Builder, view: Strided, function: Function, axes: Collection[int], factor: int) -> Strided:
    kept = [axis for axis in range(view.rank) if axis not in axes]
    count = math.prod(view.shape[axis] for axis in axes)
    blocks = builder.reshape(
        view.transposed([*kept, *axes]), [*(view.shape[axis] for axis in kept), count // factor, factor]
    )
    result = reduce(builder, reduce(builder, blocks, function, [len(kept) + 1]), function, [len(kept)])
    return builder.reshape(result, [1 if axis in axes else size for axis, size in enumerate(view.shape)])


_SQUARE: Final = VARIABLE * VARIABLE
_REDUCTIONS: Final[dict[str, tuple[Formula | None, Function, Formula | None]]] = {
    "GlobalAveragePool": (None, "mean", None),
    "GlobalMaxPool": (None, "max", None),
    "ReduceMean": (None, "mean", None),
    "ReduceSum": (None, "sum", None),
    "ReduceMax": (None, "max", None),
    "ReduceMin": (None, "min", None),
    "ReduceL1": (apply("abs", VARIABLE), "sum", None),
    "ReduceL2": (_SQUARE, "sum", apply("sqrt", VARIABLE)),
    "ReduceSumSquare": (_SQUARE, "sum", None),
}
"""What is applied before the reduction, the reduction, and what is applied after."""


def reduced_axes(node: Node) -> list[int]:
    rank = node.input(0).rank
    if node.kind.startswith("Global"):
        return list(range(2, rank))
    return sorted(set(node.axes(1) or ([] if node.attribute("noop_with_empty_axes") else range(rank))))


@rule(*_REDUCTIONS, becomes="A reduction; two for a very large map")
def _reduce(builder: Builder, node: Node) -> Strided:
    before, function, after = _REDUCTIONS[node.kind]
    axes = reduced_axes(node)
    view = separated(builder, node.input(0), axes)
    view = reduce(builder, view if before is None else lookup(builder, view, before), function, axes)
    return builder.reshape(view if after is None else lookup(builder, view, after), node.output.shape)
