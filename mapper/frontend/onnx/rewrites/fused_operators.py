"""Fused operators, most of them from onnxruntime's optimiser, taken apart again."""

from typing import Final

from mapper.frontend.model import Node
from mapper.frontend.onnx.rewrites import quantized_weights
from mapper.frontend.onnx.rewrites.attention import grouped, padded, rotary, standard
from mapper.frontend.onnx.scope import Protos, Replacement, Rewrite, Scope


def _skip_layer_norm(node: Node, scope: Scope) -> Protos | None:
    """Its fourth output is the sum, which the next residual takes."""
    new, names = Replacement(node, scope), [*node.proto.input, "", ""]
    centred = node.op_type == "SkipLayerNormalization"
    bias, epsilon = names[4 if centred else 3], node.attribute("epsilon", 1e-12)
    biased = new.add("Add", [names[1], bias]) if bias else names[1]
    total = new.add("Add", [names[0], biased], output="".join(node.proto.output[3:]))
    if centred:
        return new.finish("LayerNormalization", [total, *filter(None, names[2:4])], epsilon=epsilon)
    return new.finish("SimplifiedLayerNormalization", [total, names[2]], epsilon=epsilon)


def _biased_gelu(node: Node, scope: Scope) -> Protos | None:
    if len(node.inputs) == 1:
        return None
    new = Replacement(node, scope)
    return new.finish(node.op_type.removeprefix("Bias"), [new.add("Add", node.proto.input)], domain="com.microsoft")


def _fused_matmul(node: Node, scope: Scope) -> Protos | None:
    if min(each.rank for each in node.inputs) < 2:
        return None
    new, names = Replacement(node, scope), []
    for operand, side in zip(node.inputs, "AB", strict=True):
        order = list(range(operand.rank))
        if node.attribute(f"transBatch{side}"):
            order.insert(-1, order.pop(0))
        if node.attribute(f"trans{side}"):
            order.insert(-1, order.pop())
        names.append(operand.name if order == sorted(order) else new.add("Transpose", [operand.name], perm=order))
    factor = new.constant(node.attribute("alpha", 1.0), node.input(0).dtype)
    return new.finish("Mul", [new.add("MatMul", names, main=True), factor], main=False)


def _fused_conv(node: Node, scope: Scope) -> Protos | None:
    attributes = dict(node.attributes)
    activation, numbers = attributes.pop("activation", "Identity"), attributes.pop("activation_params", [])
    new = Replacement(node, scope)
    result = new.add("Conv", node.proto.input[:3], main=True, **attributes)
    if any(node.proto.input[3:]):
        result = new.add("Add", [result, node.proto.input[3]])
    if activation == "Clip":
        low, high = (new.constant(each, node.input(0).dtype) for each in numbers)
        return new.finish("Min", [new.add("Max", [result, low]), high], main=False)
    if activation == "HardSwish":  # onnxruntime also finds it in models whose opset lacks it.
        gate = new.add("HardSigmoid", [result], alpha=1 / 6, beta=0.5)
        return new.finish("Mul", [result, gate], main=False)
    return new.finish(activation, [result], main=False, **dict(zip(("alpha", "beta"), numbers, strict=False)))


def _fused_gemm(node: Node, scope: Scope) -> Protos | None:
    own = {key: value for key, value in node.attributes.items() if not key.startswith("activation")}
    numbers = {key.removeprefix("activation_"): node.attribute(key) for key in node.attributes.keys() - own.keys()}
    activation = numbers.pop("activation", "Identity")
    if activation in ("ScaledTanh", "ParametricSoftplus"):  # ONNX has dropped them.
        return None
    new = Replacement(node, scope)
    return new.finish(activation, [new.add("Gemm", node.proto.input, main=True, **own)], main=False, **numbers)


_ATTENTIONS: Final[dict[str, Rewrite]] = {
    "Attention": standard.attention,
    "com.microsoft.Attention": padded.bert_attention,
    "com.microsoft.GroupQueryAttention": grouped.group_query_attention,
    "com.microsoft.MultiHeadAttention": padded.multi_head_attention,
}
"""These also return their caches."""
_EXPANSIONS: Final[dict[str, Rewrite]] = {
    **_ATTENTIONS,
    "RotaryEmbedding": rotary.rotary_embedding,
    "com.microsoft.RotaryEmbedding": rotary.runtime_rotary_embedding,
    "com.microsoft.BiasGelu": _biased_gelu,
    "com.microsoft.FastGelu": _biased_gelu,
    "com.microsoft.FusedConv": _fused_conv,
    "com.microsoft.FusedGemm": _fused_gemm,
    "com.microsoft.FusedMatMul": _fused_matmul,
    "com.microsoft.TransposeMatMul": _fused_matmul,
    "com.microsoft.SkipLayerNormalization": _skip_layer_norm,
    "com.microsoft.SkipSimplifiedLayerNormalization": _skip_layer_norm,
}
FUSED_KINDS: Final = tuple(_EXPANSIONS)
_QUANTIZED_WEIGHTS: Final[dict[str, Rewrite]] = {
    "Mul": quantized_weights.dynamically_quantized,
    "com.microsoft.DynamicQuantizeMatMul": quantized_weights.dynamic_matmul,
    "com.microsoft.DynamicQuantizeLSTM": quantized_weights.dynamic_lstm,
    "com.microsoft.MatMulIntegerToFloat": quantized_weights.dynamic_matmul,
    "com.microsoft.MatMulNBits": quantized_weights.matmul_n_bits,
}


def rewrite(node: Node, scope: Scope) -> Protos | None:
    if node.kind in _QUANTIZED_WEIGHTS:
        return _QUANTIZED_WEIGHTS[node.kind](node, scope)
    extras = node.proto.output[1:3] if node.op_type.startswith("Skip") else node.proto.output[1:]
    if node.kind not in _EXPANSIONS or (any(extras) and node.kind not in _ATTENTIONS):
        return None
    return _EXPANSIONS[node.kind](node, scope) if node.inputs and node.inputs[0].is_float else None
