"""MaxPool and AveragePool."""

import numpy as np

from mapper.frontend.model import Node
from mapper.lowering.builder import Builder
from mapper.lowering.rule import limit, rule, single_output
from mapper.lowering.rules.reduction import reduce
from mapper.lowering.rules.windows import (
    Geometry,
    few_images,
    geometry_of,
    natural_pads,
    one_or_two_dimensions,
    pair,
    slide,
)
from mapper.lowering.strided import Strided
from snapshot_format import operators as ops
from snapshot_format.numbers import Shape


def _geometry(node: Node) -> Geometry:
    return geometry_of(node, tuple(node.attribute("kernel_shape")))


@limit("the window must fit the padded input, and always touch the input")
def _windows_touch(node: Node) -> str | None:
    geometry = _geometry(node)
    window = geometry.window
    for axis, size in enumerate(pair(node.input(0).shape[2:], 1)):
        reach = (window.size[axis] - 1) * window.dilation[axis] + 1
        overhang = window.stride[axis] - 1 if node.attribute("ceil_mode") else 0
        if reach > window.pad_before[axis] + size + geometry.pad_after[axis] + overhang:
            return f"it spans {reach} along axis {axis + 2}"
        starts = np.arange(geometry.output[axis]) * window.stride[axis] - window.pad_before[axis]
        skipped = np.maximum(-(starts // window.dilation[axis]), 0)
        empty = np.flatnonzero((skipped >= window.size[axis]) | (starts + skipped * window.dilation[axis] >= size))
        if empty.size:
            return f"window {empty[0]} of axis {axis + 2} lies wholly in the padding"
    return None


@limit("SAME padding needs a window with no dilation that is at least as large as its stride")
def _plain_same_padding(node: Node) -> str | None:
    """onnxruntime pads these otherwise than ONNX says, and differently from kernel to kernel."""
    geometry, image = _geometry(node), pair(node.input(0).shape[2:], 1)
    window = geometry.window
    short = any((geometry.output[i] - 1) * window.stride[i] + window.size[i] < image[i] - 1 for i in (0, 1))
    if node.attribute("auto_pad", "NOTSET").startswith("SAME") and (short or window.dilation != (1, 1)):
        return f"it has size {window.size}, stride {window.stride} and dilation {window.dilation}"
    return None


@rule(
    "MaxPool",
    "AveragePool",
    becomes="A pool; a reduction if one window covers the input",
    limits=[single_output, one_or_two_dimensions, few_images, natural_pads, _windows_touch, _plain_same_padding],
)
def _pool(builder: Builder, node: Node) -> Strided:
    view, geometry = builder.view(node.input(0)), _geometry(node)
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

    return slide(builder, view, geometry, view.shape[1], emit)
