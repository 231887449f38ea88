"""Softmax and the normalisations."""

from collections.abc import Collection

import msgspec
import numpy as np

from mapper.frontend.lowering.builder import Builder, Source, literal
from mapper.frontend.lowering.filters import Filters
from mapper.frontend.lowering.layout import layout_separating, nearest_layout
from mapper.frontend.lowering.rule import limit, one_of, rule, single_output
from mapper.frontend.lowering.rules.activations import lookup
from mapper.frontend.lowering.rules.arithmetic import elementwise
from mapper.frontend.lowering.rules.matmul import dense
from mapper.frontend.lowering.rules.reduction import reduce, separated
from mapper.frontend.lowering.strided import Strided
from mapper.frontend.model import Array, Node, Operand
from mapper.ir.formula import NO_EPSILON, VARIABLE, apply
from mapper.ir.graph import FloatWeights
from mapper.ir.sizes import normalizes_at_once
from snapshot_format import operators as ops
from snapshot_format.numbers import CHANNELS


def _in_one_layer(
    builder: Builder, view: Strided, axes: Collection[int], like: ops.Softmax | ops.Normalize
) -> Strided | None:
    layout = layout_separating(view, axes)
    npu_axes = layout.npu_axes_of(axes)
    if not npu_axes or not normalizes_at_once(layout.tensor_shape, npu_axes):
        return None
    operator = msgspec.structs.replace(like, axes=npu_axes)
    return layout.view(builder.emit(operator, [builder.arrange(view, layout)], layout.tensor_shape))


def softmax(builder: Builder, view: Strided, axes: Collection[int]) -> Strided:
    if (result := _in_one_layer(builder, view, axes, ops.Softmax(()))) is not None:
        return result
    powers = lookup(builder, _below_peak(builder, view, axes), apply("exp", VARIABLE))
    return elementwise(builder, "div", powers, reduce(builder, powers, "sum", axes))


def _below_peak(builder: Builder, view: Strided, axes: Collection[int]) -> Strided:
    return elementwise(builder, "sub", view, reduce(builder, view, "max", axes))


def normalize(
    builder: Builder, view: Strided, axes: Collection[int], epsilon: float, subtract_mean: bool = True
) -> Strided:
    if (result := _in_one_layer(builder, view, axes, ops.Normalize((), epsilon, subtract_mean))) is not None:
        return result
    if subtract_mean:
        view = elementwise(builder, "sub", view, reduce(builder, view, "mean", axes))
    return elementwise(builder, "mul", view, _inverse_rms(builder, view, axes, epsilon))


def _inverse_rms(builder: Builder, view: Strided, axes: Collection[int], epsilon: float) -> Strided:
    mean_square = reduce(builder, lookup(builder, view, VARIABLE * VARIABLE), "mean", axes)
    return lookup(builder, mean_square, apply("pow", VARIABLE + epsilon, -0.5))


@rule("Softmax", becomes="A softmax, in BF16; reductions and elementwise layers if very large")
def _softmax(builder: Builder, node: Node) -> Strided:
    return softmax(builder, builder.view(node.input(0)), node.softmax_axes())


@rule("LogSoftmax", becomes="Two reductions and elementwise layers")
def _log_softmax(builder: Builder, node: Node) -> Strided:
    axes = node.softmax_axes()
    shifted = _below_peak(builder, separated(builder, node.input(0), axes), axes)
    total = reduce(builder, lookup(builder, shifted, apply("exp", VARIABLE)), "sum", axes)
    return elementwise(builder, "sub", shifted, lookup(builder, total, apply("log", VARIABLE)))


def _scale_and_shift(builder: Builder, view: Strided, scale: Source, shift: Source | None) -> Strided:
    view = elementwise(builder, "mul", view, scale)
    return view if shift is None else elementwise(builder, "add", view, shift)


@rule(
    "LayerNormalization",
    "RMSNormalization",
    "SimplifiedLayerNormalization",
    becomes="A normalisation in BF16, then elementwise stages. The spelled-out forms become the same",
    data_inputs=None,
)
def _layer_norm(builder: Builder, node: Node) -> list[Strided]:
    axes, epsilon = range(node.axis(-1), node.input(0).rank), node.attribute("epsilon", 1e-5)
    view, centred, shift = separated(builder, node.input(0), axes), node.kind == "LayerNormalization", node.optional(2)
    normal = normalize(builder, view, axes, epsilon, centred)
    results = [_scale_and_shift(builder, normal, builder.source(node.input(1)), shift and builder.source(shift))]
    if len(node.outputs) > 1:
        statistics = [reduce(builder, view, "mean", axes)] if centred else []
        deviations = elementwise(builder, "sub", view, statistics[0]) if centred else view
        statistics.append(_inverse_rms(builder, deviations, axes, epsilon))
        results += [each for each, name in zip(statistics, node.proto.output[1:], strict=False) if name]
    return results


