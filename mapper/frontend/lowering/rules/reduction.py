"""Reductions over whole axes."""

import math
from collections.abc import Collection
from typing import Final, Literal

from mapper.frontend.lowering.builder import Builder, literal
from mapper.frontend.lowering.layout import NPU_AXES, AxisPart, layout_separating, nearest_layout
from mapper.frontend.lowering.rule import limit, rule
from mapper.frontend.lowering.rules.activations import lookup
from mapper.frontend.lowering.rules.arithmetic import elementwise
from mapper.frontend.lowering.strided import Strided
from mapper.frontend.model import Node, Operand
from mapper.ir.formula import VARIABLE, Formula, apply
from mapper.ir.sizes import MAX_NORMALIZED_ELEMENTS, MAX_REDUCED_PIXELS
from snapshot_format import operators as ops
from snapshot_format.numbers import CHANNELS, ROWS, WIDTH, Axis

Function = Literal["mean", "sum", "max", "min"]
_JOINS: Final[dict[Function, Literal["add", "max", "min"]]] = {"mean": "add", "sum": "add", "max": "max", "min": "min"}


def separated(builder: Builder, operand: Operand, axes: Collection[int]) -> Strided:
    """The value in a layout in which `axes` can be reduced, which its later consumers are likely to need too."""
    view = builder.view(operand)
    if _pixels_reduced_first(view, axes):
        return view
    view = builder.materialize(view, layout_separating(view, axes))
    builder.rebind(operand, view)
    return view


def reduce(builder: Builder, view: Strided, function: Function, axes: Collection[int]) -> Strided:
    """Keeps the reduced axes, at length 1."""
    pixels = _pixels_reduced_first(view, axes)
    if not pixels:
        return _reduce_together(builder, view, function, axes)
    layout = nearest_layout(view)
    parts = [part for axis in range(view.rank) for part in layout.parts_of(axis)]
    in_parts = builder.reshape(view, [part.extent for part in parts])
    result = _reduce_together(builder, in_parts, function, [parts.index(part) for part in pixels])
    result = reduce(builder, result, function, [index for index, part in enumerate(parts) if part.axis in axes])
    return builder.reshape(result, _reduced_shape(view, axes))


def _reduced_shape(view: Strided, axes: Collection[int]) -> list[int]:
    return [1 if axis in axes else size for axis, size in enumerate(view.shape)]


def _pixels_reduced_first(view: Strided, axes: Collection[int]) -> list[AxisPart]:
    """A large reduction over pixels and channels, as in a GroupNorm, reduces the pixels in place, with no move."""
    if math.prod(view.shape[axis] for axis in axes) <= MAX_NORMALIZED_ELEMENTS:
        return []
    layout = nearest_layout(view)
    whole = (group for group in layout.groups[:CHANNELS] if all(part.axis in axes for part in group))
    pixels = [part for group in whole for part in group]
    return pixels if len(pixels) < sum(part.axis in axes for part in layout.parts) else []


def _reduce_together(builder: Builder, view: Strided, function: Function, axes: Collection[int]) -> Strided:
    layout = layout_separating(view, axes)
    npu_axes = layout.npu_axes_of(axes)
    if not npu_axes:
        return view
    shape = layout.tensor_shape
    pixels = [axis for axis in npu_axes if axis != CHANNELS]
    too_long = len(pixels) == 1 and shape[pixels[0]] > MAX_REDUCED_PIXELS
    if too_long or (CHANNELS in npu_axes and shape[CHANNELS] > MAX_NORMALIZED_ELEMENTS):
        return _in_two_steps(builder, view, function, axes)
    large = len(pixels) == 2 and shape[ROWS] * shape[WIDTH] > MAX_REDUCED_PIXELS
    passes: list[tuple[Axis, ...]] = [npu_axes[1:], (ROWS,)] if large else [npu_axes]
    tensor = builder.arrange(view, layout)
    for reduced in passes:
        rows, width, channels = (1 if axis in reduced else shape[axis] for axis in NPU_AXES)
        shape = (rows, width, channels)
        tensor = builder.emit(ops.Reduce(function, reduced), [tensor], shape)
    return layout.without(axes).view(tensor)


