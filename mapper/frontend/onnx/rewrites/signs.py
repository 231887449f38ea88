"""Whether an operator is kept from where it is undefined, as by the epsilon of a spelled-out normalisation."""

from collections.abc import Mapping
from typing import Final

from mapper.frontend.model import Node, Operand

PARTIAL_FUNCTIONS: Final = frozenset((
    "Log", "Sqrt", "Reciprocal", "Pow", "Div", "Mod", "Asin", "Acos", "Acosh", "Atanh", "ReduceLogSum",
))  # fmt: skip
_MAX_DEPTH: Final = 8
_KEEP_SIGN: Final = frozenset((
    "Sqrt", "Reciprocal", "Cast", "Expand", "Reshape", "Unsqueeze", "Squeeze", "Transpose", "ReduceMean", "ReduceSum",
))  # fmt: skip
_NEVER_NEGATIVE: Final = ("Abs", "Relu", "Exp", "Sigmoid", "Softplus", "ReduceL1", "ReduceL2", "ReduceSumSquare")


def is_defined(node: Node, producers: Mapping[str, Node]) -> bool:
    """For all finite inputs."""
    if node.kind not in PARTIAL_FUNCTIONS:
        return not (node.op_type.endswith("Normalization") and node.attribute("epsilon") == 0)
    second = node.constant(1)
    if node.kind in ("Div", "Mod"):
        return bool(second.all()) if second is not None else _is_above_zero(node.input(1), producers, strictly=True)
    if node.kind == "Pow" and second is not None and ((second >= 0) & (second % 1 == 0)).all():
        return True
    positive_suffices = node.kind in ("Sqrt", "Reciprocal", "Log", "Pow")
    return positive_suffices and _is_above_zero(node.input(0), producers, strictly=node.kind != "Sqrt")


def _is_above_zero(operand: Operand, producers: Mapping[str, Node], strictly: bool, depth: int = 0) -> bool:
    if operand.data is not None:
        return bool((operand.data > 0 if strictly else operand.data >= 0).all())
    node = producers.get(operand.name)
    if node is None or depth > _MAX_DEPTH or not operand.is_float:
        return False

    def holds(each: Operand, strict: bool = strictly) -> bool:
        return _is_above_zero(each, producers, strict, depth + 1)

    if node.kind in _KEEP_SIGN:
        return holds(node.input(0))
    if node.kind == "Add":
        return all(holds(each, False) for each in node.inputs) and any(map(holds, node.inputs))
    if node.kind == "Max":
        return any(map(holds, node.inputs))
    if node.kind == "Clip":
        return node.optional(1) is not None and all(map(holds, node.inputs[1:]))
    if strictly:
        return False
    if node.kind in ("Mul", "MatMul"):
        return (node.kind == "Mul" and node.input(0) is node.input(1)) or all(map(holds, node.inputs))
    return node.kind in _NEVER_NEGATIVE or (node.kind == "Pow" and node.argument("exponent", 1) == [2])
