"""ConvTranspose and Col2Im, which spread each position over a window and add up what overlaps."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Final

import numpy as np

from mapper.frontend.lowering.builder import Builder, literal
from mapper.frontend.lowering.filters import Filters
from mapper.frontend.lowering.rule import limit, rule
from mapper.frontend.lowering.rules.convolution import planar, with_computed_bias
from mapper.frontend.lowering.rules.matmul import matmul
from mapper.frontend.lowering.rules.sliding import convolve
from mapper.frontend.lowering.rules.windows import (
    Geometry,
    explicit_pads,
    nonnegative_pads,
    pair,
    up_to_three_dimensions,
)
from mapper.frontend.lowering.strided import Strided
from mapper.frontend.model import Array, Node, Operand
from snapshot_format import operators as ops
from snapshot_format.numbers import ceil_div

_MAX_SELECTING_WEIGHTS: Final = 1 << 22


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


def _spread(
    builder: Builder,
    view: Strided,
    weights: Operand,
    bias: Array | None,
    groups: int,
    axes: Sequence[_Phases],
    shape: Sequence[int],
) -> Strided:
    """A convolution that makes each phase of the stride as channels, then the addressing that interleaves them."""
    count, images, per_group = len(axes), view.shape[0], weights.shape[1]
    strides, positions = [len(each.taps) for each in axes], [each.positions for each in axes]
    channels = groups * math.prod(strides) * per_group

    def arrange(values: Array) -> Array:
        grouped = planar(values).reshape(groups, -1, *planar(values).shape[1:])
        spread = np.pad(grouped, [(0, 0)] * 3 + [(0, 1)] * count)
        for axis, phases in enumerate(axes):
            spread = spread.take(phases.taps, 3 + 2 * axis)
        spread = spread.transpose(0, *range(3, spread.ndim, 2), 2, *range(4, spread.ndim, 2), 1)
        return spread.reshape(channels, *spread.shape[count + 2 :])

    if bias is not None:
        bias = np.broadcast_to(bias.reshape(groups, 1, per_group), (groups, math.prod(strides), per_group)).ravel()
    geometries = [_geometry(*each) for each in itertools.pairwise(axes)]
    result = convolve(builder, view, geometries, Filters(weights, arrange, bias), channels, groups)
    interleaved = (each for axis in range(count) for each in (count + 3 + axis, 2 + axis))
    result = builder.reshape(result, (images, groups, *strides, per_group, *positions))
    lengths = (each.positions * len(each.taps) for each in axes)
    result = builder.reshape(result.transposed((0, 1, count + 2, *interleaved)), (images, groups * per_group, *lengths))
    for axis, (phases, size) in enumerate(zip(axes, shape[2:], strict=False)):
        result = builder.slice(result, 2 + axis, range(phases.skipped, phases.skipped + size))
    return builder.reshape(result, shape)


def _overlap_add(
    builder: Builder, view: Strided, window: Sequence[int], axes: Sequence[_Phases], shape: Sequence[int]
) -> Strided:
    """`view` is a map whose channels are the windows of each of the result's channels."""
    channels, taps = shape[1], math.prod(window)
    selecting = np.tile(np.eye(taps), (channels, 1)).reshape(channels * taps, 1, *window)
    return _spread(builder, view, literal(selecting), None, channels, axes, shape)


def _too_large(channels: int, window: Sequence[int]) -> str | None:
    return (
        f"it has {channels} channels of {list(window)}"
        if channels * math.prod(window) ** 2 > _MAX_SELECTING_WEIGHTS
        else None
    )


_SIZE_LIMIT: Final = (
    f"the channels times the square of the window's elements must be {_MAX_SELECTING_WEIGHTS:,} at most"
)


@limit(f"with computed weights, {_SIZE_LIMIT}")
def _small_computed_window(node: Node) -> str | None:
    return None if node.input(1).is_constant else _too_large(node.output.shape[1], node.input(1).shape[2:])


