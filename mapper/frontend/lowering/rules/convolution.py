"""Conv and ConvTranspose."""

import itertools
import math
from dataclasses import dataclass

import numpy as np

from mapper.frontend.lowering.builder import Builder
from mapper.frontend.lowering.filters import Filters
from mapper.frontend.lowering.rule import rule
from mapper.frontend.lowering.rules.matmul import dense
from mapper.frontend.lowering.rules.sliding import convolve
from mapper.frontend.lowering.rules.windows import (
    Geometry,
    explicit_pads,
    geometries_of,
    nonnegative_pads,
    pair,
    up_to_three_dimensions,
)
from mapper.frontend.lowering.strided import Strided
from mapper.frontend.model import Array, Node
from snapshot_format import operators as ops
from snapshot_format.numbers import ceil_div


def _planar(weights: Array) -> Array:
    return weights[..., None] if weights.ndim == 3 else weights


@rule("Conv", becomes="A convolution", limits=[up_to_three_dimensions, nonnegative_pads])
def _conv(builder: Builder, node: Node) -> Strided:
    view, weights, groups = builder.view(node.input(0)), node.input(1), node.attribute("group", 1)
    geometries = geometries_of(node, weights.shape[2:])
    pointwise = all(each.window == ops.Window() for each in geometries)
    if pointwise and groups == 1 and view.shape[2:] == node.output.shape[2:]:
        filters = Filters(weights, lambda values: values.reshape(weights.shape[:2]), node.constant(2))
        return dense(builder, view, 1, filters, weights.shape[0])
    filters = Filters(weights, lambda values: np.moveaxis(_planar(values), 1, -1), node.constant(2))
    return convolve(builder, view, geometries, filters, weights.shape[0], groups)


@dataclass(frozen=True)
class _Phases:
    """One axis of a transposed convolution as an ordinary one that makes `stride` outputs at each position."""

    taps: Array
    """For each of those outputs and each place in the window, the weight's index, or -1."""
    pad_before: int
    skipped: int
    """Outputs to crop at the start."""
    positions: int


def _phases(size: int, stride: int, dilation: int, pad: int, outputs: int) -> _Phases:
    choices = []
    for skipped in (0, pad % stride):
        # Weight k carries input q - shift to output q * stride + phase - skipped.
        shifts, phases = np.divmod(np.arange(size) * dilation - pad + skipped, stride)
        pad_before = max(int(shifts.max()), 0)
        taps = np.full((stride, pad_before - int(shifts.min()) + 1), -1)
        taps[phases, pad_before - shifts] = np.arange(size)
        choices.append(_Phases(taps, pad_before, skipped, ceil_div(outputs + skipped, stride)))
    return min(choices, key=lambda choice: choice.taps.size)


def _phases_along(node: Node, axis: int) -> _Phases:
    """A signal has a second axis, of length 1."""
    size, image, output = (pair(each.shape[2:], 1, axis)[0] for each in (node.input(1), node.input(0), node.output))
    stride, dilation = (pair(node.attribute(key), 1, axis)[0] for key in ("strides", "dilations"))
    mode, pad = node.attribute("auto_pad", "NOTSET"), explicit_pads(node, axis)[0][0]
    if node.attribute("output_shape") or mode.startswith("SAME"):
        extra = pair(node.attribute("output_padding"), 0, axis)[0]
        total = max((image - 1) * stride + extra + (size - 1) * dilation + 1 - output, 0)
        pad = total // 2 if mode == "SAME_UPPER" else total - total // 2
    return _phases(size, stride, dilation, pad, output)


def _geometry(rows: _Phases, width: _Phases) -> Geometry:
    window = ops.Window((rows.taps.shape[1], width.taps.shape[1]), pad_before=(rows.pad_before, width.pad_before))
    return Geometry(window, (0, 0), (rows.positions, width.positions))


@rule(
    "ConvTranspose",
    becomes="A convolution that makes each phase of the stride as channels, then a move",
    limits=[up_to_three_dimensions, nonnegative_pads],
)
def _conv_transpose(builder: Builder, node: Node) -> Strided:
    view, weights, groups = builder.view(node.input(0)), node.input(1), node.attribute("group", 1)
    count = max(view.rank - 2, 2)
    axes = [_phases_along(node, axis) for axis in range(count)]
    images, per_group = view.shape[0], weights.shape[1]
    strides, positions = [len(each.taps) for each in axes], [each.positions for each in axes]
    channels = groups * math.prod(strides) * per_group

    def arrange(values: Array) -> Array:
        grouped = _planar(values).reshape(groups, -1, *_planar(values).shape[1:])
        spread = np.pad(grouped, [(0, 0)] * 3 + [(0, 1)] * count)
        for axis, phases in enumerate(axes):
            spread = spread.take(phases.taps, 3 + 2 * axis)
        spread = spread.transpose(0, *range(3, spread.ndim, 2), 2, *range(4, spread.ndim, 2), 1)
        return spread.reshape(channels, *spread.shape[count + 2 :])

    bias = node.constant(2)
    if bias is not None:
        bias = np.broadcast_to(bias.reshape(groups, 1, per_group), (groups, math.prod(strides), per_group)).ravel()
    geometries = [_geometry(*each) for each in itertools.pairwise(axes)]
    result = convolve(builder, view, geometries, Filters(weights, arrange, bias), channels, groups)
    interleaved = (each for axis in range(count) for each in (count + 3 + axis, 2 + axis))
    result = builder.reshape(result, (images, groups, *strides, per_group, *positions))
    lengths = (each.positions * len(each.taps) for each in axes)
    result = builder.reshape(result.transposed((0, 1, count + 2, *interleaved)), (images, groups * per_group, *lengths))
    for axis, (phases, size) in enumerate(zip(axes, node.output.shape[2:], strict=False)):
        result = builder.slice(result, 2 + axis, range(phases.skipped, phases.skipped + size))
    return builder.reshape(result, node.output.shape)
