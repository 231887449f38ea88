"""MaxPool, AveragePool and LpPool."""

import itertools
from collections.abc import Iterator

import numpy as np

from mapper.frontend.lowering.builder import Builder, literal
from mapper.frontend.lowering.filters import Filters
from mapper.frontend.lowering.rule import limit, rule, single_output
from mapper.frontend.lowering.rules.activations import lookup
from mapper.frontend.lowering.rules.reduction import positive_power, power_and_root, reduce
from mapper.frontend.lowering.rules.sliding import convolve
from mapper.frontend.lowering.rules.windows import (
    Geometry,
    along_each_axis,
    geometries_of,
    nonnegative_pads,
    pair,
    share_a_layer,
    slide,
    up_to_three_dimensions,
)
from mapper.frontend.lowering.strided import Strided
from mapper.frontend.model import Node
from snapshot_format import operators as ops
from snapshot_format.numbers import Shape


def _geometries(node: Node) -> list[Geometry]:
    return geometries_of(node, node.attribute("kernel_shape"))


def _along_each_axis(node: Node) -> Iterator[tuple[int, int, Geometry]]:
    """Each spatial axis, its length, and a geometry that has it as its rows."""
    return zip(itertools.count(2), node.input(0).shape[2:], along_each_axis(_geometries(node)))


@limit("the window must fit the padded input, and always touch the input")
def _windows_read_input(node: Node) -> str | None:
    for axis, size, geometry in _along_each_axis(node):
        window = geometry.window
        reach = (window.size[0] - 1) * window.dilation[0] + 1
        overhang = window.stride[0] - 1 if node.attribute("ceil_mode") else 0
        if reach > window.pad_before[0] + size + geometry.pad_after[0] + overhang:
            return f"it spans {reach} along axis {axis}"
        starts = np.arange(geometry.output[0]) * window.stride[0] - window.pad_before[0]
        skipped = np.maximum(-(starts // window.dilation[0]), 0)
        empty = np.flatnonzero((skipped >= window.size[0]) | (starts + skipped * window.dilation[0] >= size))
        if empty.size:
            return f"window {empty[0]} of axis {axis} lies wholly in the padding"
    return None


@limit("SAME padding needs a window with no dilation that is at least as large as its stride")
def _plain_same_padding(node: Node) -> str | None:
    """onnxruntime pads these otherwise than ONNX says, and differently from kernel to kernel."""
    for _, size, geometry in _along_each_axis(node) if node.attribute("auto_pad", "").startswith("SAME") else ():
        window = geometry.window
        if (geometry.output[0] - 1) * window.stride[0] + window.size[0] < size - 1 or window.dilation[0] > 1:
            return f"it has size {window.size[0]}, stride {window.stride[0]} and dilation {window.dilation[0]}"
    return None


@rule(
    "MaxPool",
    "AveragePool",
    becomes="A pool; a reduction if one window covers the input",
    limits=[single_output, up_to_three_dimensions, nonnegative_pads, _windows_read_input, _plain_same_padding],
)
def _pool(builder: Builder, node: Node) -> Strided:
    view, geometries = builder.view(node.input(0)), _geometries(node)
    if view.rank < 5:
        return _pool_images(builder, node, view, geometries[0])
    # A volume is pooled plane by plane, and then along its depth: an average's divisor is the product of the counts.
    (samples, channels, depth, *plane), (deep, flat) = view.shape, geometries
    if not flat.keeps(tuple(plane)):
        planes = builder.reshape(view.transposed((0, 2, 1, 3, 4)), (samples * depth, channels, *plane))
        pooled = _pool_images(builder, node, planes, flat)
        view = builder.reshape(pooled, (samples, depth, channels, *flat.output)).transposed((0, 2, 1, 3, 4))
    pixels = flat.output[0] * flat.output[1]
    if not deep.rows_only(pixels).keeps((depth, pixels)):
        lines = builder.reshape(view, (samples, channels, depth, pixels))
        view = _pool_images(builder, node, lines, deep.rows_only(pixels))
    return builder.reshape(view, node.output.shape)


@rule(
    "LpPool",
    becomes="A lookup, a depthwise convolution of ones and a lookup",
    limits=[up_to_three_dimensions, nonnegative_pads, positive_power, _windows_read_input, _plain_same_padding],
)
def _lp_pool(builder: Builder, node: Node) -> Strided:
    view, (power, root) = builder.view(node.input(0)), power_and_root(node)
    channels = view.shape[1]
    ones = literal(np.ones((channels, *(*node.attribute("kernel_shape"), 1)[: max(view.rank - 2, 2)], 1)))
    sums = convolve(
        builder, lookup(builder, view, power), _geometries(node), Filters(ones, np.asarray), channels, channels
    )
    return lookup(builder, sums, root)


def _pool_images(builder: Builder, node: Node, view: Strided, geometry: Geometry) -> Strided:
    is_max, window = node.kind == "MaxPool", geometry.window
    unpadded = window.pad_before == geometry.pad_after == (0, 0)
    if unpadded and window.size == pair(view.shape[2:], 1) and window.dilation == (1, 1):
        return reduce(builder, view, "max" if is_max else "mean", range(2, view.rank))

    def emit(source: str, placed: Geometry, _swapped: bool, shape: Shape) -> str:
        if is_max:
            return builder.emit(
                ops.Pool("max", placed.window), [source], shape, given_type=builder.tensors[source].given_type
            )
        counted = (
            (*placed.window.pad_before, *placed.pad_after) if node.attribute("count_include_pad") else (0, 0, 0, 0)
        )
        return builder.emit(ops.Pool("average", placed.window, counted), [source], shape)

    if view.rank == 4 and share_a_layer(view):
        channels = view.shape[0] * view.shape[1]
        pooled = slide(builder, builder.reshape(view, (1, channels, *view.shape[2:])), geometry, channels, emit)
        return builder.reshape(pooled, (*view.shape[:2], *geometry.output))
    return slide(builder, view, geometry, view.shape[1], emit)
