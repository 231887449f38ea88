"""Multiply-accumulates, counted on the model's own shapes."""

import math
from typing import Final

from mapper.frontend.model import ONLY_SELECTS, Node

_WEIGHTS_AT: Final = {"Conv": 1, "ConvInteger": 1, "FusedConv": 1, "DeformConv": 1, "QLinearConv": 3}
_MATMULS: Final = frozenset((
    "MatMul", "MatMulInteger", "QLinearMatMul", "MatMulNBits", "DynamicQuantizeMatMul", "MatMulIntegerToFloat",
))  # fmt: skip


def node_macs(node: Node) -> int:
    """Zero where shapes depend on the data, and for what lies inside an If or a Loop."""
    if not node.inputs or any(each.known_shape is None for each in (*node.inputs, node.output)):
        return 0
    if node.proto.doc_string == ONLY_SELECTS:
        return 0
    kind, first = node.op_type, node.inputs[0]
    if kind in _WEIGHTS_AT:
        return node.output.size * math.prod(node.input(_WEIGHTS_AT[kind]).shape[1:])
    if kind == "ConvTranspose":
        return first.size * math.prod(node.input(1).shape[1:])
    if kind in _MATMULS:
        return node.output.size * first.shape[-1]
    if kind in ("Gemm", "QGemm", "FusedGemm"):
        return first.size * node.output.shape[1]
    if kind in ("LSTM", "GRU", "RNN", "DynamicQuantizeLSTM"):
        return math.prod(first.shape[:2]) * (node.input(1).size + node.input(2).size)
    if kind == "Einsum" and len(node.inputs) == 2:
        letters = "".join(node.einsum_terms()[0])
        return math.prod(dict(zip(letters, first.shape + node.input(1).shape, strict=True)).values())
    if node.kind == "Attention":
        return _attention_macs(node)
    return 0


def _attention_macs(node: Node) -> int:
    past = node.optional(4)
    keys = node.input(1).shape[-2] + (0 if past is None else past.shape[-2])
    return (node.input(0).size + node.output.size) * keys
