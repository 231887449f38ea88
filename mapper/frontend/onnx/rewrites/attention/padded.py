"""onnxruntime's Attention and MultiHeadAttention, whose masks mark padding."""

from collections.abc import Sequence
from typing import Final

import numpy as np

from mapper.frontend.model import Node, Operand
from mapper.frontend.onnx.rewrites.attention import products, visibility
from mapper.frontend.onnx.rewrites.attention.products import Heads
from mapper.frontend.onnx.scope import Protos, Replacement, Scope

_ATTRIBUTES: Final = ("num_heads", "scale", "mask_filter_value", "unidirectional")


def bert_attention(node: Node, scope: Scope) -> Protos | None:
    """Its cache holds the keys and the values, one after the other along a first axis."""
    tokens, weights, bias, past = node.input(0), node.constant(1), node.constant(2), node.optional(4)
    if products.has_other_features(node, 6, 2, _ATTRIBUTES) or scope.versions.opsets[""] < products.FIRST_WITH_WHERE:
        return None
    if weights is None or bias is None:
        return None
    new, operands = Replacement(node, scope), []
    for matrix, vector in zip(np.split(weights, 3, axis=1), np.split(bias, 3), strict=True):
        projected = new.add("Add", [new.add("MatMul", [tokens.name, new.constant(matrix)]), new.constant(vector)])
        shape = (*tokens.shape[:2], len(vector))
        operands.append(products.split_heads(new, projected, shape, node.attribute("num_heads")))
    query, *fresh = operands
    joined = fresh
    if past is not None:
        halves = (Heads(new.add("Gather", [past.name, new.integers(i)]), *past.shape[1:]) for i in (0, 1))
        joined = [products.after_past(new, half, each) for half, each in zip(halves, fresh, strict=True)]
    if present := products.output_name(node, 1):
        stacked = new.add("Concat", [new.reshape(each.name, (1, *each.shape)) for each in fresh], axis=0)
        new.add("Concat", [stacked] if past is None else [past.name, stacked], axis=3, output=present)
    return _attend(new, node, (query, *joined), node.optional(3))


def multi_head_attention(node: Node, scope: Scope) -> Protos | None:
    """With separate queries, keys and values. The last two may come by head, as cross-attention's cache has them."""
    if products.has_other_features(node, 8, 3, _ATTRIBUTES) or scope.versions.opsets[""] < products.FIRST_WITH_WHERE:
        return None
    sources, bias = [node.input(position) for position in range(3)], node.constant(3)
    pasts = products.caches(node, 6)
    by_head = sources[1].rank == 4
    if sources[0].rank != 3 or (bias is None and node.optional(3) is not None):
        return None
    if by_head and (any(pasts) or any(node.proto.output[1:])):
        return None
    new, operands = Replacement(node, scope), []
    for index, source in enumerate(sources):
        if index and by_head:
            operands.append(products.as_heads(source))
            continue
        name = source.name
        if bias is not None:
            name = new.add("Add", [name, new.constant(bias[index * sources[0].shape[-1] :][: source.shape[-1]])])
        operands.append(products.split_heads(new, name, source.shape, node.attribute("num_heads")))
    key, value = (products.after_past(new, pasts[i - 1], operands[i], products.output_name(node, i)) for i in (1, 2))
    return _attend(new, node, (operands[0], key, value), node.optional(4), key.tokens - operands[1].tokens)


def _attend(
    new: Replacement, node: Node, operands: Sequence[Heads], mask: Operand | None, cached: int | None = None
) -> Protos | None:
    """`mask` marks each key, for all queries or for each, or gives each sample's length."""
    query, key, _ = operands
    shared, dtype, masks = new.shared, node.input(0).dtype, list(filter(None, node.proto.input[5:6]))
    if mask is not None:
        if mask.shape not in ((key.samples,), (key.samples, key.tokens), (key.samples, query.tokens, key.tokens)):
            return None
        spread = shared.reshape(mask.name, (key.samples, 1, query.tokens if mask.rank == 3 else 1, -1))
        bound = np.arange(key.tokens) if mask.rank == 1 else np.zeros(1)
        is_open = shared.add("Greater", [spread, shared.constant(bound.astype(mask.dtype))])
        branches = (shared.constant(each, dtype) for each in (0, node.attribute("mask_filter_value", -1e4)))
        masks.append(shared.add("Where", [is_open, *branches]))
    if node.attribute("unidirectional") and query.tokens > 1:
        first = shared.integers(key.tokens - query.tokens if cached is None else cached)
        places = visibility.query_positions(shared, first, query.tokens), visibility.key_positions(shared, key.tokens)
        masks.append(visibility.additive_mask(shared, visibility.within(shared, *places, -1, 0), dtype))
    return products.merge_heads(
        new, products.attend(new, operands, masks, dtype, scale=node.attribute("scale") or None)
    )
