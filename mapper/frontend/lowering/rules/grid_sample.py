"""GridSample, and the AffineGrid that often feeds it. No kernel reads at addresses that depend on the data."""

import functools
import math
from typing import Final

import numpy as np

from mapper.frontend.lowering.builder import Builder, literal
from mapper.frontend.lowering.filters import Filters
from mapper.frontend.lowering.rule import limit, one_of, rule
from mapper.frontend.lowering.rules.activations import lookup
from mapper.frontend.lowering.rules.arithmetic import elementwise
from mapper.frontend.lowering.rules.joining import concat
from mapper.frontend.lowering.rules.matmul import dense, matmul, reshaped_source
from mapper.frontend.lowering.rules.sampling import Taps, cubic_kernel, weighted_sum
from mapper.frontend.lowering.strided import Strided
from mapper.frontend.model import Array, Node
from mapper.ir.formula import VARIABLE, apply

_MAX_LISTED_POSITIONS: Final = 1 << 18
_MAX_COMPUTED_SIDE: Final = 32
"""BF16 holds a coordinate on such a side to a thirtieth of a pixel."""
_MAX_SHARES: Final = 1 << 22
_CUBIC_SLOPE: Final = -0.75


def _mode(node: Node) -> str:
    return str(node.attribute("mode", "linear")).removeprefix("bi")


def _half_span(node: Node, size: int) -> float:
    """Pixels for each unit of the grid."""
    return (size - 1 if node.attribute("align_corners") else size) / 2


def _reflected(places: Array, low: float, high: float) -> Array:
    span = high - low
    return low + span - np.abs((places - low) % (2 * span) - span) if span else np.full_like(places, low)


def _axis_taps(node: Node, coordinates: Array, size: int) -> Taps:
    """In float32, so that ties fall as in onnxruntime."""
    mode, padding, aligned = _mode(node), node.attribute("padding_mode", "zeros"), node.attribute("align_corners")
    shifted = coordinates.astype(np.float32) + 1
    places = shifted / 2 * np.float32(size - 1) if aligned else (shifted * np.float32(size) - 1) / 2
    starts = np.rint(places) if mode == "nearest" else np.floor(places)
    indexes = starts.astype(np.float64)[:, None] + {"nearest": [0], "linear": [0, 1], "cubic": [-1, 0, 1, 2]}[mode]
    distances = indexes - (starts if mode == "nearest" else places)[:, None]
    weights = cubic_kernel(distances, _CUBIC_SLOPE) if mode == "cubic" else 1 - np.abs(distances)
    if padding == "reflection":
        indexes = _reflected(indexes, *((0, size - 1) if aligned else (-0.5, size - 0.5)))
    elif padding == "zeros":
        weights = np.where((indexes >= 0) & (indexes < size), weights, 0)
    return Taps(np.clip(indexes, 0, size - 1).astype(np.int64), weights)


def _fixed_taps(node: Node, grid: Array) -> Taps:
    """Into the flattened map. A point's coordinates go from the last axis to the first."""
    points = grid.reshape(-1, grid.shape[-1])
    indexes, weights = np.zeros((len(points), 1), np.int64), np.ones((len(points), 1))
    for size, coordinates in zip(node.input(0).shape[2:], points.T[::-1], strict=True):
        taps = _axis_taps(node, coordinates, size)
        indexes = (indexes[:, :, None] * size + taps.indexes[:, None]).reshape(len(points), -1)
        weights = (weights[:, :, None] * taps.weights[:, None]).reshape(len(points), -1)
    return Taps(indexes, weights)


def _at_fixed_points(builder: Builder, node: Node, grids: Array) -> Strided:
    images, channels, *sides = node.input(0).shape
    flat = builder.reshape(builder.view(node.input(0)), (images, channels, math.prod(sides)))
    if (grids == grids[0]).all():
        return weighted_sum(builder, flat, 2, _fixed_taps(node, grids[0]))
    each_one = (
        weighted_sum(builder, builder.slice(flat, 0, range(index, index + 1)), 2, _fixed_taps(node, grid))
        for index, grid in enumerate(grids)
    )
    return concat(builder, list(each_one), 0)


