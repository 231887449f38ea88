"""Fused attention and rotary embeddings, taken apart again."""

import math
from collections.abc import Collection, Sequence
from typing import Final

import numpy as np

from mapper.frontend.model import Node, Operand
from mapper.frontend.onnx.rewrites.masks import rows_above
from mapper.frontend.onnx.scope import Protos, Replacement, Scope

_PADDED_ATTRIBUTES: Final = ("num_heads", "scale", "mask_filter_value")
_FIRST_WITH_WHERE: Final = 9


def _has_unsupported_features(node: Node, inputs: int, known: Collection[str]) -> bool:
    """It has further inputs, or another attribute that is not at its default. A window of 0 is a window."""
    others = {name: value for name, value in node.attributes.items() if name not in known}
    return any(node.proto.input[inputs:]) or any(
        value != -1 if name.endswith("window_size") else value for name, value in others.items()
    )


def _split_heads(new: Replacement, name: str, shape: Sequence[int], heads: int) -> str:
    """From (batch, tokens, heads * depth) to (batch, heads, tokens, depth)."""
    return new.add("Transpose", [new.reshape(name, (*shape[:2], heads, -1))], perm=[0, 2, 1, 3])


def _attend(new: Replacement, operands: Sequence[str], scale: str, masks: Sequence[str]) -> str:
    query, key, value = operands
    scores = new.add("Mul", [new.add("MatMul", [query, new.add("Transpose", [key], perm=[0, 1, 3, 2])]), scale])
    for mask in masks:
        scores = new.add("Add", [scores, mask])
    return new.add("MatMul", [new.add("Softmax", [scores], axis=3), value], main=True)


def _merge_heads(new: Replacement, by_head: str, shape: Sequence[int]) -> Protos:
    return new.finish_reshaped(new.add("Transpose", [by_head], perm=[0, 2, 1, 3]), (*shape[:2], -1), main=False)


