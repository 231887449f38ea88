"""ONNX's own Attention."""

from typing import Final

import numpy as np

from mapper.frontend.model import Node, Operand
from mapper.frontend.onnx.rewrites.attention import products, visibility
from mapper.frontend.onnx.rewrites.masks import rows_above
from mapper.frontend.onnx.scope import Protos, Replacement, Scope

_ATTRIBUTES: Final = (
    "is_causal", "scale", "q_num_heads", "kv_num_heads", "qk_matmul_output_mode", "softmax_precision", "softcap",
    "left_window_size", "right_window_size",
)  # fmt: skip


def attention(node: Node, scope: Scope) -> Protos | None:
    """Unless it also returns its scores."""
    mask, lengths, dtype = node.optional(3), node.optional(6), node.input(0).dtype
    pasts = products.caches(node, 4)
    if products.has_other_features(node, 7, 3, _ATTRIBUTES) or (lengths is not None and any(pasts)):
        return None
    new, is_flat = Replacement(node, scope), node.input(0).rank == 3
    query, *fresh = (
        products.split_heads(new, each.name, each.shape, node.attribute(count)) if is_flat else products.as_heads(each)
        for each, count in zip(node.inputs, ("q_num_heads", "kv_num_heads", "kv_num_heads"), strict=False)
    )
    key, value = (products.after_past(new, pasts[i], fresh[i], products.output_name(node, 1 + i)) for i in (0, 1))
    if query.number % key.number or (mask is not None and mask.shape[-1:] != (key.tokens,)):
        return None
    masks = [] if mask is None else [_given_mask(new.shared, mask, dtype)]
    if conditions := _conditions(new.shared, node, query.tokens, key.tokens, key.tokens - fresh[0].tokens):
        masks.append(visibility.additive_mask(new.shared, conditions, dtype))
    scale, cap = node.attribute("scale"), node.attribute("softcap", 0.0)
    mixed = products.attend(new, (query, key, value), masks, dtype, scale=scale, cap=cap)
    if mask is not None or lengths is not None or node.attribute("left_window_size", -1) >= 0:
        # A query with every key masked gives zeros.
        joined = masks[0] if len(masks) == 1 else new.shared.add("Min", masks)
        open_rows = rows_above(new.shared, joined, np.array(np.finfo(dtype).min, dtype))
        mixed = mixed._replace(name=new.add("Mul", [mixed.name, open_rows]))
    return products.merge_heads(new, mixed) if is_flat else new.finish("Identity", [mixed.name], main=False)


def _given_mask(new: Replacement, mask: Operand, dtype: str) -> str:
    if not mask.is_float:
        return visibility.additive_mask(new, [mask.name], dtype)
    least = new.constant(np.finfo(dtype).min, dtype)
    return new.add("Where", [new.add("Greater", [mask.name, least]), mask.name, least])


def _conditions(new: Replacement, node: Node, queries: int, keys: int, cached: int) -> list[str]:
    first, places, conditions = new.integers(cached), visibility.key_positions(new, keys), []
    if (lengths := node.optional(6)) is not None:
        filled = visibility.counts(new, lengths)
        first = new.add("Sub", [filled, new.integers(queries)])
        conditions.append(new.add("Less", [places, filled]))
    before = node.attribute("left_window_size", -1)
    after = 0 if node.attribute("is_causal") else node.attribute("right_window_size", -1)
    return conditions + visibility.within(new, visibility.query_positions(new, first, queries), places, before, after)
