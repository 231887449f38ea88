"""Attention, and the operators that onnxruntime's optimiser and dynamic quantizer write, taken apart again."""

import math
from collections.abc import Callable, Sequence
from typing import Final

import numpy as np

from mapper.frontend.masks import rows_above
from mapper.frontend.model import Codes, Node, Operand
from mapper.frontend.scope import Protos, Replacement, Scope


def _shape(new: Replacement, *sizes: int) -> str:
    return new.constant(np.array(sizes, np.int64))


def _by_head(new: Replacement, name: str, shape: Sequence[int], heads: int) -> str:
    """From (batch, tokens, heads * depth) to (batch, heads, tokens, depth)."""
    return new.add("Transpose", [new.add("Reshape", [name, _shape(new, *shape[:2], heads, -1)])], perm=[0, 2, 1, 3])


def _attend(new: Replacement, operands: Sequence[str], scale: str, masks: Sequence[str]) -> str:
    query, key, value = operands
    scores = new.add("Mul", [new.add("MatMul", [query, new.add("Transpose", [key], perm=[0, 1, 3, 2])]), scale])
    for mask in masks:
        scores = new.add("Add", [scores, mask])
    return new.add("MatMul", [new.add("Softmax", [scores], axis=3), value], main=True)


def _side_by_side(new: Replacement, by_head: str, shape: Sequence[int]) -> Protos:
    tokens = new.add("Transpose", [by_head], perm=[0, 2, 1, 3])
    return new.finish("Reshape", [tokens, _shape(new, *shape[:2], -1)], main=False)