@rule("LRN", becomes="A lookup, a convolution that sums neighbouring channels, and elementwise stages")
def _local_response(builder: Builder, node: Node) -> Strided:
    view, size = builder.view(node.input(0)), node.attribute("size")
    offsets = np.arange(view.shape[1]) - np.arange(view.shape[1])[:, None]
    band = literal(((-((size - 1) // 2) <= offsets) & (offsets <= size // 2)).astype(np.float64))
    sums = dense(builder, lookup(builder, view, VARIABLE * VARIABLE), 1, Filters(band, np.asarray), view.shape[1])
    base = VARIABLE * (node.attribute("alpha", 1e-4) / size) + node.attribute("bias", 1.0)
    return elementwise(builder, "mul", view, lookup(builder, sums, apply("pow", base, -node.attribute("beta", 0.75))))


@rule(
    "LpNormalization",
    becomes="A normalisation in BF16; for p = 1, a reduction and a division",
    limits=[one_of("p", 2, 1)],
)
def _unit_length(builder: Builder, node: Node) -> Strided:
    view, axis = builder.view(node.input(0)), node.axis(-1)
    if node.attribute("p") == 1:
        length = reduce(builder, lookup(builder, view, apply("abs", VARIABLE)), "sum", [axis])
        return elementwise(builder, "div", view, lookup(builder, length, minimum=NO_EPSILON))
    normal = normalize(builder, view, [axis], NO_EPSILON, subtract_mean=False)
    return lookup(builder, normal, VARIABLE * view.shape[axis] ** -0.5)


@rule("MeanVarianceNormalization", becomes="A normalisation in BF16")
def _standardise(builder: Builder, node: Node) -> Strided:
    axes = sorted({axis % node.output.rank for axis in node.attribute("axes", (0, 2, 3))})
    return normalize(builder, separated(builder, node.input(0), axes), axes, NO_EPSILON)


def _by_channel(values: Array, rank: int) -> Operand:
    return literal(values.reshape((-1,) + (1,) * (rank - 2)))


@rule("InstanceNormalization", "GroupNormalization", becomes="A normalisation in BF16, then elementwise stages")
def _group_norm(builder: Builder, node: Node) -> Strided:
    view = builder.view(node.input(0))
    images, channels, *pixels = shape = view.shape
    groups = node.attribute("num_groups", channels)
    grouped = builder.reshape(view, (images, groups, channels // groups, *pixels))
    normal = normalize(builder, grouped, range(2, grouped.rank), node.attribute("epsilon", 1e-5))
    scale, shift = (np.repeat(node.input(i).values, channels // node.input(i).size) for i in (1, 2))
    return _scale_and_shift(
        builder, builder.reshape(normal, shape), _by_channel(scale, view.rank), _by_channel(shift, view.rank)
    )


@limit("its statistics must be one number a channel, with a positive variance")
def _channel_statistics(node: Node) -> str | None:
    channels = node.input(0).shape[1:2]
    odd = next((each for each in node.inputs[1:] if each.shape != channels), None)
    if odd is not None:
        return f"{odd.name!r} has shape {odd.shape}"
    least = float(node.input(4).values.min()) + node.attribute("epsilon", 1e-5)
    return None if least > 0 else f"a variance is {least:g}"


@rule(
    "BatchNormalization",
    becomes="Part of the convolution before it, else a depthwise convolution",
    limits=[one_of("training_mode", 0), single_output, _channel_statistics],
)
def _batch_norm(builder: Builder, node: Node) -> Strided:
    gain, bias, mean, variance = (np.asarray(node.constant(position), np.float64) for position in range(1, 5))
    factor = gain / np.sqrt(variance + node.attribute("epsilon", 1e-5))
    view = builder.view(node.input(0))
    scale, shift = _by_channel(factor, view.rank), _by_channel(bias - mean * factor, view.rank)
    layout = nearest_layout(view)
    if any(layout.npu_axis_of(part) != CHANNELS for part in layout.parts_of(1)):
        return _scale_and_shift(builder, view, scale, shift)
    channels = layout.tensor_shape[CHANNELS]
    scales, shifts = (np.broadcast_to(layout.arrange(each.values).ravel(), channels) for each in (scale, shift))
    weights = FloatWeights(scales.astype(np.float32).reshape(channels, 1, 1, 1), shifts.astype(np.float32))
    source = builder.arrange(view, layout)
    return layout.view(builder.emit(ops.Conv(groups=channels), [source], layout.tensor_shape, weights=weights))
