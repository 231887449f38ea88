"""Reading a tensor at fixed positions: Resize, Upsample and Gather."""

from collections.abc import Mapping
from typing import Final

import numpy as np

from mapper.frontend.lowering.builder import Builder
from mapper.frontend.lowering.layout import AxisPart, Layout, nearest_layout, whole_axes
from mapper.frontend.lowering.rule import limit, one_of, rule
from mapper.frontend.lowering.strided import Strided
from mapper.frontend.model import Array, Node
from snapshot_format import operators as ops
from snapshot_format.numbers import ROWS, WIDTH

_TIE: Final = 1e-6


def resample(builder: Builder, view: Strided, positions: Mapping[int, Array]) -> Strided:
    """The view at these positions along some axes, interpolated linearly."""
    left = {}
    for axis, places in positions.items():
        indexes = _as_range(places)
        if indexes is not None:
            view = builder.slice(view, axis, indexes)
        elif view.shape[axis] == 1:
            view = view.broadcast((*view.shape[:axis], len(places), *view.shape[axis + 1 :]))
        else:
            left[axis] = places
    axes = list(left)
    for index in range(0, len(axes), 2):
        view = _resize_layer(builder, view, {axis: left[axis] for axis in axes[index : index + 2]})
    return view


def _as_range(places: Array) -> range | None:
    first = int(places[0])
    step = int(places[1] - places[0]) if len(places) > 1 else 1
    indexes = range(first, first + step * len(places), step or 1)
    return indexes if np.array_equal(places, indexes) else None


def _resize_layer(builder: Builder, view: Strided, positions: Mapping[int, Array]) -> Strided:
    layout = nearest_layout(view)
    if any((AxisPart(axis, 1, view.shape[axis]),) not in layout.groups[: WIDTH + 1] for axis in positions):
        rows, width, channels = ([axis for axis in group if axis not in positions] for group in whole_axes(view))
        first, *second = positions
        others = rows + width
        layout = Layout.of_axes(view.shape, [first], second or others, (others if second else []) + channels)
    source = builder.arrange(view, layout)
    groups = list(layout.groups)
    along = [np.arange(size, dtype=np.float64) for size in layout.tensor_shape[: WIDTH + 1]]
    for axis, places in positions.items():
        npu_axis = layout.npu_axis_of(AxisPart(axis, 1, view.shape[axis]))
        groups[npu_axis], along[npu_axis] = (AxisPart(axis, 1, len(places)),), places.astype(np.float64)
    result = Layout.of(view.rank, groups)
    selects = all(np.array_equal(places, np.floor(places)) for places in along)
    operator = ops.Resize(tuple(along[ROWS].tolist()), tuple(along[WIDTH].tolist()))
    given_type = builder.tensors[source].given_type if selects else None
    return result.view(builder.emit(operator, [source], result.tensor_shape, given_type=given_type))


def _is_old(node: Node) -> bool:
    return node.kind == "Upsample" or node.opset < 11


def _scales(node: Node) -> Array:
    """For each axis, in float32 as onnxruntime has them."""
    shape, rank = np.array(node.input(0).shape, np.float32), node.input(0).rank
    axes = [axis % rank for axis in node.attribute("axes", range(rank))]
    scales = np.ones(rank, np.float32)
    given = node.argument("scales", 1 if _is_old(node) else 2)
    if given:
        scales[axes] = given
        return scales
    scales[axes] = np.array(node.constant(3), np.float32) / shape[axes]
    policy = node.attribute("keep_aspect_ratio_policy", "stretch")
    if policy != "stretch":
        scales[axes] = scales[axes].min() if policy == "not_larger" else scales[axes].max()
    return scales


def _coordinates(node: Node, axis: int, scale: np.float32) -> Array:
    """Where each output lies in the input. Ties fall as in onnxruntime only in float32."""
    size, count = np.float32(node.input(0).shape[axis]), np.float32(node.output.shape[axis])
    index, half = np.arange(count, dtype=np.float32), np.float32(0.5)
    mode = "asymmetric" if _is_old(node) else node.attribute("coordinate_transformation_mode", "half_pixel")
    places: Array
    if mode == "asymmetric":
        places = index / scale
    elif mode == "tf_half_pixel_for_nn":
        places = (index + half) / scale
    elif count == 1 and mode in ("align_corners", "pytorch_half_pixel"):
        places = index
    elif mode == "align_corners":
        places = index * (size - 1) / (count - 1)
    elif mode == "half_pixel_symmetric":
        offset = size / 2 * (1 - count / (scale * size))
        places = (offset + (index.astype(np.float64) + 0.5) / scale - 0.5).astype(np.float32)
    else:
        places = (index + half) / scale - half
    return places


def _nearest(node: Node, places: Array, scale: float) -> Array:
    old_mode = "ceil" if scale < 1 else "floor"
    mode = old_mode if _is_old(node) else node.attribute("nearest_mode", "round_prefer_floor")
    wide = places.astype(np.float64)
    rounded: Array = {
        "floor": np.floor(wide),
        "ceil": np.ceil(wide),
        "round_prefer_floor": np.ceil(wide - 0.5 - _TIE),
        "round_prefer_ceil": np.floor(wide + 0.5 + _TIE),
    }[mode]
    return rounded


@limit("antialias must be off where an axis shrinks")
def _no_antialias(node: Node) -> str | None:
    shrinks = node.attribute("antialias") and _scales(node).min() < 1
    return f"it is on, with scale {_scales(node).min():g}" if shrinks else None


_COORDINATE_MODES: Final = (
    "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric", "tf_half_pixel_for_nn",
)  # fmt: skip


@rule(
    "Resize",
    "Upsample",
    becomes="A resize",
    limits=[
        one_of("mode", "nearest", "linear"),
        one_of("coordinate_transformation_mode", *_COORDINATE_MODES),
        one_of("nearest_mode", "round_prefer_floor", "round_prefer_ceil", "floor", "ceil"),
        _no_antialias,
    ],
)
def _resize(builder: Builder, node: Node) -> Strided:
    view = builder.view(node.input(0))
    if view.shape == node.output.shape:
        return view
    positions = {}
    for axis, scale in enumerate(_scales(node)):
        if scale != 1:
            places = _coordinates(node, axis, scale)
            if node.attribute("mode", "nearest") == "nearest":
                places = _nearest(node, places, float(scale))
            positions[axis] = np.clip(places, 0, view.shape[axis] - 1)
    return resample(builder, view, positions)


@limit("indices must lie within the axis")
def _indices_fit(node: Node) -> str | None:
    size, indices = node.input(0).shape[node.axis(0)], node.input(1).values
    outside = indices[(indices < -size) | (indices >= size)]
    return f"{outside.flat[0]} is outside a length of {size}" if outside.size else None


@rule("Gather", becomes="A slice for evenly spaced indices, else a resize", limits=[_indices_fit], computes=False)
def _gather(builder: Builder, node: Node) -> Strided:
    view, axis = builder.view(node.input(0)), node.axis(0)
    indices = node.input(1).values.ravel().astype(np.int64) % view.shape[axis]
    return builder.reshape(resample(builder, view, {axis: indices}), node.output.shape)
