"""A write to a cache at positions given at run time becomes arithmetic, so that it does not cut the NPU's work in two.

The CPU turns the positions into factors of 0 and 1 before the NPU starts.
"""

import math
from typing import Final, NamedTuple

import numpy as np
import onnx

from mapper.frontend.model import ONLY_SELECTS, Array, Node, Operand, RowWrite
from mapper.frontend.onnx.rewrites.cheap_values import is_cheap
from mapper.frontend.onnx.scope import Protos, Replacement, Scope

_MAX_FACTORS: Final = 1 << 22
_FIRST_WITH_INTEGER_MAX: Final = 12
_KEEP_ORDER: Final = ("Reshape", "Unsqueeze", "Squeeze", "Flatten", "Identity", "Cast")


class _Write(NamedTuple):
    """The data as (outer, slots, inner) takes the updates as (outer, count, inner)."""

    outer: int
    slots: int
    positions: str
    """Of (1 or outer, 1, count)."""
    axis: int | None
    """The data's axis that the slots are, if they are one and every sample has the same positions."""


def scatter(node: Node, scope: Scope) -> Protos | None:
    """ScatterND, ScatterElements or TensorScatter."""
    data, updates = node.input(0), node.input(1 if node.kind == "TensorScatter" else 2)
    indices = node.optional(2 if node.kind == "TensorScatter" else 1)
    if not data.is_float or not updates.size or updates.is_constant or node.attribute("reduction", "none") != "none":
        return None
    if scope.versions.opsets[""] < _FIRST_WITH_INTEGER_MAX or (indices is not None and not is_cheap(indices, scope)):
        return None
    if max(data.shape) > _MAX_FACTORS:
        return None
    result, new = node.proto.output[0], Replacement(node, scope)
    if result in scope.row_writes:
        return None
    would_cut = result in scope.read and not is_cheap(updates, scope)
    if (write := _FORMS[node.kind](new.shared, node, scope)) is None:
        return _blend_elements(new, node, scope) if would_cut and node.kind == "ScatterElements" else None
    count = updates.size * write.slots // data.size
    blends = would_cut and write.slots * count <= _MAX_FACTORS and scope.finiteness.require_finite(data, updates)
    if blends:
        _blend(new, write, count, data, updates)
    if write.axis is None:
        return new.protos if blends else None
    shape = (*data.shape[: write.axis], count, *data.shape[write.axis + 1 :])
    rows = updates.name if updates.shape == shape else new.reshape(updates.name, shape)
    found = RowWrite(data.name, rows, write.axis, write.positions, blind=new.values)
    scope.row_writes[result] = _before_transposing(new, found, scope)
    return new.protos if blends else [*new.protos, node.proto]


def _blend(new: Replacement, write: _Write, count: int, data: Operand, updates: Operand) -> None:
    kept, taken = _factors(new.shared, write, count, data)
    before = data.shape[: write.axis] if write.axis is not None else (write.outer,)
    if write.axis is not None:
        kept, taken = (new.shared.reshape(each, (write.slots, -1)) for each in (kept, taken))
    inner = data.size // (write.outer * write.slots)
    old, fresh = (new.reshape(each.name, (*before, -1, inner)) for each in (data, updates))
    placed = (
        new.add("Mul", [fresh, taken]) if count == 1 else new.add("MatMul", [taken, fresh], doc_string=ONLY_SELECTS)
    )
    new.finish_reshaped(new.add("Add", [new.add("Mul", [old, kept]), placed]), data.shape)


def _blend_elements(new: Replacement, node: Node, scope: Scope) -> Protos | None:
    """One new row, whose positions may differ by sample or by element."""
    (data, indices, updates), axis, shared = node.inputs, node.axis(0), new.shared
    if indices.is_constant or indices.shape != (*data.shape[:axis], 1, *data.shape[axis + 1 :]):
        return None
    if data.size > _MAX_FACTORS or not scope.finiteness.require_finite(data, updates):
        return None
    slots = np.arange(data.shape[axis]).reshape(-1, *[1] * (data.rank - axis - 1))
    positions = shared.checked_index(indices.name, len(slots), "position_must_fit_the_cache")
    hits = shared.add("Equal", [shared.integers(slots), positions])
    one, zero = (shared.constant(each, data.dtype) for each in (1, 0))
    kept, taken = (shared.add("Where", [hits, *pair]) for pair in ((zero, one), (one, zero)))
    return new.finish("Add", [new.add("Mul", [data.name, kept]), new.add("Mul", [updates.name, taken])])


def _before_transposing(new: Replacement, write: RowWrite, scope: Scope) -> RowWrite:
    """PyTorch's newer exporter brings the cache's token axis to the front for the write, and back again."""
    if (turned := scope.producer(write.target, "Transpose")) is None:
        return write
    order = turned.permutation()
    back = np.argsort(order).tolist()
    rows = new.add("Transpose", [write.rows], perm=back)
    return RowWrite(turned.input(0).name, rows, order[write.axis], write.positions, tuple(back), write.blind)