def _attention(node: Node, scope: Scope) -> Protos | None:
    """Without a cache, a window or capped scores."""
    query, key, mask = node.input(0), node.input(1), node.optional(3)
    known = {"is_causal", "scale", "q_num_heads", "kv_num_heads", "qk_matmul_output_mode", "softmax_precision"}
    if any(node.proto.input[4:]) or any(value for name, value in node.attributes.items() if name not in known):
        return None
    flat = query.rank == 3
    heads, shared = (
        (node.attribute("q_num_heads"), node.attribute("kv_num_heads")) if flat else (query.shape[1], key.shape[1])
    )
    if not heads or not shared or heads % shared or (mask is not None and mask.shape[-1:] != key.shape[-2:-1]):
        return None
    new = Replacement(node, scope)
    operands = []
    for operand, count in zip(node.inputs, (heads, shared, shared), strict=False):
        name = _by_head(new, operand.name, operand.shape, count) if flat else operand.name
        if count != heads:
            name = new.add("Reshape", [name, _shape(new, operand.shape[0], count, 1, operand.shape[-2], -1)])
            name = new.add("Expand", [name, _shape(new, heads // count, 1, 1)])
            name = new.add("Reshape", [name, _shape(new, operand.shape[0], heads, operand.shape[-2], -1)])
        operands.append(name)
    depth = query.shape[-1] // heads if flat else query.shape[-1]
    scale = new.constant(np.array(node.attribute("scale", 1 / math.sqrt(depth)), query.dtype))
    lowest = np.finfo(query.dtype).min
    masks = []
    if mask is not None:
        zero, least = (new.constant(np.array(value, query.dtype)) for value in (0, lowest))
        kept = [new.add("Greater", [mask.name, least]), mask.name] if mask.is_float else [mask.name, zero]
        masks.append(new.add("Where", [*kept, least]))
    if node.attribute("is_causal"):
        masks.append(new.constant(np.triu(np.full((query.shape[-2], key.shape[-2]), lowest, query.dtype), 1)))
    mixed = _attend(new, operands, scale, masks)
    if mask is not None:
        # A query with every key masked gives zeros.
        joined = masks[0] if len(masks) == 1 else new.add("Min", masks)
        mixed = new.add("Mul", [mixed, rows_above(new, joined, np.array(lowest, query.dtype), node.opset)])
    return _side_by_side(new, mixed, query.shape) if flat else new.finish("Identity", [mixed], main=False)


def _bert_attention(node: Node, scope: Scope) -> Protos | None:
    """With no mask, a mask for each key, or each sample's length."""
    tokens, weights, bias, mask = node.input(0), node.constant(1), node.constant(2), node.optional(3)
    known = {"num_heads", "scale", "mask_filter_value"}
    if any(node.proto.input[4:]) or any(value for name, value in node.attributes.items() if name not in known):
        return None
    if weights is None or bias is None or (mask is not None and mask.shape not in (tokens.shape[:1], tokens.shape[:2])):
        return None
    new, heads = Replacement(node, scope), node.attribute("num_heads")
    operands = []
    for matrix, vector in zip(np.split(weights, 3, axis=1), np.split(bias, 3), strict=True):
        projected = new.add("Add", [new.add("MatMul", [tokens.name, new.constant(matrix)]), new.constant(vector)])
        operands.append(_by_head(new, projected, tokens.shape, heads))
    masks = []
    if mask is not None:
        spread = new.add("Reshape", [mask.name, _shape(new, tokens.shape[0], 1, 1, -1)])
        bound = np.arange(tokens.shape[1]) if mask.rank == 1 else np.zeros(1)
        is_open = new.add("Greater", [spread, new.constant(bound.astype(mask.dtype))])
        branches = (
            new.constant(np.array(each, tokens.dtype)) for each in (0, node.attribute("mask_filter_value", -1e4))
        )
        masks.append(new.add("Where", [is_open, *branches]))
    scale = node.attribute("scale") or 1 / math.sqrt(len(bias) // 3 // heads)
    return _side_by_side(new, _attend(new, operands, new.constant(np.array(scale, tokens.dtype)), masks), tokens.shape)


def _skip_layer_norm(node: Node, scope: Scope) -> Protos | None:
    new, names = Replacement(node, scope), [*node.proto.input, "", ""]
    total = new.add("Add", [new.add("Add", [names[0], names[4]]) if names[4] else names[0], names[1]])
    return new.finish(
        "LayerNormalization", [total, *filter(None, names[2:4])], epsilon=node.attribute("epsilon", 1e-12)
    )


def _biased_gelu(node: Node, scope: Scope) -> Protos | None:
    if len(node.inputs) == 1:
        return None
    new = Replacement(node, scope)
    return new.finish(node.op_type.removeprefix("Bias"), [new.add("Add", node.proto.input)], domain="com.microsoft")


def _fused_matmul(node: Node, scope: Scope) -> Protos | None:
    if node.attribute("transBatchA") or node.attribute("transBatchB") or min(each.rank for each in node.inputs) < 2:
        return None
    new, names = Replacement(node, scope), []
    for operand, key in zip(node.inputs, ("transA", "transB"), strict=True):
        order = [*range(operand.rank - 2), operand.rank - 1, operand.rank - 2]
        names.append(new.add("Transpose", [operand.name], perm=order) if node.attribute(key) else operand.name)
    factor = new.constant(np.array(node.attribute("alpha", 1.0), node.input(0).dtype))
    return new.finish("Mul", [new.add("MatMul", names, main=True), factor], main=False)


def _fused_conv(node: Node, scope: Scope) -> Protos | None:
    attributes = dict(node.attributes)
    activation, numbers = attributes.pop("activation", "Identity"), attributes.pop("activation_params", [])
    new = Replacement(node, scope)
    result = new.add("Conv", node.proto.input[:3], main=True, **attributes)
    if any(node.proto.input[3:]):
        result = new.add("Add", [result, node.proto.input[3]])
    if activation == "Clip":
        low, high = (new.constant(np.array(each, node.input(0).dtype)) for each in numbers)
        return new.finish("Min", [new.add("Max", [result, low]), high], main=False)
    return new.finish(activation, [result], main=False, **dict(zip(("alpha", "beta"), numbers, strict=False)))


def _fused_gemm(node: Node, scope: Scope) -> Protos | None:
    own = {key: value for key, value in node.attributes.items() if not key.startswith("activation")}
    numbers = {key.removeprefix("activation_"): node.attribute(key) for key in node.attributes.keys() - own.keys()}
    activation = numbers.pop("activation", "Identity")
    new = Replacement(node, scope)
    return new.finish(activation, [new.add("Gemm", node.proto.input, main=True, **own)], main=False, **numbers)


def _dynamically_quantized(node: Node, scope: Scope) -> Protos | None:
    """`Cast(MatMulInteger(DynamicQuantizeLinear(x), codes)) * (x's scale * scale)` stands for a float product.

    The NPU has no scales that follow the data, so x is quantized like any other tensor. Likewise for ConvInteger.
    """
    cast, scales = (scope.producers.get(name) for name in node.proto.input)
    if cast is None or scales is None or (cast.kind, scales.kind) != ("Cast", "Mul"):
        return None
    product = scope.producers.get(cast.proto.input[0])
    if product is None or product.kind not in ("MatMulInteger", "ConvInteger"):
        return None
    quantizer = scope.producers.get(product.proto.input[0])
    if (
        quantizer is None
        or quantizer.kind != "DynamicQuantizeLinear"
        or scales.proto.input[0] != quantizer.proto.output[1]
    ):
        return None
    codes = _weight_codes(product, scales.input(1))
    if codes is None or product.proto.input[2:3] != quantizer.proto.output[2:3] or cast.output.dtype != "float32":
        return None
    new = Replacement(product, scope)
    operands = [quantizer.proto.input[0], new.constant(codes.dequantized())]
    new.add(product.op_type.removesuffix("Integer"), operands, output=node.proto.output[0], **product.attributes)
    return new.protos


def _weight_codes(product: Node, scales: Operand) -> Codes | None:
    values, zero_points = product.constant(1), product.constant(3) if product.optional(3) else np.zeros(())
    if values is None or zero_points is None or scales.data is None:
        return None
    by_column = product.kind == "MatMulInteger" and values.ndim == 2
    if any(each.shape not in ((), (1,)) and not (by_column and each.ndim == 1) for each in (scales.data, zero_points)):
        return None
    return Codes(values, scales.data, zero_points)


_EXPANSIONS: Final[dict[str, Callable[[Node, Scope], Protos | None]]] = {
    "Attention": _attention,
    "com.microsoft.Attention": _bert_attention,
    "com.microsoft.BiasGelu": _biased_gelu,
    "com.microsoft.FastGelu": _biased_gelu,
    "com.microsoft.FusedConv": _fused_conv,
    "com.microsoft.FusedGemm": _fused_gemm,
    "com.microsoft.FusedMatMul": _fused_matmul,
    "com.microsoft.SkipLayerNormalization": _skip_layer_norm,
}
FUSED_KINDS: Final = tuple(_EXPANSIONS)


def rewrite(node: Node, scope: Scope) -> Protos | None:
    if node.kind == "Mul" and len(node.inputs) == 2:
        return _dynamically_quantized(node, scope)
    if (
        node.kind not in _EXPANSIONS
        or any(node.proto.output[1:])
        or any(each.known_shape is None for each in node.inputs)
    ):
        return None
    return _EXPANSIONS[node.kind](node, scope) if node.inputs and node.inputs[0].is_float else None
