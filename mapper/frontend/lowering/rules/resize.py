"""Resize, Upsample and Gather."""

import math
from typing import Final

import numpy as np

from mapper.frontend.lowering.builder import Builder
from mapper.frontend.lowering.rule import limit, one_of, rule
from mapper.frontend.lowering.rules.sampling import Taps, cubic_kernel, resample, weighted_sum
from mapper.frontend.lowering.strided import Strided
from mapper.frontend.model import Array, Node

_TIE: Final = 1e-6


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


def _filter(node: Node, places: Array, scale: float, size: int) -> Taps:
    """The taps of a cubic resize, or of an antialiased one, whose filter widens as much as the axis shrinks."""
    stretch = max(1 / scale, 1.0) if node.attribute("antialias") else 1.0
    is_cubic = node.attribute("mode") == "cubic"
    reach = math.ceil((2 if is_cubic else 1) * stretch)
    indexes = np.floor(places).astype(np.int64)[:, None] + np.arange(1 - reach, reach + 1)
    distances = (indexes - places[:, None]) / stretch
    slope = node.attribute("cubic_coeff_a", -0.75)
    weights = cubic_kernel(distances, slope) if is_cubic else np.maximum(1 - np.abs(distances), 0)
    if node.attribute("exclude_outside"):
        weights = np.where((indexes >= 0) & (indexes < size), weights, 0)
    totals = weights.sum(axis=1, keepdims=True)
    return Taps(np.clip(indexes, 0, size - 1), weights / np.where(totals == 0, 1, totals))


_COORDINATE_MODES: Final = (
    "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric", "tf_half_pixel_for_nn",
)  # fmt: skip


@rule(
    "Resize",
    "Upsample",
    becomes="A resize. If cubic or antialiased, a convolution for each axis, or a resize for each tap",
    limits=[
        one_of("mode", "nearest", "linear", "cubic"),
        one_of("coordinate_transformation_mode", *_COORDINATE_MODES),
        one_of("nearest_mode", "round_prefer_floor", "round_prefer_ceil", "floor", "ceil"),
    ],
)
def _resize(builder: Builder, node: Node) -> Strided:
    view = builder.view(node.input(0))
    if view.shape == node.output.shape:
        return view
    positions, mode = {}, node.attribute("mode", "nearest")
    for axis, scale in ((axis, scale) for axis, scale in enumerate(_scales(node)) if scale != 1):
        places = _coordinates(node, axis, scale)
        if mode == "cubic" or (mode == "linear" and node.attribute("antialias") and scale < 1):
            view = weighted_sum(builder, view, axis, _filter(node, places, float(scale), view.shape[axis]))
        else:
            places = _nearest(node, places, float(scale)) if mode == "nearest" else places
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