def _in_two_steps(builder: Builder, view: Strided, function: Function, axes: Collection[int]) -> Strided:
    """In blocks, and then over the blocks. A length with no fitting divisor leaves a rest, which joins at the end."""
    kept = [axis for axis in range(view.rank) if axis not in axes]
    sizes, last, count = [view.shape[axis] for axis in kept], len(kept), math.prod(view.shape[axis] for axis in axes)
    root = math.isqrt(count)
    block = next((each for each in range(root, count // MAX_REDUCED_PIXELS, -1) if count % each == 0), root)
    line, even = builder.reshape(view.transposed([*kept, *axes]), [*sizes, count]), count - count % block
    blocks = builder.reshape(builder.slice(line, last, range(even)), [*sizes, even // block, block])
    result = builder.reshape(
        reduce(builder, reduce(builder, blocks, function, [last + 1]), function, [last]), [*sizes, 1]
    )
    if even < count:
        rest = reduce(builder, builder.slice(line, last, range(even, count)), function, [last])
        if function == "mean":
            result = elementwise(builder, "mul", result, literal(even / count))
            rest = elementwise(builder, "mul", rest, literal(1 - even / count))
        result = elementwise(builder, _JOINS[function], result, rest)
    return builder.reshape(result, _reduced_shape(view, axes))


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
    "ReduceLogSum": (None, "sum", apply("log", VARIABLE)),
}
"""What is applied before the reduction, the reduction, and what is applied after."""


def reduced_axes(node: Node) -> list[int]:
    rank = node.input(0).rank
    if node.kind.startswith("Global"):
        return list(range(2, rank))
    return sorted(set(node.axes(1) or ([] if node.attribute("noop_with_empty_axes") else range(rank))))


@rule(*_REDUCTIONS, becomes="A reduction; two for a very large map")
def _reduce(builder: Builder, node: Node) -> Strided:
    return _between_lookups(builder, node, *_REDUCTIONS[node.kind])


def _between_lookups(
    builder: Builder, node: Node, before: Formula | None, function: Function, after: Formula | None
) -> Strided:
    axes = reduced_axes(node)
    view = separated(builder, node.input(0), axes)
    view = reduce(builder, view if before is None else lookup(builder, view, before), function, axes)
    return builder.reshape(view if after is None else lookup(builder, view, after), node.output.shape)


@limit("p must be positive")
def positive_power(node: Node) -> str | None:
    return None if node.attribute("p", 2) > 0 else f"it is {node.attribute('p')}"


def power_and_root(node: Node) -> tuple[Formula, Formula]:
    """What comes before and after the sum of a p-norm."""
    power, magnitude = node.attribute("p", 2), apply("abs", VARIABLE)
    if power == 1:
        return magnitude, VARIABLE
    # Rounding may leave a sum of zeros just below zero.
    return apply("pow", magnitude, power), apply("pow", apply("max", VARIABLE, 0), 1 / power)


@rule("GlobalLpPool", becomes="A reduction between two lookups", limits=[positive_power])
def _global_norm(builder: Builder, node: Node) -> Strided:
    power, root = power_and_root(node)
    return _between_lookups(builder, node, power, "sum", root)


@rule("ReduceLogSumExp", becomes="Two reductions and elementwise layers")
def _log_sum_exp(builder: Builder, node: Node) -> Strided:
    axes = reduced_axes(node)
    view = separated(builder, node.input(0), axes)
    peak = reduce(builder, view, "max", axes)
    powers = lookup(builder, elementwise(builder, "sub", view, peak), apply("exp", VARIABLE))
    rest = lookup(builder, reduce(builder, powers, "sum", axes), apply("log", VARIABLE))
    return builder.reshape(elementwise(builder, "add", rest, peak), node.output.shape)


@rule("ReduceProd", becomes="Elementwise layers, each of which halves an axis")
def _product(builder: Builder, node: Node) -> Strided:
    view = builder.view(node.input(0))
    for axis in reduced_axes(node):
        odd_ones = []
        while (size := view.shape[axis]) > 1:
            half = size // 2
            odd_ones += [builder.slice(view, axis, range(size - 1, size))] if size % 2 else []
            first, second = (builder.slice(view, axis, range(start, start + half)) for start in (0, half))
            view = elementwise(builder, "mul", first, second)
        for each in odd_ones:
            view = elementwise(builder, "mul", view, each)
    return builder.reshape(view, node.output.shape)
