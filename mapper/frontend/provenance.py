"""What the nodes behind a value show of it: that it is cheap to make, or that it is finite."""

from typing import Final

import numpy as np

from mapper.frontend.model import Array, Node, Operand
from mapper.frontend.scope import Scope

_MAX_NODES: Final = 128
_MAX_GUARD_DEPTH: Final = 8
_HEAVY: Final = ("Conv", "ConvTranspose", "MatMul", "Gemm", "Einsum", "Softmax")
_BOUNDED: Final = (*_HEAVY[:-1], "LayerNormalization", "RMSNormalization", "BatchNormalization", "DequantizeLinear")
_MAY_NOT_BE_FINITE: Final = (
    "Log", "Sqrt", "Reciprocal", "Pow", "Exp", "Div", "Mod", "Softmax", "LogSoftmax", "Asin", "Acos", "Acosh", "Atanh",
    "Sinh", "Cosh", "ReduceLogSum", "ReduceProd",
)  # fmt: skip
_KEEP_SIGN: Final = ("Sqrt", "Reciprocal", "Cast", "Expand", "Reshape", "Unsqueeze", "ReduceMean", "ReduceSum")
_NEVER_NEGATIVE: Final = ("Abs", "Relu", "Sigmoid", "Softplus", "ReduceL1", "ReduceL2", "ReduceSumSquare")


def is_light(operand: Operand, scope: Scope) -> bool:
    """It follows from the model's inputs by a few nodes, none of them heavy."""
    return _light_nodes(operand, scope) is not None


def is_plain_mask(condition: Operand, scope: Scope) -> bool:
    """It is light, and does not look for NaN or infinity, which would show that the inputs may hold them."""
    nodes = _light_nodes(condition, scope)
    return nodes is not None and not any(
        node.kind in ("IsNaN", "IsInf") or (node.kind == "Equal" and len(node.reads) == 1) for node in nodes
    )


def _light_nodes(operand: Operand, scope: Scope) -> list[Node] | None:
    pending, seen = [operand.name], dict[str, Node]()
    while pending:
        producer = scope.producers.get(pending.pop())
        if producer is not None and producer.name not in seen:
            seen[producer.name] = producer
            if producer.kind in _HEAVY or len(seen) > _MAX_NODES:
                return None
            pending += producer.reads
    return list(seen.values())


def is_finite(operand: Operand, scope: Scope, *, with_masks: bool = False) -> bool:
    """A Where may be there to hide an infinity or a NaN, which arithmetic would spread.

    Products are taken on trust. So are constants and inputs, unless `with_masks` says to doubt those too.
    """
    pending, seen = [operand], set()
    while pending:
        value = pending.pop()
        if (nodes := _light_nodes(value, scope)) is not None:
            if with_masks and (value.data is None or (value.is_float and _is_huge(value.data))):
                return False
            if value.is_float and not all(_keeps_finite(each, scope) for each in nodes if each.output.is_float):
                return False
            continue
        producer = scope.producers[value.name]
        if producer.name in seen or producer.kind in _BOUNDED:
            continue
        seen.add(producer.name)
        if len(seen) > _MAX_NODES or not _keeps_finite(producer, scope):
            return False
        pending += producer.inputs
    return True


def _is_huge(values: Array) -> bool:
    """Adding a feature map to it could overflow."""
    return not (np.abs(values) < np.finfo(values.dtype).max / 4).all()


def _keeps_finite(node: Node, scope: Scope) -> bool:
    second = node.constant(1)
    if node.kind == "Div" and second is not None:
        return bool((second != 0).all())
    if node.kind == "Pow" and second is not None and np.isin(second, (1, 2, 3)).all():
        return True
    return node.kind not in _MAY_NOT_BE_FINITE or _is_guarded(node, scope)


def _is_guarded(node: Node, scope: Scope) -> bool:
    """A division or a root whose operand an epsilon keeps from zero, as in a spelled-out normalisation."""
    if node.kind not in ("Div", "Sqrt", "Reciprocal", "Log", "Pow"):
        return False
    return _is_above_zero(node.input(1 if node.kind == "Div" else 0), scope, strictly=True)


def _is_above_zero(operand: Operand, scope: Scope, strictly: bool, depth: int = 0) -> bool:
    if operand.data is not None:
        return bool((operand.data > 0 if strictly else operand.data >= 0).all())
    node = scope.producers.get(operand.name)
    if node is None or depth > _MAX_GUARD_DEPTH or not operand.is_float:
        return False

    def holds(each: Operand, strict: bool = strictly) -> bool:
        return _is_above_zero(each, scope, strict, depth + 1)

    if node.kind in _KEEP_SIGN:
        return holds(node.input(0))
    if node.kind == "Add":
        return all(holds(each, False) for each in node.inputs) and any(map(holds, node.inputs))
    if node.kind == "Clip":
        return len(node.inputs) == 2 and (least := node.optional(1)) is not None and holds(least)
    squares = node.kind == "Mul" and node.input(0) is node.input(1)
    squares |= node.kind == "Pow" and node.argument("exponent", 1) == [2]
    return not strictly and (squares or node.kind in _NEVER_NEGATIVE)
