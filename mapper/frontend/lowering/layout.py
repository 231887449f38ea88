"""Which parts of an ONNX value's axes lie along the NPU's rows, width and channels."""

import math
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mapper.frontend.lowering.strided import Strided, cut, length, simplified
from mapper.frontend.model import Array
from mapper.ir.moves import natural_steps
from snapshot_format.layout import HostLayout
from snapshot_format.numbers import CHANNELS, ROWS, WIDTH, Axis, Shape
from snapshot_format.operators import Digits

NPU_AXES: tuple[Axis, ...] = (ROWS, WIDTH, CHANNELS)


class AxisPart(NamedTuple):
    """One digit of an ONNX axis: `index // place % extent`."""

    axis: int
    place: int
    extent: int


Group = tuple[AxisPart, ...]


@dataclass(frozen=True)
class Layout:
    """The parts along each NPU axis, most significant first. An ONNX axis of length 1 has none."""

    rank: int
    groups: tuple[Group, Group, Group]

    @staticmethod
    def of(rank: int, groups: Iterable[Iterable[AxisPart]]) -> "Layout":
        rows, width, channels = (_joined(group) for group in groups)
        return Layout(rank, (rows, width, channels))

    @staticmethod
    def of_axes(shape: Sequence[int], *groups: Iterable[int]) -> "Layout":
        return Layout.of(len(shape), ([AxisPart(axis, 1, shape[axis]) for axis in group] for group in groups))

    @property
    def parts(self) -> Group:
        return self.groups[ROWS] + self.groups[WIDTH] + self.groups[CHANNELS]

    @property
    def tensor_shape(self) -> Shape:
        rows, width, channels = (math.prod(part.extent for part in group) for group in self.groups)
        return rows, width, channels

    def parts_of(self, axis: int) -> list[AxisPart]:
        return sorted((part for part in self.parts if part.axis == axis), reverse=True)

    def without(self, axes: Collection[int]) -> "Layout":
        return Layout.of(self.rank, ([part for part in group if part.axis not in axes] for group in self.groups))

    def with_leading(self, part: AxisPart, npu_axis: int) -> "Layout":
        return Layout.of(self.rank, ((part, *group) if i == npu_axis else group for i, group in enumerate(self.groups)))

    def npu_axis_of(self, part: AxisPart) -> Axis:
        return next(axis for axis in NPU_AXES if part in self.groups[axis])

    def npu_axes_of(self, axes: Collection[int]) -> tuple[Axis, ...] | None:
        """The NPU axes that hold `axes`, or None if they hold anything else too."""
        holding = tuple(axis for axis in NPU_AXES if any(part.axis in axes for part in self.groups[axis]))
        return holding if all(part.axis in axes for axis in holding for part in self.groups[axis]) else None

    def view(self, tensor: str) -> Strided:
        """The ONNX value that a tensor in this layout holds."""
        steps, step = {}, 1
        for part in reversed(self.parts):
            steps[part] = step
            step *= part.extent
        axes = (simplified((part.extent, steps[part]) for part in self.parts_of(axis)) for axis in range(self.rank))
        return Strided(tensor, self.tensor_shape, 0, tuple(axes))

    def digits_in(self, view: Strided) -> tuple[Digits, Digits, Digits] | None:
        """The digits of a Move from `view` to this layout. NPU axes along which it only repeats get length 1."""
        found: dict[AxisPart, Digits] = {}
        for axis, digits in enumerate(view.axes):
            parts = self.parts_of(axis)
            pieces = cut(digits, [part.extent for part in parts]) if digits else [((part.extent, 0),) for part in parts]
            if pieces is None:
                return None
            found.update(zip(parts, pieces, strict=True))
        joined = (simplified(digit for part in group for digit in found[part]) for group in self.groups)
        pairs = zip(joined, natural_steps(view.tensor_shape), strict=True)
        rows, width, channels = (each if any(step for _, step in each) else ((1, natural),) for each, natural in pairs)
        return rows, width, channels

    def arrange(self, values: Array) -> Array:
        """A constant in this layout. NPU axes along which it is broadcast get length 1."""
        values = values.reshape((1,) * (self.rank - values.ndim) + values.shape)
        in_order = [part for axis in range(self.rank) for part in self.parts_of(axis)]
        extents = {part: part.extent if values.shape[part.axis] > 1 else 1 for part in in_order}
        arranged = values.reshape(list(extents.values())).transpose([in_order.index(part) for part in self.parts])
        varies = [any(extents[part] > 1 for part in group) for group in self.groups]
        full = [part.extent if kept else 1 for group, kept in zip(self.groups, varies, strict=True) for part in group]
        shape = [size if kept else 1 for size, kept in zip(self.tensor_shape, varies, strict=True)]
        return np.ascontiguousarray(np.broadcast_to(arranged, full)).reshape(shape)