def attention(node: Node, scope: Scope) -> Protos | None:
    """Without a cache, a window or capped scores."""
    query, key, mask = node.input(0), node.input(1), node.optional(3)
    known = {"is_causal", "scale", "q_num_heads", "kv_num_heads", "qk_matmul_output_mode", "softmax_precision"}
    if _has_unsupported_features(node, 4, known):
        return None
    flat = query.rank == 3
    heads, shared = (
        (node.attribute("q_num_heads"), node.attribute("kv_num_heads")) if flat else (query.shape[1], key.shape[1])
    )
    if not heads or not shared or heads % shared or (mask is not None and mask.shape[-1:] != key.shape[-2:-1]):
        return None
    new = Replacement(node, scope)
    operands = []
    for operand, count in zip(node.inputs, (heads, shared, shared), strict=False):
        name = _split_heads(new, operand.name, operand.shape, count) if flat else operand.name
        if count != heads:
            name = new.reshape(name, (operand.shape[0], count, 1, operand.shape[-2], -1))
            name = new.add("Expand", [name, new.constant((heads // count, 1, 1), np.int64)])
            name = new.reshape(name, (operand.shape[0], heads, operand.shape[-2], -1))
        operands.append(name)
    depth = query.shape[-1] // heads if flat else query.shape[-1]
    scale = new.constant(node.attribute("scale", 1 / math.sqrt(depth)), query.dtype)
    lowest = np.finfo(query.dtype).min
    masks = []
    if mask is not None:
        zero, least = (new.constant(value, query.dtype) for value in (0, lowest))
        kept = [new.add("Greater", [mask.name, least]), mask.name] if mask.is_float else [mask.name, zero]
        masks.append(new.add("Where", [*kept, least]))
    if node.attribute("is_causal"):
        masks.append(new.constant(np.triu(np.full((query.shape[-2], key.shape[-2]), lowest, query.dtype), 1)))
    mixed = _attend(new, operands, scale, masks)
    if mask is not None:
        # A query with every key masked gives zeros.
        joined = masks[0] if len(masks) == 1 else new.add("Min", masks)
        mixed = new.add("Mul", [mixed, rows_above(new, joined, np.array(lowest, query.dtype), node.opset)])
    return _merge_heads(new, mixed, query.shape) if flat else new.finish("Identity", [mixed], main=False)


def bert_attention(node: Node, scope: Scope) -> Protos | None:
    """With no mask, a mask for each key, or each sample's length."""
    tokens, weights, bias, mask = node.input(0), node.constant(1), node.constant(2), node.optional(3)
    if _has_unsupported_features(node, 4, _PADDED_ATTRIBUTES) or scope.versions.opsets[""] < _FIRST_WITH_WHERE:
        return None
    if weights is None or bias is None or (mask is not None and mask.shape not in (tokens.shape[:1], tokens.shape[:2])):
        return None
    new, heads = Replacement(node, scope), node.attribute("num_heads")
    operands = []
    for matrix, vector in zip(np.split(weights, 3, axis=1), np.split(bias, 3), strict=True):
        projected = new.add("Add", [new.add("MatMul", [tokens.name, new.constant(matrix)]), new.constant(vector)])
        operands.append(_split_heads(new, projected, tokens.shape, heads))
    return _attend_padded(new, node, operands, len(bias) // 3 // heads, mask, [])


def multi_head_attention(node: Node, scope: Scope) -> Protos | None:
    """With separate queries, keys and values, and no cache."""
    if _has_unsupported_features(node, 6, _PADDED_ATTRIBUTES) or scope.versions.opsets[""] < _FIRST_WITH_WHERE:
        return None
    sources, bias, mask = [node.input(position) for position in range(3)], node.constant(3), node.optional(4)
    if any(each.rank != 3 for each in sources) or (bias is None and node.optional(3) is not None):
        return None
    if mask is not None and mask.shape not in (sources[1].shape[:1], sources[1].shape[:2]):
        return None
    new, heads, depth = Replacement(node, scope), node.attribute("num_heads"), sources[0].shape[-1]
    operands = []
    for index, source in enumerate(sources):
        name = source.name
        if bias is not None:
            name = new.add("Add", [name, new.constant(bias[index * depth :][: source.shape[-1]])])
        operands.append(_split_heads(new, name, source.shape, heads))
    return _attend_padded(new, node, operands, depth // heads, mask, list(filter(None, node.proto.input[5:6])), keys=1)


def _attend_padded(
    new: Replacement,
    node: Node,
    operands: Sequence[str],
    depth: int,
    mask: Operand | None,
    masks: list[str],
    keys: int = 0,
) -> Protos:
    """`mask` marks each key, or gives each sample's length. `keys` is the input that the keys come from."""
    tokens = node.input(0)
    if mask is not None:
        spread = new.reshape(mask.name, (tokens.shape[0], 1, 1, -1))
        bound = np.arange(node.input(keys).shape[1]) if mask.rank == 1 else np.zeros(1)
        is_open = new.add("Greater", [spread, new.constant(bound.astype(mask.dtype))])
        branches = (new.constant(each, tokens.dtype) for each in (0, node.attribute("mask_filter_value", -1e4)))
        masks = [*masks, new.add("Where", [is_open, *branches])]
    scale = node.attribute("scale") or 1 / math.sqrt(depth)
    return _merge_heads(new, _attend(new, operands, new.constant(scale, tokens.dtype), masks), tokens.shape)


def rotary_embedding(node: Node, scope: Scope) -> Protos | None:
    """ONNX's own. Each pair of a head's channels turns by an angle: x * cos + partner * sin, with one sign flipped."""
    source, positions = node.input(0), node.optional(3)
    samples, tokens = source.shape[0], source.shape[-2]
    flat, interleaved = source.rank == 3, node.attribute("interleaved")
    depth = source.shape[-1] // node.attribute("num_heads") if flat else source.shape[-1]
    turned = node.attribute("rotary_embedding_dim") or depth
    if node.input(1).shape[-1] * 2 != turned or turned > depth:
        return None
    new = Replacement(node, scope)

    def take(name: str, places: Sequence[int]) -> str:
        return new.add("Gather", [name, new.constant(places, np.int64)], axis=3)

    cos, sin = (
        new.reshape(
            new.add("Gather", [table, positions.name]) if positions else table,
            (-1, tokens, 1, turned // 2) if flat else (-1, 1, tokens, turned // 2),
        )
        for table in node.proto.input[1:3]
    )
    by_head = new.reshape(source.name, (samples, tokens, -1, depth)) if flat else source.name
    halves = (
        (range(0, turned, 2), range(1, turned, 2)) if interleaved else (range(turned // 2), range(turned // 2, turned))
    )
    first, second = (take(by_head, half) for half in halves)
    parts = [
        new.add("Sub", [new.add("Mul", [first, cos]), new.add("Mul", [second, sin])]),
        new.add("Add", [new.add("Mul", [first, sin]), new.add("Mul", [second, cos])]),
        *([take(by_head, range(turned, depth))] if turned < depth else []),
    ]
    result = take(
        new.add("Concat", parts, axis=3), np.argsort([*halves[0], *halves[1], *range(turned, depth)]).tolist()
    )
    return new.finish_reshaped(result, source.shape)
