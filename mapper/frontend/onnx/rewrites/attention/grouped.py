"""onnxruntime's GroupQueryAttention: its cache has a fixed capacity, and is filled to a length given at run time.

The new tokens are joined behind the cache's rows, and a mask hides the rows that are not filled. So the products do not
wait for the cache to be written, and nothing on the NPU has an address that depends on the length.
"""

from collections.abc import Sequence
from typing import Final

import numpy as np

from mapper.frontend.model import Node, RowWrite
from mapper.frontend.onnx.rewrites.attention import products, rotary, visibility
from mapper.frontend.onnx.rewrites.attention.products import Heads
from mapper.frontend.onnx.scope import Protos, Replacement, Scope

_DEFAULTS: Final = {"causal": 1, "smooth_softmax": -1, "k_quant_type": "NONE", "v_quant_type": "NONE"}
_ATTRIBUTES: Final = (
    "num_heads", "kv_num_heads", "scale", "softcap", "do_rotary", "rotary_interleaved", "local_window_size",
    "qk_norm_epsilon", "q_norm_epsilon", "k_norm_epsilon", *_DEFAULTS,
)  # fmt: skip
_FIRST_WITH_INTEGER_MAX: Final = 12


def group_query_attention(node: Node, scope: Scope) -> Protos | None:
    """Without a bias, sinks or a quantized cache."""
    if not _is_plain(node) or scope.versions.opsets[""] < _FIRST_WITH_INTEGER_MAX:
        return None
    new, dtype = Replacement(node, scope), node.input(0).dtype
    shared, tokens = new.shared, node.input(0).shape[1]
    pasts = products.caches(node, 3)
    stored = pasts[0].tokens if pasts[0] else 0
    longest = _longest(node, scope, stored or tokens)
    kept = min(longest - tokens, stored)
    if kept < 0 or node.attribute("num_heads") % node.attribute("kv_num_heads"):
        return None
    length = shared.add("Add", [visibility.counts(shared, node.input(5)), shared.integers(1)])
    # A first prompt may be padded, and is then shorter than its tokens.
    cached = shared.add("Max", [shared.add("Sub", [length, shared.integers(tokens)]), shared.integers(0)])
    cached = shared.checked_index(cached, kept + 1, "length_must_fit_the_cache")
    positions, by = visibility.query_positions(shared, cached, tokens), None
    if node.attribute("do_rotary"):
        given = "".join(node.proto.input[9:10])
        tables, interleaved = (node.input(7), node.input(8)), bool(node.attribute("rotary_interleaved"))
        by = rotary.angles(shared, tables, given or positions, tokens, interleaved, None if given else longest)
    query, *fresh = _operands(new, node, by)
    scope.finiteness.finite_inputs.update(past.name for past in pasts if past)  # A mask hides no NaN in a value.
    joined = []
    for index, (past, rows) in enumerate(zip(pasts, fresh, strict=True)):
        front = past._replace(name=new.slice(past.name, 2, 0, kept), tokens=kept) if past and kept else None
        joined.append(products.after_past(new, front, rows))
        if present := products.output_name(node, 1 + index):
            _write(new, present, past, rows, (cached, positions), max(longest, stored), dtype)
            if past and longest <= stored and query.samples == 1:
                scope.row_writes[present] = RowWrite(past.name, rows.name, 2, positions, blind=new.values)
    mask = visibility.additive_mask(shared, _conditions(shared, node, kept, (cached, length, positions)), dtype)
    scale, cap = node.attribute("scale") or None, node.attribute("softcap", 0.0)
    return products.merge_heads(new, products.attend(new, (query, *joined), [mask], dtype, scale=scale, cap=cap))


def _is_plain(node: Node) -> bool:
    given = ((node.attribute(name, default), default) for name, default in _DEFAULTS.items())
    at_defaults = all(value == default or (value, default) == (0, -1) for value, default in given)
    one_type = all(each is None or each.dtype == node.input(0).dtype for each in map(node.optional, range(5)))
    return at_defaults and one_type and not products.has_other_features(node, 10, 3, _ATTRIBUTES)


def _operands(new: Replacement, node: Node, by: rotary.Angles | None) -> list[Heads]:
    """The first input may hold all three side by side. The queries and keys then turn together."""

    def turned(heads: Heads) -> Heads:
        return heads if by is None else rotary.rotated(new, heads, by)

    def part(heads: Heads, start: int, count: int) -> Heads:
        return heads._replace(name=new.slice(heads.name, 1, start, start + count), number=count)

    queries, keys = node.attribute("num_heads"), node.attribute("kv_num_heads")
    if node.optional(1) is not None:
        counted = zip(map(node.input, range(3)), (queries, keys, keys), strict=True)
        query, key, value = (products.split_heads(new, each.name, each.shape, count) for each, count in counted)
        return [turned(query), turned(key), value]
    packed = products.split_heads(new, node.input(0).name, node.input(0).shape, queries + 2 * keys)
    front = turned(part(packed, 0, queries + keys))
    return [part(front, 0, queries), part(front, queries, keys), part(packed, queries + keys, keys)]


def _longest(node: Node, scope: Scope, capacity: int) -> int:
    """The most tokens that a sample has after the step. If only the data says so, the cache is taken not to grow."""
    if (total := node.constant(6)) is not None:
        return int(total.item())
    declared = scope.declared_shapes.get(products.output_name(node, 1))
    return max(declared[2], capacity) if declared else capacity


def _conditions(new: Replacement, node: Node, kept: int, counts: Sequence[str]) -> list[str]:
    cached, length, queries = counts
    tokens = node.input(0).shape[1]
    is_fresh = new.constant(np.arange(kept + tokens) >= kept)
    slots = visibility.key_positions(new, kept + tokens)
    keys = new.add("Where", [is_fresh, new.add("Add", [slots, new.add("Sub", [cached, new.integers(kept)])]), slots])
    is_filled = new.add("Less", [keys, new.add("Where", [is_fresh, length, cached])])
    window = node.attribute("local_window_size", -1)
    return [is_filled, *visibility.within(new, queries, keys, window - 1 if window > 0 else -1, 0)]


def _write(
    new: Replacement, output: str, past: Heads | None, rows: Heads, places: Sequence[str], capacity: int, dtype: str
) -> None:
    """The whole cache after the step: its filled rows, the new ones, and zeros. The CPU makes it, exactly."""
    cached, positions = places
    if past is None or not past.tokens:
        before = new.constant(np.zeros(rows._replace(tokens=capacity).shape, dtype))
    else:
        slots = new.shared.integers(np.arange(past.tokens).reshape(-1, 1))
        before = new.add("Where", [new.shared.add("Less", [slots, cached]), past.name, new.constant(0, dtype)])
        if capacity > past.tokens:
            room = new.constant(np.zeros(past._replace(tokens=capacity - past.tokens).shape, dtype))
            before = new.add("Concat", [before, room], axis=2)
    indices = new.shared.add("Expand", [positions, new.shared.integers(rows.shape)])
    new.add("ScatterElements", [before, indices, rows.name], axis=2, output=output)
