"""Conv."""

import math
from dataclasses import replace

import numpy as np

from mapper.frontend.lowering.builder import Builder
from mapper.frontend.lowering.filters import Filters
from mapper.frontend.lowering.layout import with_channels
from mapper.frontend.lowering.rule import rule
from mapper.frontend.lowering.rules.arithmetic import elementwise
from mapper.frontend.lowering.rules.joining import padded
from mapper.frontend.lowering.rules.matmul import dense, matmul, reshaped_source
from mapper.frontend.lowering.rules.sliding import convolve
from mapper.frontend.lowering.rules.windows import (
    along_each_axis,
    geometries_of,
    nonnegative_pads,
    up_to_three_dimensions,
)
from mapper.frontend.lowering.strided import Strided, simplified
from mapper.frontend.model import Array, Node
from snapshot_format import operators as ops


def planar(weights: Array) -> Array:
    return weights[..., None] if weights.ndim == 3 else weights


def with_computed_bias(builder: Builder, node: Node, result: Strided) -> Strided:
    """Adds the bias, unless that is a constant beside constant weights, and so part of the convolution."""
    bias = node.optional(2)
    if bias is None or (bias.is_constant and node.input(1).is_constant):
        return result
    by_channel = reshaped_source(builder, builder.source(bias), (bias.size,) + (1,) * (result.rank - 2))
    return elementwise(builder, "add", result, by_channel)


@rule(
    "Conv",
    becomes="A convolution. With computed weights, a move that lays out each window, and a matmul",
    limits=[up_to_three_dimensions, nonnegative_pads],
    data_inputs=(0, 1, 2),
)
def _conv(builder: Builder, node: Node) -> Strided:
    lower = _with_constant_weights if node.input(1).is_constant else _with_computed_weights
    return with_computed_bias(builder, node, lower(builder, node))


def _with_constant_weights(builder: Builder, node: Node) -> Strided:
    view, weights, groups = builder.view(node.input(0)), node.input(1), node.attribute("group", 1)
    geometries = geometries_of(node, weights.shape[2:])
    pointwise = all(each.window == ops.Window() for each in geometries)
    if pointwise and groups == 1 and view.shape[2:] == node.output.shape[2:]:
        filters = Filters(weights, lambda values: values.reshape(weights.shape[:2]), node.constant(2))
        return dense(builder, view, 1, filters, weights.shape[0])
    filters = Filters(weights, lambda values: np.moveaxis(planar(values), 1, -1), node.constant(2))
    return convolve(builder, view, geometries, filters, weights.shape[0], groups)


def _with_computed_weights(builder: Builder, node: Node) -> Strided:
    weights, groups = builder.view(node.input(1)), node.attribute("group", 1)
    (images, outputs, *pixels), (_, inputs, *window) = node.output.shape, weights.shape
    spatial, terms = range(3, 3 + len(window)), inputs * math.prod(window)
    windows = builder.reshape(_windows(builder, node, window), (images, groups, inputs, *pixels, *window))
    windows = windows.transposed((0, 1, *spatial, *(axis + len(window) for axis in spatial), 2))
    weights = builder.reshape(weights, (groups, outputs // groups, inputs, *window)).transposed((0, *spatial, 2, 1))
    products = matmul(
        builder,
        builder.reshape(windows, (images, groups, math.prod(pixels), terms)),
        builder.reshape(weights, (groups, terms, outputs // groups)),
    )
    return builder.reshape(products.transposed((0, 1, 3, 2)), node.output.shape)


def _windows(builder: Builder, node: Node, window: list[int]) -> Strided:
    """The input as (images, channels, output positions..., places in the window...): a view that overlaps itself."""
    view, geometries = builder.view(node.input(0)), along_each_axis(geometries_of(node, window))[: len(window)]
    for axis, geometry in enumerate(geometries, 2):
        view = padded(builder, view, axis, geometry.window.pad_before[0], geometry.overhang(view.shape[axis]))
    view = builder.materialize(view, with_channels(view.shape, 1))
    steps = [digits[0][1] if digits else 0 for digits in view.axes[2:]]
    pairs = list(zip(geometries, steps, strict=True))
    positions = (simplified([(each.output[0], step * each.window.stride[0])]) for each, step in pairs)
    places = (simplified([(each.window.size[0], step * each.window.dilation[0])]) for each, step in pairs)
    return replace(view, axes=(*view.axes[:2], *positions, *places))
