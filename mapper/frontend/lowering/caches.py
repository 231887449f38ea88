"""The layout of a cache: a row for each token, with the heads side by side, as a dense layer makes them."""

from collections.abc import Mapping, Sequence
from typing import Final

from mapper.frontend.lowering.layout import Layout
from mapper.frontend.model import Node, Operand

_BEFORE_PRODUCT: Final = (
    "Slice",
    "Concat",
    "Transpose",
    "Reshape",
    "Unsqueeze",
    "Expand",
    "Mul",
    "Add",
    "Identity",
    "Cast",
)
_LOOKAHEAD_NODES: Final = 8
_TOKEN_AXIS: Final = 2


def by_rows(shape: Sequence[int], axis: int) -> Layout:
    return Layout.of_axes(shape, [axis], [], [other for other in range(len(shape)) if other != axis])


def cache_layout(operand: Operand, consumers: Mapping[str, list[Node]]) -> Layout | None:
    """For an input of (samples, heads, tokens, depth) that new tokens join before attention reads it."""
    name, is_joined = operand.name, False
    for _ in range(_LOOKAHEAD_NODES if operand.rank == 4 else 0):
        if not consumers.get(name):
            break
        node = consumers[name][0]
        if node.kind == "MatMul" and is_joined and len(node.variables) == 2 and node.input(1).name == name:
            return by_rows(operand.shape, _TOKEN_AXIS)
        if node.kind not in _BEFORE_PRODUCT:
            break
        is_joined = is_joined or (node.kind == "Concat" and node.axis(0) == _TOKEN_AXIS and node.output.rank == 4)
        name = node.output.name
    return None
