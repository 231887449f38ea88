"""Matrix products: a convolution where one side is a constant matrix, else a matmul."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mapper.frontend.blocks import BlockCodes, of_packed_bytes
from mapper.frontend.lowering.builder import Builder, Source, literal
from mapper.frontend.lowering.filters import Filters
from mapper.frontend.lowering.layout import AxisPart, Layout, nearest_layout, whole_axes
from mapper.frontend.lowering.rule import limit, one_of, rule
from mapper.frontend.lowering.rules.arithmetic import elementwise
from mapper.frontend.lowering.strided import Strided
from mapper.frontend.model import Array, Node, Operand
from mapper.ir.graph import BlockWeights
from snapshot_format import operators as ops
from snapshot_format.numbers import CHANNELS, ROWS, WIDTH


def dense(builder: Builder, view: Strided, axis: int, filters: Filters, outputs: int) -> Strided:
    """Replaces `axis` by its products with the rows of a matrix: here `filters.arrange` gives (outputs, inputs).

    Where the axis is a flattened map, the weights are permuted to match it, and the window covers it.
    """
    codes, is_quantized = filters.constant.blocks, builder.tensors[view.tensor].given_type is not None
    # With one scale for each channel, a quantized model's own integer kernels need no unpacking.
    if codes and codes.runs_along(filters.arrange) and not (is_quantized and codes.scales.shape[1] == 1):
        return block_dense(builder, view, axis, codes, filters.bias, filters.factor)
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
    operator, name = ops.Conv(ops.Window(window[:2])), filters.constant.name
    return result.view(builder.emit(operator, [source], result.tensor_shape, weights=weights, weights_name=name))


def block_dense(
    builder: Builder, view: Strided, axis: int, codes: BlockCodes, bias: Array | None, factor: float = 1.0
) -> Strided:
    """Like `dense`. The blocks keep their order, so the axis must lie along the channels, and alone."""
    layout, outputs = nearest_layout(view), len(codes.values)
    if layout.groups[CHANNELS] != (AxisPart(axis, 1, view.shape[axis]),):
        layout = _on_channels(view, axis)
    result = layout.without([axis]).with_leading(AxisPart(axis, 1, outputs), CHANNELS)
    shifts = np.broadcast_to(0 if bias is None else bias, outputs).astype(np.float32)
    scales = codes.scales * np.float32(factor)
    weights = BlockWeights(codes.values[:, None, None], scales, codes.zero_points, shifts, codes.size)
    operator = ops.Conv(blocks=codes.storage())
    return result.view(builder.emit(operator, [builder.arrange(view, layout)], result.tensor_shape, weights=weights))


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
    second, group = _without_repeated_heads(second, batch)
    distinct = (*batch[:-1], *(size // group for size in batch[-1:]))
    right, right_packed, transposed = _operand(builder, second, distinct, [(last - 1, last), (last, last - 1)])
    # Attention's second product feeds a dense layer, which wants the heads side by side.
    packed = heads > 1 and (right_packed or group > 1) and not transposed
    layout = _matrices((*batch, first.shape[-2], second.shape[-1]), last - 1, last, packed)
    operator = ops.MatMul(heads, transposed, (left_packed, right_packed, packed), group=group)
    return layout.view(builder.emit(operator, [left, right], layout.tensor_shape))


def _without_repeated_heads(second: Source, batch: Sequence[int]) -> tuple[Source, int]:
    """Where heads in a row repeat one matrix, as grouped queries do: the distinct matrices, and the heads for each."""
    if isinstance(second, Operand) or not batch or second.shape[-3:-2] != tuple(batch[-1:]):
        return second, 1
    heads = second.axes[-3]
    if not heads or heads[-1][1]:
        return second, 1
    return replace(second, axes=(*second.axes[:-3], heads[:-1], *second.axes[-2:])), heads[-1][0]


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


@limit("it must have no g_idx")
def _blocks_in_order(node: Node) -> str | None:
    return None if node.optional(4) is None else "it has"


@rule(
    "com.microsoft.MatMulNBits",
    becomes="A convolution whose weights stay packed",
    limits=[one_of("bits", 4, 2, 8), one_of("weight_prepacked", 0), _blocks_in_order],
)
def _matmul_n_bits(builder: Builder, node: Node) -> Strided:
    sizes = node.attribute("N"), node.attribute("K"), node.attribute("block_size"), node.attribute("bits", 4)
    codes = of_packed_bytes(node.input(1).values, node.input(2).values, node.constant(3), *sizes)
    return block_dense(builder, builder.view(node.input(0)), node.input(0).rank - 1, codes, node.constant(5))
