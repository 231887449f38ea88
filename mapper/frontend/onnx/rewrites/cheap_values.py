"""Values that are cheap to make, such as masks: the CPU can compute them before the NPU starts."""

from typing import Final

from mapper.frontend.model import Node, Operand
from mapper.frontend.onnx.scope import Scope

_MAX_NODES: Final = 128
_EXPENSIVE: Final = ("Conv", "ConvTranspose", "MatMul", "Gemm", "Einsum", "Softmax", "com.microsoft.MatMulNBits")


def is_cheap(operand: Operand, scope: Scope) -> bool:
    """It follows from the model's inputs by a few nodes, none of them expensive."""
    return _cheap_nodes(operand, scope) is not None


def is_plain_mask(condition: Operand, scope: Scope) -> bool:
    """It is cheap, and does not look for NaN or infinity, which would show that the inputs may hold them."""
    nodes = _cheap_nodes(condition, scope)
    return nodes is not None and not any(
        node.kind in ("IsNaN", "IsInf") or (node.kind == "Equal" and len(node.reads) == 1) for node in nodes
    )


def _cheap_nodes(operand: Operand, scope: Scope) -> list[Node] | None:
    pending, seen = [operand.name], dict[str, Node]()
    while pending:
        producer = scope.producers.get(pending.pop())
        if producer is not None and producer.name not in seen:
            seen[producer.name] = producer
            if producer.kind in _EXPENSIVE or len(seen) > _MAX_NODES:
                return None
            pending += producer.reads
    return list(seen.values())
