"""What convolutions and pools share: their geometry, and images laid out for a sliding window."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Final

from mapper.frontend.lowering.builder import Builder
from mapper.frontend.lowering.layout import Layout
from mapper.frontend.lowering.rule import limit
from mapper.frontend.lowering.rules.joining import concat
from mapper.frontend.lowering.strided import Strided
from mapper.frontend.model import Node
from mapper.ir.sizes import MAX_FOOTPRINT_ELEMENTS
from snapshot_format import operators as ops
from snapshot_format.numbers import Shape

_FEW_IMAGES: Final = 2
_MAX_SEPARATE_IMAGES: Final = 256
Pair = tuple[int, int]


@dataclass(frozen=True)
class Geometry:
    """Pairs are (rows, width); a signal has width 1."""

    window: ops.Window
    pad_after: Pair
    output: Pair

    def swapped(self) -> "Geometry":
        window = self.window
        swapped = ops.Window(window.size[::-1], window.stride[::-1], window.dilation[::-1], window.pad_before[::-1])
        return Geometry(swapped, self.pad_after[::-1], self.output[::-1])

    def rows_only(self, width: int) -> "Geometry":
        """The same along the rows, and leaving a width as it is."""
        window = self.window
        size, stride, dilation = ((each[0], 1) for each in (window.size, window.stride, window.dilation))
        narrow = ops.Window(size, stride, dilation, (window.pad_before[0], 0))
        return Geometry(narrow, (self.pad_after[0], 0), (self.output[0], width))

    def overhang(self, rows: int) -> int:
        """How far the last window reaches past an input with so many rows."""
        window = self.window
        last = (self.output[0] - 1) * window.stride[0] + (window.size[0] - 1) * window.dilation[0]
        return max(last + 1 - window.pad_before[0] - rows, 0)

    def keeps(self, image: tuple[int, ...]) -> bool:
        return self.window == ops.Window() and self.output == image


def pair(values: Sequence[int] | None, fill: int, start: int = 0) -> Pair:
    first, second = (*(values or ())[start:], fill, fill)[:2]
    return first, second


def explicit_pads(node: Node, start: int = 0) -> tuple[Pair, Pair]:
    pads = node.attribute("pads", []) if node.attribute("auto_pad", "NOTSET") == "NOTSET" else []
    return pair(pads[: len(pads) // 2], 0, start), pair(pads[len(pads) // 2 :], 0, start)


def geometries_of(node: Node, kernel: Sequence[int]) -> list[Geometry]:
    """One, or for a volume two: along its depth and rows, and along its rows and width."""
    return [_geometry(node, kernel, start) for start in range(max(len(kernel) - 1, 1))]


def along_each_axis(geometries: Sequence[Geometry]) -> list[Geometry]:
    """For each spatial axis, a geometry that has it as its rows."""
    return [*geometries, geometries[-1].swapped()]


def _geometry(node: Node, kernel: Sequence[int], start: int) -> Geometry:
    size, stride, dilation = (pair(each, 1, start) for each in (kernel, *map(node.attribute, ("strides", "dilations"))))
    image, output = pair(node.input(0).shape[2:], 1, start), pair(node.output.shape[2:], 1, start)
    before, after = explicit_pads(node, start)
    mode = node.attribute("auto_pad", "NOTSET")
    if mode.startswith("SAME"):
        totals = [max((output[i] - 1) * stride[i] + (size[i] - 1) * dilation[i] + 1 - image[i], 0) for i in (0, 1)]
        before = pair([(total + (mode == "SAME_LOWER")) // 2 for total in totals], 0)
        after = (totals[0] - before[0], totals[1] - before[1])
    return Geometry(ops.Window(size, stride, dilation, before), after, output)


@limit("the input must be a signal, an image or a volume")
def up_to_three_dimensions(node: Node) -> str | None:
    return None if node.input(0).rank in (3, 4, 5) else f"it has {node.input(0).rank - 2} spatial axes"


@limit("pads must not be negative")
def nonnegative_pads(node: Node) -> str | None:
    return f"they are {node.attribute('pads')}" if min(node.attribute("pads") or [0]) < 0 else None


def share_a_layer(images: Strided) -> bool:
    """Joining images into one takes moves that read across all of them, so large ones each get their own layer."""
    count = images.shape[0]
    return count > _MAX_SEPARATE_IMAGES or (count > _FEW_IMAGES and math.prod(images.shape) <= MAX_FOOTPRINT_ELEMENTS)


Slide = Callable[[str, Geometry, bool, Shape], str]
"""Emits one image's layer, given its tensor, the geometry, whether the axes are swapped, and the result's shape."""


def slide(builder: Builder, view: Strided, geometry: Geometry, channels: int, emit: Slide) -> Strided:
    """Applies a window to each image of an NCHW or NCL value."""
    if view.rank == 3 and share_a_layer(view):
        side_by_side = replace(view, axes=((), *view.axes[1:], view.axes[0]))
        result = _slide_one(builder, side_by_side, geometry.rows_only(view.shape[0]), channels, emit)
        return replace(result, axes=(result.axes[3], *result.axes[1:3]))
    images = view if view.rank == 4 else replace(view, axes=(*view.axes, ()))
    if view.shape[0] > 1:
        images = builder.materialize(images, Layout.of_axes(images.shape, (0, 2), (3,), (1,)))
    each = (builder.slice(images, 0, range(index, index + 1)) for index in range(view.shape[0]))
    result = concat(builder, [_slide_one(builder, image, geometry, channels, emit) for image in each], 0)
    return replace(result, axes=result.axes[: view.rank])


def _slide_one(builder: Builder, image: Strided, geometry: Geometry, channels: int, emit: Slide) -> Strided:
    orders = [(2, 3), (3, 2)] if image.shape[2] > 1 else [(3, 2), (2, 3)]
    rows, width = min(
        orders, key=lambda axes: builder.cost(image, Layout.of_axes(image.shape, axes[:1], axes[1:], [1]))
    )
    source = builder.arrange(image, Layout.of_axes(image.shape, [rows], [width], [1]))
    layout = Layout.of_axes((1, channels, *geometry.output), [rows], [width], [1])
    swapped = rows > width
    return layout.view(emit(source, geometry.swapped() if swapped else geometry, swapped, layout.tensor_shape))