def _joined(parts: Iterable[AxisPart]) -> Group:
    kept: list[AxisPart] = []
    for part in parts:
        if kept and (kept[-1].axis, kept[-1].place) == (part.axis, part.place * part.extent):
            kept[-1] = part._replace(extent=kept[-1].extent * part.extent)
        elif part.extent > 1:
            kept.append(part)
    return tuple(kept)


def nearest_layout(view: Strided) -> Layout:
    """The layout nearest to the view's order in memory. If any layout needs no Move, this one does not."""
    row_step, width_step, _ = natural_steps(view.tensor_shape)
    found: list[list[tuple[int, AxisPart]]] = [[], [], []]
    for axis, digits in enumerate(view.axes):
        place = length(digits)
        for digit in digits:
            for extent, step in _cut_at(digit, (row_step, width_step)):
                place //= extent
                fits_width = step * (extent - 1) < row_step and step > 0
                npu_axis = CHANNELS if 0 < step < width_step else WIDTH if fits_width else ROWS
                found[npu_axis].append((-step, AxisPart(axis, place, extent)))
    return Layout.of(view.rank, ([part for _, part in sorted(group)] for group in found))


def _cut_at(digit: tuple[int, int], boundaries: Iterable[int]) -> list[tuple[int, int]]:
    """Cuts a digit where it passes from one axis of its tensor into the next."""
    extent, step = digit[0], abs(digit[1])
    pieces = []
    for boundary in boundaries:
        if 0 < step < boundary < step * extent and boundary % step == 0 and extent % (boundary // step) == 0:
            pieces.append((extent * step // boundary, boundary))
            extent = boundary // step
    return [*pieces, (extent, step)]


def whole_axes(view: Strided) -> tuple[list[int], list[int], list[int]]:
    """The ONNX axes along each NPU axis, in the nearest layout that splits no axis."""
    layout = nearest_layout(view)
    leading = [part for part in layout.parts if part == layout.parts_of(part.axis)[0]]
    rows, width, channels = ([part.axis for part in leading if part in group] for group in layout.groups)
    if layout.groups[CHANNELS] and not channels:
        last = layout.groups[CHANNELS][-1].axis
        return [axis for axis in rows if axis != last], [axis for axis in width if axis != last], [last]
    return rows, width, channels


def layout_separating(view: Strided, axes: Collection[int]) -> Layout:
    """A nearby layout in which `axes` share no NPU axis with the others."""
    layout = nearest_layout(view)
    if layout.npu_axes_of(axes) is not None:
        return layout
    rows, width, channels = whole_axes(view)
    pixels_in, pixels_out = _divided(rows + width, lambda axis: axis in axes)
    channels_in, channels_out = _divided(channels, lambda axis: axis in axes)
    if not channels_in:
        first, second, third = pixels_out, pixels_in, channels_out
    elif not pixels_in:
        first, second, third = pixels_out, channels_out, channels_in
    else:
        first, second, third = pixels_out + channels_out, pixels_in, channels_in
    return Layout.of_axes(view.shape, first or second, second if first else (), third)


def _divided(axes: Sequence[int], test: Callable[[int], bool]) -> tuple[list[int], list[int]]:
    return [axis for axis in axes if test(axis)], [axis for axis in axes if not test(axis)]


def with_channels(shape: Sequence[int], channel_axis: int) -> Layout:
    """The usual layout: images by rows and width; tokens and signals along rows."""
    others = [axis for axis in range(len(shape)) if axis != channel_axis and shape[axis] > 1]
    split = -1 if len(shape) > 3 and len(others) > 1 else len(others)
    return Layout.of_axes(shape, others[:split], others[split:], [channel_axis] if shape else [])


def host_layout(view: Strided) -> HostLayout:
    """How the host makes a whole view's tensor from its value."""
    digits = view.digits or ((1, 1),)
    order = sorted(range(len(digits)), key=lambda index: -digits[index][1])
    return HostLayout(tuple(extent for extent, _ in digits), tuple(order))
