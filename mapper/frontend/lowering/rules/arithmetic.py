"""Arithmetic on two tensors, with broadcasting."""

import functools
from collections.abc import Iterable, Sequence
from typing import Final

import numpy as np

from mapper.frontend.lowering.builder import Builder, Source, bounded, literal
from mapper.frontend.lowering.layout import NPU_AXES, AxisPart, Layout, nearest_layout
from mapper.frontend.lowering.rule import rule
from mapper.frontend.lowering.rules.activations import lookup
from mapper.frontend.lowering.strided import Strided
from mapper.frontend.model import Array, Node, Operand
from mapper.ir.formula import VARIABLE, BinaryFunction, binary
from snapshot_format import operators as ops
from snapshot_format.numbers import CHANNELS, ROWS, WIDTH

_FUNCTIONS: Final[dict[str, BinaryFunction]] = {
    "Add": "add", "Sub": "sub", "Mul": "mul", "Div": "div", "Max": "max", "Min": "min", "PRelu": "prelu",
    "Sum": "add", "Mean": "add",
}  # fmt: skip


def elementwise(builder: Builder, function: BinaryFunction, first: Source, second: Source) -> Strided:
    shape = np.broadcast_shapes(first.shape, second.shape)
    if isinstance(first, Strided) and (scalar := _uniform(second)) is not None:
        return lookup(builder, first, binary(function, VARIABLE, scalar)).broadcast(shape)
    if isinstance(second, Strided) and (scalar := _uniform(first)) is not None:
        return lookup(builder, second, binary(function, scalar, VARIABLE)).broadcast(shape)
    if isinstance(first, Operand) and isinstance(second, Operand):
        first = builder.view(first)
    sources = [_compact(source, len(shape)) for source in (first, second)]
    core = np.broadcast_shapes(*(source.shape for source in sources))
    layouts = [nearest_layout(source) for source in sources if isinstance(source, Strided)]
    layout = _cheapest(builder, [_completed(each, core, layouts) for each in layouts], sources)
    inputs = [builder.arrange(source, layout, broadcast=True) for source in sources]
    if np.broadcast_shapes(*(builder.tensors[name].shape for name in inputs)) != layout.tensor_shape:
        inputs[0] = builder.arrange(sources[0], layout)
    return layout.view(builder.emit(ops.Elementwise(function), inputs, layout.tensor_shape)).broadcast(shape)


def _cheapest(builder: Builder, layouts: Iterable[Layout], sources: Sequence[Source]) -> Layout:
    """The layout that the sources reach with the fewest Moves, then the least data, then the simplest."""

    def cost(layout: Layout) -> tuple[int, int, int]:
        costs = [builder.cost(source, layout, broadcast=True) for source in sources]
        return sum(moves for moves, _ in costs), sum(size for _, size in costs), len(layout.parts)

    return min(layouts, key=cost)


def _uniform(source: Source) -> float | None:
    if isinstance(source, Strided) or source.data is None or source.data.min() != source.data.max():
        return None
    return float(bounded(source.data.ravel()[:1]).item())


def _compact(source: Source, rank: int) -> Source:
    """At the full rank, with length 1 along the axes where it only repeats."""
    if isinstance(source, Strided):
        return source.with_rank(rank).without_repeats()
    values: Array = source.values.reshape((1,) * (rank - source.rank) + source.shape)
    for axis in range(rank):
        if values.shape[axis] > 1 and (values == (front := values.take([0], axis))).all():
            values = front
    return Operand.constant(source.name, values, source.codes)


def _completed(layout: Layout, shape: Sequence[int], others: Sequence[Layout]) -> Layout:
    """Adds the axes along which a view is broadcast: where another operand has them, or on an NPU axis of their own."""
    free = [axis for axis in NPU_AXES if not layout.groups[axis]]
    missing = [axis for axis, size in enumerate(shape) if size > 1 and not layout.parts_of(axis)]
    for other in others:
        for part in reversed(other.parts):
            if part.axis in missing and all(other.npu_axis_of(each) in free for each in other.parts_of(part.axis)):
                layout = layout.with_leading(part, other.npu_axis_of(part))
    for axis in reversed([axis for axis in missing if not layout.parts_of(axis)]):
        empty = [each for each in (CHANNELS, ROWS, WIDTH) if not layout.groups[each]]
        layout = layout.with_leading(AxisPart(axis, 1, shape[axis]), (empty or free or [ROWS])[0])
    return layout


@rule(
    *_FUNCTIONS,
    becomes="An elementwise stage behind the layer before it. Constants for each channel fold into a convolution",
    data_inputs=None,
)
def _arithmetic(builder: Builder, node: Node) -> Strided:
    first, *others = (builder.source(operand) for operand in node.inputs)
    result = builder.view(
        functools.reduce(functools.partial(elementwise, builder, _FUNCTIONS[node.kind]), others, first)
    )
    return elementwise(builder, "div", result, literal(len(node.inputs))) if node.kind == "Mean" else result