@rule(
    "ConvTranspose",
    becomes="A convolution that makes each phase of the stride as channels, then a move. Computed weights take a "
    "matmul before that",
    limits=[up_to_three_dimensions, nonnegative_pads, _small_computed_window],
    data_inputs=(0, 1, 2),
)
def _conv_transpose(builder: Builder, node: Node) -> Strided:
    view, weights, groups = builder.view(node.input(0)), node.input(1), node.attribute("group", 1)
    axes = [_phases_along(node, axis) for axis in range(max(view.rank - 2, 2))]
    if weights.is_constant:
        result = _spread(builder, view, weights, node.constant(2), groups, axes, node.output.shape)
    else:
        images, channels, *pixels = view.shape
        rows = builder.reshape(view, (images, groups, channels // groups, math.prod(pixels))).transposed((0, 1, 3, 2))
        columns = builder.reshape(builder.view(weights), (groups, channels // groups, weights.size // channels))
        windows = matmul(builder, rows, columns).transposed((0, 1, 3, 2))
        windows = builder.reshape(windows, (images, groups * windows.shape[2], *pixels))
        result = _overlap_add(builder, windows, weights.shape[2:], axes, node.output.shape)
    return with_computed_bias(builder, node, result)


@dataclass(frozen=True)
class _Blocks:
    """Those of a Col2Im along one axis."""

    image: int
    size: int
    stride: int
    dilation: int
    pads: tuple[int, int]

    @property
    def count(self) -> int:
        return (self.image + sum(self.pads) - self.dilation * (self.size - 1) - 1) // self.stride + 1

    @property
    def tile_the_image(self) -> bool:
        """They lie side by side, and leave nothing out."""
        touch = self.stride == self.size and (self.dilation == 1 or self.size == 1)
        return touch and self.count * self.size >= self.pads[0] + self.image


def _blocks_of(node: Node) -> list[_Blocks]:
    image, window = node.input(1).values.tolist(), node.input(2).values.tolist()
    strides, dilations = (node.attribute(key) or [1] * len(image) for key in ("strides", "dilations"))
    pads = node.attribute("pads") or [0] * 2 * len(image)
    return list(map(_Blocks, image, window, strides, dilations, zip(pads, pads[len(image) :], strict=False)))


@limit("the blocks must fill the input, along three axes at most")
def _blocks_fit(node: Node) -> str | None:
    counts = [each.count for each in _blocks_of(node)]
    return None if len(counts) <= 3 and math.prod(counts) == node.input(0).shape[2] else f"there are {counts}"


@limit(f"unless the blocks lie side by side, {_SIZE_LIMIT}")
def _small_blocks(node: Node) -> str | None:
    blocks = _blocks_of(node)
    return (
        None
        if all(each.tile_the_image for each in blocks)
        else _too_large(node.output.shape[1], [each.size for each in blocks])
    )


@rule(
    "Col2Im",
    becomes="Addressing if its blocks lie side by side, else a ConvTranspose that selects",
    limits=[nonnegative_pads, _blocks_fit, _small_blocks],
)
def _col2im(builder: Builder, node: Node) -> Strided:
    view, blocks, shape = builder.view(node.input(0)), _blocks_of(node), node.output.shape
    window, counts = [each.size for each in blocks], [each.count for each in blocks]
    if not all(each.tile_the_image for each in blocks):
        axes = [_phases(each.size, each.stride, each.dilation, each.pads[0], each.image) for each in blocks]
        axes += [_phases(1, 1, 1, 0, 1)] * (2 - len(axes))
        return _overlap_add(builder, builder.reshape(view, (*view.shape[:2], *counts)), window, axes, shape)
    interleaved = (each for axis in range(2, len(shape)) for each in (axis + len(blocks), axis))
    view = builder.reshape(view, (*shape[:2], *window, *counts)).transposed((0, 1, *interleaved))
    view = builder.reshape(view, (*shape[:2], *(each.count * each.size for each in blocks)))
    for axis, each in enumerate(blocks, 2):
        view = builder.slice(view, axis, range(each.pads[0], each.pads[0] + each.image))
    return view
