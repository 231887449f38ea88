"""Which constants are computed now, which at run time, and which never. It is decided from shapes alone."""

from collections.abc import Sequence
from typing import Final

import onnx

from mapper.errors import MapperError
from mapper.frontend.model import SHAPE_ARGUMENT_ELEMENTS, Node, Operand
from mapper.frontend.onnx.limits import MAX_COMPUTED_BYTES, MAX_FILLED_WEIGHT_BYTES, folding_budget_bytes

_NEVER_COPY: Final = ("Identity", "Transpose", "Shape", "Size")
_PRODUCTS: Final = ("Conv", "ConvTranspose", "Gemm", "MatMul")
_INDEX_BYTES: Final = 8


class FoldingBudget:
    def __init__(self, stored_bytes: int, protos: Sequence[onnx.NodeProto]) -> None:
        self._weights = {name for each in protos if each.op_type in _PRODUCTS for name in each.input[1:2]}
        self._left_weight_bytes = MAX_FILLED_WEIGHT_BYTES
        self._left_bytes = folding_budget_bytes(stored_bytes)
        self._grown_bytes = 0

    def allows(self, node: Node, outputs: Sequence[Operand]) -> bool:
        """Whether a node that computes constants may do so now. Shape arithmetic always may."""
        read_bytes = sum(each.size_bytes for each in node.inputs if each.known_shape is not None)
        made_bytes = sum(each.size_bytes for each in outputs if each.known_shape is not None)
        if node.op_type != "DequantizeLinear":
            self._grown_bytes += max(made_bytes - read_bytes, 0)
        if self._grown_bytes > MAX_COMPUTED_BYTES:
            raise MapperError(
                f"at node {node.name!r} the constants that the model computes pass the limit of "
                f"{MAX_COMPUTED_BYTES >> 30} GB. Give a smaller --input-shape, or export a smaller model."
            )
        if node.variables:
            return False
        made_bytes += sum(_listed_places_bytes(node) for each in outputs if each.known_shape is None)
        if node.kind in _NEVER_COPY or made_bytes <= SHAPE_ARGUMENT_ELEMENTS * _INDEX_BYTES:
            return True
        fills_weights = node.kind == "ConstantOfShape" and outputs[0].name in self._weights
        if fills_weights and made_bytes <= self._left_weight_bytes:
            self._left_weight_bytes -= made_bytes
            return True
        if made_bytes > self._left_bytes:
            return False
        self._left_bytes -= made_bytes
        return True


def _listed_places_bytes(node: Node) -> int:
    """The most that NonZero or Unique can make, which stands for any result of unknown size."""
    return sum(each.size * max(each.rank, 1) * _INDEX_BYTES for each in node.inputs)
