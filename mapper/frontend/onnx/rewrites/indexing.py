"""Gathers and scatters at constant indices, as PyTorch writes `x[i, j]` and `x[..., :2] = y`, in plainer operators."""

import math
from collections.abc import Sequence
from typing import Final

import numpy as np

from mapper.frontend.model import Array, Node
from mapper.frontend.onnx.scope import Protos, Replacement, Scope

_MAX_POSITIONS: Final = 1 << 18
"""Each is listed in the program."""


def gather_nd(node: Node, scope: Scope) -> Protos | None:
    indices = _tuples(node)
    if indices is None or node.attribute("batch_dims") or indices[..., 0].size > _MAX_POSITIONS:
        return None
    shape, depth, new = node.input(0).shape, indices.shape[-1], Replacement(node, scope)
    flat = new.reshape(node.input(0).name, (-1, *shape[depth:]))
    places = np.ravel_multi_index(tuple(np.moveaxis(indices, -1, 0)), shape[:depth])
    return new.finish("Gather", [flat, new.constant(places, np.int64)])


def gather_elements(node: Node, scope: Scope) -> Protos | None:
    """Axes along which the indices repeat, such as attention's heads, go last, and are read together."""
    data, indices, axis = node.input(0), node.constant(1), node.axis(0)
    if indices is None or not _moves_floats(node) or not _within(indices, data.shape[axis]):
        return None
    shared = [
        each
        for each in range(data.rank)
        if each != axis and indices.shape[each] == data.shape[each] and (indices == indices.take([0], each)).all()
    ]
    own = [each for each in range(data.rank) if each not in shared]
    distinct = indices[tuple(0 if each in shared else slice(None) for each in range(data.rank))]
    if distinct.size > _MAX_POSITIONS:
        return None
    grid = np.indices(distinct.shape)
    grid[own.index(axis)] = distinct % data.shape[axis]
    places = np.ravel_multi_index(tuple(grid), [data.shape[each] for each in own])
    new = Replacement(node, scope)
    turned = new.add("Transpose", [data.name], perm=own + shared)
    flat = new.reshape(turned, (-1, *(data.shape[each] for each in shared)))
    picked = new.add("Gather", [flat, new.constant(places, np.int64)], main=True)
    return new.finish("Transpose", [picked], main=False, perm=np.argsort(own + shared).tolist())


def scatter_nd(node: Node, scope: Scope) -> Protos | None:
    indices = _tuples(node)
    if indices is None or node.attribute("reduction", "none") != "none":
        return None
    shape, depth = node.input(0).shape, indices.shape[-1]
    lines = _as_grid(indices.reshape(-1, depth))
    if lines is None or node.input(2).shape != (*indices.shape[:-1], *shape[depth:]):
        return None
    new = Replacement(node, scope)
    updates = new.reshape(node.input(2).name, (*map(len, lines), *shape[depth:]))
    partial = [(axis, line) for axis, line in enumerate(lines) if not np.array_equal(line, np.arange(shape[axis]))]
    return new.finish("Identity", [_assign(new, node.input(0).name, shape, partial, updates)])


def _moves_floats(node: Node) -> bool:
    sized = all(each.known_shape is not None and each.size for each in node.inputs)
    return sized and node.input(0).is_float and bool(node.variables)


def _within(indices: Array, sizes: Array | int) -> bool:
    return bool(((-sizes <= indices) & (indices < sizes)).all())


def _tuples(node: Node) -> Array | None:
    """The constant indices, none of them negative."""
    indices = node.constant(1)
    if indices is None or not _moves_floats(node):
        return None
    sizes = np.array(node.input(0).shape[: indices.shape[-1]])
    return indices % sizes if len(sizes) == indices.shape[-1] and _within(indices, sizes) else None


def _as_grid(tuples: Array) -> list[Array] | None:
    """The indices along each axis, if the tuples count through every combination of them in order."""
    lines = [column[np.sort(np.unique(column, return_index=True)[1])] for column in tuples.T]
    if math.prod(map(len, lines)) != len(tuples):
        return None
    grid = np.stack(np.meshgrid(*lines, indexing="ij"), -1)
    return lines if np.array_equal(grid.reshape(tuples.shape), tuples) else None


def _assign(new: Replacement, data: str, shape: Sequence[int], lines: Sequence[tuple[int, Array]], updates: str) -> str:
    if not lines:
        return updates
    (axis, line), *others = lines

    def take(source: str, places: Array) -> str:
        return new.add("Gather", [source, new.constant(places, np.int64)], axis=axis)

    inner = _assign(new, take(data, line), shape, others, updates)
    if (np.diff(line) == 1).all():
        before, after = np.arange(line[0]), np.arange(line[-1] + 1, shape[axis])
        parts = [*([take(data, before)] if before.size else []), inner, *([take(data, after)] if after.size else [])]
        return new.add("Concat", parts, axis=axis)
    places = np.arange(shape[axis])
    places[line] = shape[axis] + np.arange(len(line))
    return take(new.add("Concat", [data, inner], axis=axis), places)
