"""Reading a tensor at fixed positions, and weighted sums of such reads."""

import functools
from collections.abc import Mapping
from typing import Final, NamedTuple

import numpy as np

from mapper.frontend.lowering.builder import Builder, literal
from mapper.frontend.lowering.filters import Filters
from mapper.frontend.lowering.layout import AxisPart, Layout, nearest_layout, whole_axes
from mapper.frontend.lowering.rules.arithmetic import elementwise
from mapper.frontend.lowering.rules.matmul import dense
from mapper.frontend.lowering.strided import Strided
from mapper.frontend.model import Array
from snapshot_format import operators as ops
from snapshot_format.numbers import ROWS, WIDTH

_MAX_MATRIX_TERMS_A_TAP: Final = 64
_MAX_MATRIX_ELEMENTS: Final = 1 << 20


class Taps(NamedTuple):
    """Output i is the sum over k of `weights[i, k]` times the input at `indexes[i, k]`."""

    indexes: Array
    weights: Array


def cubic_kernel(distances: Array, slope: float) -> Array:
    """Keys' kernel, with `slope` at a distance of 1."""
    x = np.abs(distances)
    near, far = ((slope + 2) * x - (slope + 3)) * x * x + 1, slope * (((x - 5) * x + 8) * x - 4)
    return np.where(x <= 1, near, np.where(x < 2, far, 0))


def weighted_sum(builder: Builder, view: Strided, axis: int, taps: Taps) -> Strided:
    """Along a short axis it is one matrix, and along a long one a layer for each tap."""
    (outputs, count), inputs = taps.indexes.shape, view.shape[axis]
    if count > 1 and inputs <= count * _MAX_MATRIX_TERMS_A_TAP and inputs * outputs <= _MAX_MATRIX_ELEMENTS:
        matrix = np.zeros((outputs, inputs))
        np.add.at(matrix, (np.arange(outputs)[:, None], taps.indexes), taps.weights)
        return dense(builder, view, axis, Filters(literal(matrix), np.asarray), outputs)
    shape = (outputs,) + (1,) * (view.rank - axis - 1)
    terms = (
        elementwise(builder, "mul", resample(builder, view, {axis: indexes}), literal(weights.reshape(shape)))
        for indexes, weights in zip(taps.indexes.T, taps.weights.T, strict=True)
    )
    return functools.reduce(functools.partial(elementwise, builder, "add"), terms)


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
