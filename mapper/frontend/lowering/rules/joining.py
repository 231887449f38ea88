"""Concat, and the operators that are one: Pad."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Final

import numpy as np

from mapper.frontend.lowering.builder import Builder, Source, literal
from mapper.frontend.lowering.layout import AxisPart, Layout, nearest_layout
from mapper.frontend.lowering.rule import limit, one_of, rule
from mapper.frontend.lowering.rules.sampling import resample
from mapper.frontend.lowering.strided import Strided, digits_through, simplified
from mapper.frontend.model import Node, Operand
from mapper.ir.moves import MAX_CONCAT_OPERANDS
from snapshot_format import operators as ops
from snapshot_format.numbers import CHANNELS, ROWS, WIDTH, Axis

_CANDIDATES: Final = 4


def concat(builder: Builder, sources: Sequence[Source], axis: int) -> Strided:
    if len(sources) == 1:
        return builder.view(sources[0])
    if (view := _as_one_view(sources, axis)) is not None:
        return view
    if len(sources) > MAX_CONCAT_OPERANDS:
        starts = range(0, len(sources), MAX_CONCAT_OPERANDS)
        return concat(builder, [concat(builder, sources[i : i + MAX_CONCAT_OPERANDS], axis) for i in starts], axis)
    lengths = [source.shape[axis] for source in sources]
    views = [source for source in sources if isinstance(source, Strided)] or [builder.view(sources[0])]
    choices = [_Stacking(nearest_layout(view), axis, lengths) for view in views[:_CANDIDATES]]
    stacking = min(choices, key=lambda choice: choice.cost(builder, sources))
    inputs = [builder.arrange(source, stacking.layout(source.shape[axis])) for source in sources]
    tensors = [builder.tensors[name] for name in inputs]
    # Zeros are exact in every type.
    types = {tensor.given_type for tensor in tensors if tensor.data is None or tensor.data.any()}
    layout = stacking.layout(sum(lengths))
    given_type = types.pop() if len(types) == 1 else None
    return layout.view(builder.emit(ops.Concat(stacking.npu_axis), inputs, layout.tensor_shape, given_type=given_type))


class _Stacking:
    """Layouts like a given one, in which the joined axis leads an NPU axis."""

    def __init__(self, like: Layout, axis: int, lengths: Sequence[int]) -> None:
        parts = like.parts_of(axis)
        self.npu_axis = like.npu_axis_of(parts[0]) if parts else _spare_axis(like, axis)
        self._axis, self._place, self._rest = axis, 1, like.without([axis])
        rows, width, channels = self._rest.groups
        if channels and not width and like.groups[CHANNELS][-1:] == tuple(parts):
            # Heads that lie side by side move to the width, so that no single channel has to change places.
            self._rest = Layout.of(like.rank, (rows, channels, ()))
        # A flattened map can keep its width, if that divides every operand.
        is_map = [like.npu_axis_of(part) for part in parts] == [ROWS, WIDTH]
        if is_map and all(size % parts[0].place == 0 for size in lengths):
            self._place = parts[0].place
            self._rest = Layout.of(like.rank, ([part for part in group if part != parts[0]] for group in like.groups))

    def layout(self, size: int) -> Layout:
        return self._rest.with_leading(AxisPart(self._axis, self._place, size // self._place), self.npu_axis)

    def cost(self, builder: Builder, sources: Sequence[Source]) -> tuple[int, int, int]:
        costs = [builder.cost(source, self.layout(source.shape[self._axis])) for source in sources]
        return sum(moves for moves, _ in costs), sum(size for _, size in costs), len(self._rest.parts)


def _spare_axis(layout: Layout, axis: int) -> Axis:
    if not layout.groups[CHANNELS] and axis > 0:
        return CHANNELS
    return WIDTH if layout.groups[ROWS] and not layout.groups[WIDTH] and axis > layout.groups[ROWS][0].axis else ROWS


def _as_one_view(sources: Sequence[Source], axis: int) -> Strided | None:
    """Like slices of one tensor, at regular offsets, are again a view of it: a spelled-out SpaceToDepth, for one."""
    views = [source for source in sources if isinstance(source, Strided)]
    if len(views) < len(sources) or any((a.tensor, a.axes) != (b.tensor, b.axes) for a, b in itertools.pairwise(views)):
        return None
    outer, first = digits_through([view.first for view in views]), views[0]
    if outer is None:
        return None
    return replace(first, axes=(*first.axes[:axis], simplified(outer + first.axes[axis]), *first.axes[axis + 1 :]))


@rule(
    "Concat",
    becomes="A concatenation, which is free where its consumers can address the pieces",
    data_inputs=None,
    computes=False,
)
def _concat(builder: Builder, node: Node) -> Strided:
    return concat(builder, [builder.source(operand) for operand in node.inputs if operand.size], node.axis(1))


@limit("negative pads must leave some of the input, and reflection must stay within it")
def _pads_fit(node: Node) -> str | None:
    for axis, before, after in node.pads():
        kept = node.input(0).shape[axis] + min(before, 0) + min(after, 0)
        if kept < 1 or (node.attribute("mode") == "reflect" and max(before, after) >= kept):
            return f"axis {axis} of length {node.input(0).shape[axis]} has pads {before} and {after}"
    return None


@rule(
    "Pad",
    becomes="The padding of the window that reads it, where that is exact; else a concatenation or a resize",
    limits=[one_of("mode", "constant", "reflect", "edge", "wrap"), _pads_fit],
    computes=False,
)
def _pad(builder: Builder, node: Node) -> Strided:
    view, mode = builder.view(node.input(0)), node.attribute("mode", "constant")
    (fill,) = node.argument("value", 2) or [0.0]
    positions = {}
    for axis, before, after in node.pads():
        view = builder.slice(view, axis, range(max(-before, 0), view.shape[axis] + min(after, 0)))
        added = (max(before, 0), max(after, 0))
        if any(added) and mode == "constant":
            view = padded(builder, view, axis, *added, fill)
        elif any(added):
            positions[axis] = np.pad(np.arange(view.shape[axis]), added, mode)
    return resample(builder, view, positions)


def padded(builder: Builder, view: Strided, axis: int, before: int, after: int, fill: float = 0.0) -> Strided:
    ends = [_filled(view.shape, axis, size, fill) for size in (before, after)]
    return concat(builder, [each for each in (ends[0], view, ends[1]) if each.shape[axis]], axis)


def _filled(shape: Sequence[int], axis: int, size: int, fill: float) -> Operand:
    return literal(np.broadcast_to(np.float64(fill), (*shape[:axis], size, *shape[axis + 1 :])))
