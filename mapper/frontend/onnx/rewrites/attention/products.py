"""What every form of attention comes to. Queries, keys and values are (samples, heads, tokens, depth)."""

import math
from collections.abc import Collection, Sequence
from typing import Final, NamedTuple

import numpy as np

from mapper.frontend.model import Node, Operand
from mapper.frontend.onnx.scope import Protos, Replacement

FIRST_WITH_WHERE: Final = 9


class Heads(NamedTuple):
    """A value that may still have to be made, and its shape."""

    name: str
    samples: int
    number: int
    tokens: int
    depth: int

    @property
    def shape(self) -> tuple[int, int, int, int]:
        return self.samples, self.number, self.tokens, self.depth


def has_other_features(node: Node, inputs: int, outputs: int, known: Collection[str]) -> bool:
    """It has further inputs or outputs, or another attribute that is not at its default."""
    others = (value for name, value in node.attributes.items() if name not in known)
    return any(node.proto.input[inputs:]) or any(node.proto.output[outputs:]) or any(others)


def output_name(node: Node, position: int) -> str:
    return "".join(node.proto.output[position : position + 1])


def as_heads(operand: Operand) -> Heads:
    samples, count, tokens, depth = operand.shape
    return Heads(operand.name, samples, count, tokens, depth)


def caches(node: Node, position: int) -> list[Heads | None]:
    """The past keys, which are the input at `position`, and the past values."""
    return [as_heads(each) if each else None for each in (node.optional(position), node.optional(position + 1))]


def split_heads(new: Replacement, name: str, shape: Sequence[int], count: int) -> Heads:
    """From (samples, tokens, heads * depth)."""
    samples, tokens, width = shape
    split = new.add("Transpose", [new.reshape(name, (samples, tokens, count, -1))], perm=[0, 2, 1, 3])
    return Heads(split, samples, count, tokens, width // count)


def merge_heads(new: Replacement, mixed: Heads) -> Protos:
    by_token = new.add("Transpose", [mixed.name], perm=[0, 2, 1, 3])
    return new.finish_reshaped(by_token, (mixed.samples, mixed.tokens, -1), main=False)


def after_past(new: Replacement, past: Heads | None, fresh: Heads, output: str = "") -> Heads:
    """The cached tokens, then the new ones."""
    if past is None or not past.tokens:
        return fresh._replace(name=new.add("Identity", [fresh.name], output=output)) if output else fresh
    joined = new.add("Concat", [past.name, fresh.name], axis=2, output=output)
    return fresh._replace(name=joined, tokens=past.tokens + fresh.tokens)


def attend(
    new: Replacement,
    operands: Sequence[Heads],
    masks: Sequence[str],
    dtype: str,
    *,
    scale: float | None = None,
    cap: float = 0.0,
) -> Heads:
    """The masks are added to the scores, after any `cap` has bounded those."""
    query, key, value = operands
    turned = new.add("Transpose", [_for_each_query(new, key, query.number)], perm=[0, 1, 3, 2])
    factor = (1 / math.sqrt(query.depth) if scale is None else scale) / (cap or 1.0)
    scores = new.add("Mul", [new.add("MatMul", [query.name, turned]), new.constant(factor, dtype)])
    if cap:
        scores = new.add("Mul", [new.add("Tanh", [scores]), new.constant(cap, dtype)])
    for mask in masks:
        scores = new.add("Add", [scores, mask])
    shares = new.add("Softmax", [scores], axis=3)
    mixed = new.add("MatMul", [shares, _for_each_query(new, value, query.number)], main=True)
    return query._replace(name=mixed, depth=value.depth)


def _for_each_query(new: Replacement, shared: Heads, count: int) -> str:
    if shared.number == count:
        return shared.name
    apart = new.reshape(shared.name, (shared.samples, shared.number, 1, shared.tokens, shared.depth))
    repeated = new.add("Expand", [apart, new.constant((count // shared.number, 1, 1), np.int64)])
    return new.reshape(repeated, shared._replace(number=count).shape)
