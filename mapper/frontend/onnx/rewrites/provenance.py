"""What the nodes behind a value show of it: that it is cheap to make."""

from typing import Final

from mapper.frontend.model import Node, Operand
from mapper.frontend.onnx.scope import Scope

_MAX_NODES: Final = 128
_HEAVY: Final = ("Conv", "ConvTranspose", "MatMul", "Gemm", "Einsum", "Softmax")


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
