"""Rotary embeddings: each pair of a head's channels turns by an angle that depends on the token's position."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mapper.frontend.model import Node, Operand
from mapper.frontend.onnx.rewrites.attention import products
from mapper.frontend.onnx.rewrites.attention.products import Heads
from mapper.frontend.onnx.scope import Protos, Replacement, Scope


class Angles(NamedTuple):
    """Cosines and sines, as (samples or 1, tokens, pairs)."""

    cos: str
    sin: str
    pairs: int
    interleaved: bool
    dtype: str


def angles(
    new: Replacement,
    tables: Sequence[Operand],
    positions: str,
    tokens: int,
    interleaved: bool,
    reach: int | None = None,
) -> Angles:
    """`tables` are by position, and `reach` of those are in use. With no `positions` they are by token."""
    names = [table.name if reach is None else new.slice(table.name, 0, 0, reach) for table in tables]
    if positions:
        names = [new.add("Gather", [name, new.reshape(positions, (-1, tokens))]) for name in names]
    return Angles(names[0], names[1], tables[0].shape[-1], interleaved, tables[0].dtype)


def rotated(new: Replacement, source: Heads, by: Angles) -> Heads:
    """x * cos + partner * sin, with the sine negated for the first of a pair. The heads stay side by side."""
    turned, (samples, count, tokens, depth) = 2 * by.pairs, source.shape
    if turned > depth:
        raise ValueError("the tables are wider than a head")
    pair_axis = 4 if by.interleaved else 3

    def split(heads: int, pair: int, pairs: int = by.pairs) -> tuple[int, ...]:
        return (heads, pairs, pair) if by.interleaved else (heads, pair, pairs)

    shared = new.shared
    cos, sin = (shared.reshape(name, (-1, tokens, *split(1, 1))) for name in (by.cos, by.sin))
    sin = shared.add("Mul", [sin, shared.constant(np.reshape((-1, 1), split(1, 2, 1)), by.dtype)])
    tiled = (shared.add("Expand", [name, shared.integers(split(count, 2))]) for name in (cos, sin))
    cos, sin = (shared.reshape(name, (-1, tokens, count * turned)) for name in tiled)
    by_token = new.add("Transpose", [source.name], perm=[0, 2, 1, 3])
    front = by_token if turned == depth else new.slice(by_token, 3, 0, turned)
    paired = new.reshape(front, (samples, tokens, *split(count, 2)))
    partners = new.add("Gather", [paired, new.integers((1, 0))], axis=pair_axis)
    factors = ((front, cos), (partners, sin))
    terms = [new.add("Mul", [new.reshape(name, (samples, tokens, -1)), factor]) for name, factor in factors]
    result = new.reshape(new.add("Add", terms), (samples, tokens, count, turned))
    if turned < depth:
        result = new.add("Concat", [result, new.slice(by_token, 3, turned, depth)], axis=3)
    return source._replace(name=new.add("Transpose", [result], perm=[0, 2, 1, 3]))


def rotary_embedding(node: Node, scope: Scope) -> Protos | None:
    """ONNX's own."""
    return _embed(Replacement(node, scope), node, node.inputs[1:3], "".join(node.proto.input[3:]))


def runtime_rotary_embedding(node: Node, scope: Scope) -> Protos | None:
    """onnxruntime's, whose positions may be one number: that of the first token."""
    if node.attribute("is_packed_batching") or node.attribute("scale", 1.0) != 1:
        return None
    new, positions = Replacement(node, scope), node.input(1).name
    if node.input(1).size == 1:
        positions = new.shared.add("Add", [positions, new.shared.integers(np.arange(node.input(0).shape[-2]))])
    return _embed(new, node, node.inputs[2:4], positions)


def _embed(new: Replacement, node: Node, tables: Sequence[Operand], positions: str) -> Protos | None:
    source, turned = node.input(0), 2 * tables[0].shape[-1]
    if source.rank == 3:
        count = node.attribute("num_heads") or source.shape[-1] // turned
        heads = products.split_heads(new, source.name, source.shape, count)
    else:
        heads = products.as_heads(source)
    if turned != (node.attribute("rotary_embedding_dim") or heads.depth):
        return None
    by = angles(new.shared, tables, positions, heads.tokens, bool(node.attribute("interleaved")))
    result = rotated(new, heads, by)
    return products.merge_heads(new, result) if source.rank == 3 else new.finish("Identity", [result.name])