def _factors(new: Replacement, write: _Write, count: int, data: Operand) -> tuple[str, str]:
    """For each slot, 1 if it is kept, and 1 for the update that it takes. Of two for one slot, the last wins."""
    hits = new.add("Equal", [new.integers(np.arange(write.slots).reshape(-1, 1)), write.positions])
    numbers = new.constant(np.arange(1, count + 1), np.int32)
    winners = new.row_maxima(new.add("Where", [hits, numbers, new.constant(0, np.int32)]))
    kept, taken = (
        new.add(
            "Cast", [new.add("Equal", [winners, each])], to=onnx.helper.np_dtype_to_tensor_dtype(np.dtype(data.dtype))
        )
        for each in (new.constant(0, np.int32), numbers)
    )
    return kept, taken


def _along(new: Replacement, data: Operand, axis: int, positions: str) -> _Write:
    return _Write(math.prod(data.shape[:axis]), data.shape[axis], _checked(new, positions, data.shape[axis], 1), axis)


def _checked(new: Replacement, positions: str, slots: int, samples: int) -> str:
    return new.checked_index(new.reshape(positions, (samples, 1, -1)), slots, "position_must_fit_the_cache")


def _tensor_scatter(new: Replacement, node: Node, scope: Scope) -> _Write | None:
    data, axis, starts = node.input(0), node.axis(-2), node.optional(2)
    outer, slots = math.prod(data.shape[:axis]), data.shape[axis]
    first = new.integers([[0]]) if starts is None else new.reshape(starts.name, (-1, 1))
    positions = new.add("Add", [first, new.integers(np.arange(node.input(1).shape[axis]))])
    if node.attribute("mode", "linear") == "circular":
        positions = new.add("Mod", [positions, new.integers(slots)])
    if starts is None or starts.size == 1:
        return _along(new, data, axis, positions)
    by_row = new.add("Gather", [positions, new.integers(np.arange(outer) // (outer // starts.size))])
    return _Write(outer, slots, _checked(new, by_row, slots, outer), None)


def _scatter_elements(new: Replacement, node: Node, scope: Scope) -> _Write | None:
    """Only with the same indices for every element of a row."""
    data, indices, axis = node.input(0), node.input(1), node.axis(0)
    if np.delete(indices.shape, axis).tolist() != np.delete(data.shape, axis).tolist() or indices.is_constant:
        return None
    positions = _line(new, indices, indices.shape, axis, scope)
    return None if positions is None else _along(new, data, axis, positions)


def _scatter_nd(new: Replacement, node: Node, scope: Scope) -> _Write | None:
    data, indices = node.input(0), node.input(1)
    depth = indices.shape[-1]
    if indices.is_constant or node.input(2).shape != (*indices.shape[:-1], *data.shape[depth:]):
        return None
    if depth == 1:
        return _along(new, data, 0, indices.name)
    if (write := _on_a_grid(new, data, indices, scope)) is not None:
        return write
    flat = new.integers(0)
    for axis, size in enumerate(data.shape[:depth]):
        column = new.add("Gather", [indices.name, new.integers(axis)], axis=indices.rank - 1)
        flat = new.add("Add", [new.add("Mul", [flat, new.integers(size)]), _checked(new, column, size, 1)])
    return _Write(1, math.prod(data.shape[:depth]), flat, None)


def _on_a_grid(new: Replacement, data: Operand, indices: Operand, scope: Scope) -> _Write | None:
    """PyTorch's `cache[:, :, positions] = rows`: constants count through every other axis."""
    joined, grid = scope.producer(indices.name, "Concat"), indices.shape[:-1]
    if joined is None or len(joined.variables) != 1 or not joined.axis(0) == len(grid) == len(joined.inputs):
        return None
    axis = joined.inputs.index(joined.variables[0])
    for other, (column, counted) in enumerate(zip(joined.inputs, np.indices(grid), strict=True)):
        if other != axis and (grid[other] != data.shape[other] or not np.array_equal(column.values[..., 0], counted)):
            return None
    positions = _line(new, joined.variables[0], grid, axis, scope)
    return None if positions is None else _along(new, data, axis, positions)


def _line(new: Replacement, indices: Operand, shape: tuple[int, ...], axis: int, scope: Scope) -> str | None:
    """The indices along `axis`, if they only repeat along the others."""
    source, places = _traced(indices, scope)
    lines = np.moveaxis(places.reshape(shape), axis, -1).reshape(-1, shape[axis])
    if (lines != lines[0]).any():
        return None
    return new.add("Gather", [new.reshape(new.to_int64(source.name), (-1,)), new.integers(lines[0])])


def _traced(value: Operand, scope: Scope) -> tuple[Operand, Array]:
    """What a value was spread from, and the place there of each of its elements."""
    producer = scope.producer(value.name, "Expand", "Tile", *_KEEP_ORDER)
    if producer is None or not producer.input(0).dtype.startswith("int"):
        return value, np.arange(value.size).reshape(value.shape)
    source, places = _traced(producer.input(0), scope)
    if producer.kind == "Tile":
        return source, np.tile(places, producer.input(1).values)
    return source, np.broadcast_to(places, value.shape) if producer.kind == "Expand" else places.reshape(value.shape)


_FORMS: Final = {"TensorScatter": _tensor_scatter, "ScatterElements": _scatter_elements, "ScatterND": _scatter_nd}
