"""Conv and ConvTranspose."""

from dataclasses import dataclass, replace

import numpy as np

from mapper.frontend.model import Array, Node
from mapper.lowering.builder import Builder
from mapper.lowering.rule import rule
from mapper.lowering.rules.matmul import dense
from mapper.lowering.rules.windows import (
    Geometry,
    explicit_pads,
    few_images,
    geometry_of,
    natural_pads,
    one_or_two_dimensions,
    pair,
    slide,
)
from mapper.lowering.strided import Strided
from mapper.lowering.weights import Kernel
from snapshot_format import operators as ops
from snapshot_format.numbers import Shape, ceil_div


def convolve(builder: Builder, view: Strided, geometry: Geometry, kernel: Kernel, outputs: int, groups: int) -> Strided:
    def emit(source: str, placed: Geometry, swapped: bool, shape: Shape) -> str:
        turned = replace(kernel, arrange=lambda values: kernel.arrange(values).swapaxes(1, 2)) if swapped else kernel
        weights = turned.weights(builder.tensors[source].given_type)
        return builder.emit(ops.Conv(placed.window, groups), [source], shape, weights=weights)

    return slide(builder, view, geometry, outputs, emit)


def _planar(weights: Array) -> Array:
    return weights if weights.ndim == 4 else weights[..., None]


@rule("Conv", becomes="A convolution", limits=[one_or_two_dimensions, few_images, natural_pads])
def _conv(builder: Builder, node: Node) -> Strided:
    view, weights, groups = builder.view(node.input(0)), node.input(1), node.attribute("group", 1)
    geometry = geometry_of(node, weights.shape[2:])
    if geometry.window == ops.Window() and groups == 1 and view.shape[2:] == node.output.shape[2:]:
        kernel = Kernel(weights, lambda values: values.reshape(weights.shape[:2]), node.constant(2))
        return dense(builder, view, 1, kernel, weights.shape[0])
    kernel = Kernel(weights, lambda values: _planar(values).transpose(0, 2, 3, 1), node.constant(2))
    return convolve(builder, view, geometry, kernel, weights.shape[0], groups)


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


def _transposed_pads(node: Node) -> list[int]:
    """What is cut from the start of each axis of the full result."""
    mode = node.attribute("auto_pad", "NOTSET")
    if not node.attribute("output_shape") and not mode.startswith("SAME"):
        return list(explicit_pads(node)[0])
    size, image, output = (pair(each.shape[2:], 1) for each in (node.input(1), node.input(0), node.output))
    stride, dilation = pair(node.attribute("strides"), 1), pair(node.attribute("dilations"), 1)
    extra = pair(node.attribute("output_padding"), 0)
    totals = (
        max((image[i] - 1) * stride[i] + extra[i] + (size[i] - 1) * dilation[i] + 1 - output[i], 0) for i in (0, 1)
    )
    return [total // 2 if mode == "SAME_UPPER" else total - total // 2 for total in totals]


@rule(
    "ConvTranspose",
    becomes="A convolution that makes each phase of the stride as channels, then a move",
    limits=[one_or_two_dimensions, few_images, natural_pads],
)
def _conv_transpose(builder: Builder, node: Node) -> Strided:
    view, weights, groups = builder.view(node.input(0)), node.input(1), node.attribute("group", 1)
    size, output = pair(weights.shape[2:], 1), pair(node.output.shape[2:], 1)
    stride, dilation = pair(node.attribute("strides"), 1), pair(node.attribute("dilations"), 1)
    rows, width = (
        _phases(size[i], stride[i], dilation[i], pad, output[i]) for i, pad in enumerate(_transposed_pads(node))
    )
    images, per_group = view.shape[0], weights.shape[1]

    def arrange(values: Array) -> Array:
        grouped = _planar(values).reshape(groups, -1, per_group, *size)
        with_zero = np.pad(grouped, [(0, 0)] * 3 + [(0, 1)] * 2)
        spread = with_zero[:, :, :, rows.taps[:, None, :, None], width.taps[None, :, None, :]]
        return spread.transpose(0, 3, 4, 2, 5, 6, 1).reshape(-1, *spread.shape[5:], spread.shape[1])

    bias = node.constant(2)
    if bias is not None:
        bias = np.broadcast_to(bias.reshape(groups, 1, per_group), (groups, stride[0] * stride[1], per_group)).ravel()
    window = ops.Window((rows.taps.shape[1], width.taps.shape[1]), pad_before=(rows.pad_before, width.pad_before))
    geometry = Geometry(window, (0, 0), (rows.positions, width.positions))
    channels = groups * stride[0] * stride[1] * per_group
    result = convolve(builder, view, geometry, Kernel(weights, arrange, bias), channels, groups)
    result = builder.reshape(result, (images, groups, *stride, per_group, *geometry.output)).transposed(
        (0, 1, 4, 5, 2, 6, 3)
    )
    result = builder.reshape(
        result, (images, groups * per_group, rows.positions * stride[0], width.positions * stride[1])
    )
    for axis, phases in enumerate((rows, width)):
        result = builder.slice(result, 2 + axis, range(phases.skipped, phases.skipped + output[axis]))
    return builder.reshape(result, node.output.shape)
