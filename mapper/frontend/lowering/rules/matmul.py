"""Matrix products: a convolution where one side is a constant matrix, else a matmul."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mapper.frontend.lowering.builder import Builder, Source, literal
from mapper.frontend.lowering.filters import Filters
from mapper.frontend.lowering.layout import AxisPart, Layout, nearest_layout, whole_axes
from mapper.frontend.lowering.rule import rule
from mapper.frontend.lowering.rules.arithmetic import elementwise
from mapper.frontend.lowering.strided import Strided
from mapper.frontend.model import Array, Node, Operand
from snapshot_format import operators as ops
from snapshot_format.numbers import CHANNELS, ROWS, WIDTH


def dense(builder: Builder, view: Strided, axis: int, filters: Filters, outputs: int) -> Strided:
    """Replaces `axis` by its products with the rows of a matrix: here `filters.arrange` gives (outputs, inputs).

    Where the axis is a flattened map, the weights are permuted to match it, and the window covers it.
    """
    layout = nearest_layout(view)
    if any(part.axis != axis for part in layout.groups[CHANNELS]) or layout.npu_axes_of([axis]) is None:
        layout = _on_channels(view, axis)
    covered = layout.npu_axes_of([axis]) or ()
    shape = layout.tensor_shape
    window = (shape[ROWS] if ROWS in covered else 1, shape[WIDTH] if WIDTH in covered else 1, shape[CHANNELS])
    in_order = layout.parts_of(axis)
    order = [1 + in_order.index(part) for part in layout.parts if part.axis == axis]
    result = layout.without([axis]).with_leading(AxisPart(axis, 1, outputs), CHANNELS)
    source = builder.arrange(view, layout)

    def arrange(values: Array) -> Array:
        matrix = filters.arrange(values).reshape(outputs, *(part.extent for part in in_order))
        return matrix.transpose(0, *order).reshape(outputs, *window)

    weights = replace(filters, arrange=arrange).weights(builder.tensors[source].given_type)
    return result.view(builder.emit(ops.Conv(ops.Window(window[:2])), [source], result.tensor_shape, weights=weights))


def _on_channels(view: Strided, axis: int) -> Layout:
    rows, width, channels = ([each for each in group if each != axis] for group in whole_axes(view))
    first, second, third = sorted((rows, width, channels), key=lambda group: not group)
    return Layout.of_axes(view.shape, first + third, second, [axis])


def matmul(builder: Builder, first: Source, second: Source) -> Strided:
    """Both have at least two axes."""
    rank = max(first.rank, second.rank)
    if isinstance(second, Operand) and second.size == math.prod(second.shape[-2:]):
        filters = Filters(second, lambda values: values.reshape(values.shape[-2:]).T)
        return dense(builder, builder.view(first).with_rank(rank), rank - 1, filters, second.shape[-1])
    if isinstance(first, Operand) and first.size == math.prod(first.shape[-2:]):
        filters = Filters(first, lambda values: values.reshape(values.shape[-2:]))
        return dense(builder, builder.view(second).with_rank(rank), rank - 2, filters, first.shape[-2])
    batch = np.broadcast_shapes(first.shape[:-2], second.shape[:-2])
    heads, last = math.prod(batch), rank - 1
    left, left_packed, _ = _operand(builder, first, batch, [(last - 1, last)])
    right, right_packed, transposed = _operand(builder, second, batch, [(last - 1, last), (last, last - 1)])
    # Attention's second product feeds a dense layer, which wants the heads side by side.
    packed = heads > 1 and right_packed and not transposed
    layout = _matrices((*batch, first.shape[-2], second.shape[-1]), last - 1, last, packed)
    operator = ops.MatMul(heads, transposed, (left_packed, right_packed, packed))
    return layout.view(builder.emit(operator, [left, right], layout.tensor_shape))


def _matrices(shape: Sequence[int], rows: int, channels: int, packed: bool) -> Layout:
    heads = list(range(len(shape) - 2))
    return Layout.of_axes(shape, [rows], [] if packed else heads, [*heads, channels] if packed else [channels])


def _operand(
    builder: Builder, source: Source, batch: Sequence[int], orders: Sequence[tuple[int, int]]
) -> tuple[str, bool, bool]:
    """The tensor that is cheapest to reach, whether it is packed, and whether it is transposed."""
    shared = math.prod(source.shape[:-2]) == 1
    shape = (*([1] * len(batch) if shared else batch), *source.shape[-2:])
    choices = [
        (packed, order) for packed in ([True, False] if math.prod(shape[:-2]) > 1 else [False]) for order in orders
    ]
    innermost = nearest_layout(source.with_rank(len(shape))).parts[-1:] if isinstance(source, Strided) else ()

    def cost(choice: tuple[bool, tuple[int, int]]) -> tuple[tuple[int, int], bool]:
        packed, (rows, channels) = choice
        transposes = any(part.axis != channels for part in innermost)
        return builder.cost(source, _matrices(shape, rows, channels, packed)), transposes

    packed, order = min(choices, key=cost)
    return builder.arrange(source, _matrices(shape, *order, packed)), packed, order[0] > order[1]


def reshaped_source(builder: Builder, source: Source, shape: Sequence[int]) -> Source:
    return builder.reshape(source, shape) if isinstance(source, Strided) else source.reshaped(shape)


@rule("MatMul", becomes="A convolution if one side is a constant matrix, else a matmul", data_inputs=None)
def _matmul(builder: Builder, node: Node) -> Strided:
    first, second = (builder.source(operand) for operand in node.inputs)
    if first.rank == 1:
        first = reshaped_source(builder, first, (1, *first.shape))
    if second.rank == 1:
        second = reshaped_source(builder, second, (*second.shape, 1))
    return builder.reshape(matmul(builder, first, second), node.output.shape)


@rule("Gemm", becomes="A convolution if one side is constant, else a matmul", data_inputs=None)
def _gemm(builder: Builder, node: Node) -> Strided:
    first, second = (builder.source(node.input(position)) for position in (0, 1))
    first = first.transposed((1, 0)) if node.attribute("transA") else first
    second = second.transposed((1, 0)) if node.attribute("transB") else second
    alpha, beta, addend = node.attribute("alpha", 1.0), node.attribute("beta", 1.0), node.optional(2)
    if isinstance(second, Operand):
        bias = None
        if addend is not None and addend.data is not None and math.prod(addend.shape[:-1]) == 1:
            bias, addend = addend.data.ravel().astype(np.float64) * beta, None
        result = dense(builder, builder.view(first), 1, Filters(second, np.transpose, bias, alpha), second.shape[1])
    else:
        result = matmul(builder, first, second)
        result = result if alpha == 1 else elementwise(builder, "mul", result, literal(alpha))
    if addend is None or beta == 0:
        return result
    if addend.data is not None:
        return elementwise(builder, "add", result, literal(addend.data.astype(np.float64) * beta))
    scaled = builder.view(addend) if beta == 1 else elementwise(builder, "mul", builder.view(addend), literal(beta))
    return elementwise(builder, "add", result, scaled)