def _shares(builder: Builder, node: Node, coordinates: Strided, size: int) -> Strided:
    """For coordinates of shape (images, points, 1), the share that each has of each pixel along one side."""
    half_span = _half_span(node, size)
    if not half_span or (size == 1 and node.attribute("padding_mode") == "border"):
        return lookup(builder, coordinates, VARIABLE * 0 + 1)
    offsets = elementwise(builder, "sub", coordinates, literal((np.arange(size) - (size - 1) / 2) / half_span))
    if node.attribute("padding_mode") == "border":
        # The outermost pixels have the whole share of what lies beyond them. Any other has none a pixel away.
        reach = np.full(size, 2 / half_span)
        offsets = elementwise(builder, "max", offsets, literal(np.append(0, -reach[1:])))
        offsets = elementwise(builder, "min", offsets, literal(np.append(reach[1:], 0)))
    # As a root, the distance marks the grid as something that 8 bits would ruin.
    distance = apply("sqrt", VARIABLE * VARIABLE) * half_span
    return lookup(builder, offsets, apply("max", apply("sub", 1, distance), 0))


def _at_computed_points(builder: Builder, node: Node) -> Strided:
    """Every point takes a share of every pixel, which is zero for all but its neighbours."""
    (images, channels, *sides), points = node.input(0).shape, math.prod(node.output.shape[2:])
    grid = builder.reshape(builder.view(node.input(1)), (images, points, len(sides)))
    factors = []
    for axis, size in enumerate(sides):
        shares = _shares(builder, node, builder.slice(grid, 2, range(len(sides))[::-1][axis : axis + 1]), size)
        shape = (images, points, *(size if each == axis else 1 for each in range(len(sides))))
        factors.append(builder.reshape(shares, shape))
    shares = functools.reduce(functools.partial(elementwise, builder, "mul"), factors)
    pixels = reshaped_source(builder, builder.source(node.input(0)), (images, channels, math.prod(sides)))
    shares = builder.reshape(shares, (images, points, math.prod(sides)))
    return matmul(builder, shares, pixels.transposed((0, 2, 1))).transposed((0, 2, 1))


@limit(f"a constant grid must be finite, and have {_MAX_LISTED_POSITIONS:,} points at most")
def _few_fixed_points(node: Node) -> str | None:
    grid = node.constant(1)
    if grid is None or (grid[..., 0].size <= _MAX_LISTED_POSITIONS and np.isfinite(grid).all()):
        return None
    return f"it has {grid[..., 0].size:,}, up to {np.abs(grid).max():g}"


@limit("a computed grid must be linear, and not reflected")
def _plain_computed_grid(node: Node) -> str | None:
    padding = node.attribute("padding_mode", "zeros")
    is_plain = _mode(node) == "linear" and padding != "reflection"
    return None if is_plain or node.input(1).is_constant else f"it is {_mode(node)}, with {padding}"


@limit(f"a computed grid needs sides of {_MAX_COMPUTED_SIDE} at most, and {_MAX_SHARES:,} pairs of point and pixel")
def _small_computed_grid(node: Node) -> str | None:
    sides, points = node.input(0).shape[2:], math.prod(node.input(1).shape[:-1])
    is_small = max(sides) <= _MAX_COMPUTED_SIDE and points * math.prod(sides) <= _MAX_SHARES
    return None if is_small or node.input(1).is_constant else f"it has {points:,} points on {list(sides)}"


@rule(
    "GridSample",
    "com.microsoft.GridSample",
    becomes="With a constant grid, as a cubic Resize. Else each pixel's share of each point, and a matmul",
    limits=[
        one_of("mode", "linear", "nearest", "cubic", "bilinear", "bicubic"),
        one_of("padding_mode", "zeros", "border", "reflection"),
        _few_fixed_points,
        _plain_computed_grid,
        _small_computed_grid,
    ],
    data_inputs=(0, 1),
)
def _grid_sample(builder: Builder, node: Node) -> Strided:
    grids = node.constant(1)
    result = _at_computed_points(builder, node) if grids is None else _at_fixed_points(builder, node, grids)
    return builder.reshape(result, node.output.shape)


@limit("each side must be over 1")
def _has_extent(node: Node) -> str | None:
    return None if min(node.output.shape[1:-1]) > 1 else f"they are {list(node.output.shape[1:-1])}"


@rule("AffineGrid", becomes="A convolution whose weights are the points", limits=[_has_extent])
def _affine_grid(builder: Builder, node: Node) -> Strided:
    sides = node.output.shape[1:-1]
    lines = ((np.arange(size) - (size - 1) / 2) / _half_span(node, size) for size in sides)
    points = np.stack([*np.meshgrid(*lines, indexing="ij")[::-1], np.ones(sides)], -1).reshape(-1, len(sides) + 1)
    grid = dense(builder, builder.view(node.input(0)), 2, Filters(literal(points), np.asarray), len(points))
    return builder.reshape(grid.transposed((0, 2, 1)), node.output.shape)
