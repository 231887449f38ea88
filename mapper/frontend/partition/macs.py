"""Multiply-accumulates, counted on the model's own shapes. Attention counts every pair of query and key."""

import math
from collections.abc import Callable, Sequence
from typing import Final, NamedTuple

import onnx

from mapper.frontend.model import ONLY_SELECTS, Node, OpenShapeError
from mapper.frontend.onnx.protos import nested_nodes


class Count(NamedTuple):
    macs: int
    doubt: str | None = None
    """Why the true number cannot be known. `macs` is then the part that can."""


def node_macs(node: Node) -> int:
    return count_macs(node).macs


def count_macs(node: Node) -> Count:
    if node.kind in ("If", "Loop", "Scan"):
        return _control_flow(node)
    if node.proto.doc_string == ONLY_SELECTS:
        return Count(0)
    if node.op_type in _COUNTERS and _is_countable(node):
        try:
            return Count(_COUNTERS[node.op_type](node))
        except OpenShapeError as error:
            return Count(0, f"the shape of {error.args[0]!r} depends on the data")
        except (LookupError, ArithmeticError, ValueError):  # It is malformed, which onnxruntime reports.
            return Count(0, _NO_FORMULA)
    return Count(0, _NO_FORMULA if _may_multiply(node.proto) else None)


def _is_countable(node: Node) -> bool:
    """The work of a longer Einsum hangs on the order in which its operands are taken."""
    return node.kind != "Einsum" or len(node.inputs) <= 2


def _may_multiply(proto: onnx.NodeProto) -> bool:
    return proto.op_type not in _WITHOUT_PRODUCTS if proto.domain else proto.op_type in _WITH_PRODUCTS


def _control_flow(node: Node) -> Count:
    if node.bodies is None:
        inside = (each for each in nested_nodes([node.proto]) if each.op_type in _COUNTERS or _may_multiply(each))
        return Count(0, next((f"the shapes of the {each.op_type} inside it are not fixed" for each in inside), None))
    counts = [_total(body) for body in node.bodies]
    most, doubt = max(each.macs for each in counts), next(filter(None, (each.doubt for each in counts)), None)
    if node.kind == "If":
        alike = all(each.macs == most for each in counts)
        return Count(most, doubt or (None if alike else "its branches differ, and the larger is counted"))
    if node.turns is None:
        return Count(most, doubt or ("its number of turns depends on the data, and one is counted" if most else None))
    return Count(node.turns * most, doubt)


def _total(nodes: Sequence[Node]) -> Count:
    counts = [(node, count_macs(node)) for node in nodes]
    doubts = (f"inside it, for {node.name!r}, {count.doubt}" for node, count in counts if count.doubt)
    return Count(sum(count.macs for _, count in counts), next(doubts, None))


def _convolution(weights: int) -> Callable[[Node], int]:
    return lambda node: node.output.size * math.prod(node.input(weights).shape[1:])


def _matmul(node: Node) -> int:
    axis = (0 if node.attribute("transBatchA") else -2) if node.attribute("transA") else -1
    return node.output.size * node.input(0).shape[axis if node.input(0).rank > 1 else 0]


def _einsum(node: Node) -> int:
    if len(node.inputs) < 2:
        return 0
    sizes = zip("".join(node.einsum_terms()[0]), node.input(0).shape + node.input(1).shape, strict=True)
    return math.prod(dict(sorted(sizes)).values())


def _past_keys(node: Node, position: int) -> int:
    past = node.optional(position)
    return 0 if past is None else past.shape[-2]


def _attention(node: Node) -> int:
    if node.kind == "Attention":
        return (node.input(0).size + node.output.size) * (node.input(1).shape[-2] + _past_keys(node, 4))
    tokens, projected = math.prod(node.input(0).shape[:2]), node.input(1).shape[1]
    queries = node.attribute("qkv_hidden_sizes", [projected // 3])[0]
    keys = _past_keys(node, 8 if node.op_type == "QAttention" else 4)
    keys += 0 if node.attribute("past_present_share_buffer") else node.input(0).shape[1]
    return tokens * node.input(1).size + (tokens * int(queries) + node.output.size) * keys


def _multi_head_attention(node: Node) -> int:
    """The keys may be packed with the queries or the values, or already lie head by head."""
    query, key = node.input(0), node.optional(1)
    if key is None:
        return 2 * node.output.size * query.shape[1]
    return (query.size + node.output.size) * (key.shape[2 if key.rank == 4 else 1] + _past_keys(node, 6))


def _group_query_attention(node: Node) -> int:
    """A cache of fixed capacity already has room for the new keys."""
    total, past = node.constant(6), _past_keys(node, 3)
    keys = max(past, int(total.item())) if total is not None else past or node.input(0).shape[1]
    return 2 * node.output.size * keys


def _experts(node: Node) -> int:
    quantized = node.op_type == "QMoE"
    weights = (each for position in ((2, 5, 8) if quantized else (2, 4, 6)) if (each := node.optional(position)))
    a_byte = 8 // node.attribute("expert_weight_bits", 4) if quantized else 1
    tokens = math.prod(node.input(0).shape[:-1])
    return int(tokens * node.attribute("k", 1) * a_byte * sum(math.prod(each.shape[1:]) for each in weights))


_GROUPS: Final[dict[str, Callable[[Node], int]]] = {
    "Conv ConvInteger FusedConv DeformConv NhwcConv NhwcFusedConv CausalConvWithState": _convolution(1),
    "QLinearConv": _convolution(3),
    "ConvTranspose ConvTransposeWithDynamicPads": lambda node: node.input(0).size * math.prod(node.input(1).shape[1:]),
    "MatMul MatMulInteger MatMulInteger16 QLinearMatMul MatMulNBits MatMulBnb4 MatMulFpQ4 DynamicQuantizeMatMul "
    "MatMulIntegerToFloat FusedMatMul TransposeMatMul FusedMatMulActivation GemmFastGelu CDist": _matmul,
    "Gemm QGemm FusedGemm GemmFloat8": lambda node: node.input(0).size * node.output.shape[1],
    "LSTM GRU RNN DynamicQuantizeLSTM": lambda node: (
        math.prod(node.input(0).shape[:2]) * (node.input(1).size + node.input(2).size)
    ),
    "Einsum": _einsum,
    "Attention QAttention": _attention,
    "MultiHeadAttention": _multi_head_attention,
    "GroupQueryAttention": _group_query_attention,
    "MoE QMoE": _experts,
    "LinearClassifier LinearRegressor": lambda node: (
        math.prod(node.input(0).shape[:-1]) * len(node.attribute("coefficients", ()))
    ),
}
_COUNTERS: Final = {kind: counter for kinds, counter in _GROUPS.items() for kind in kinds.split()}
_NO_FORMULA: Final = "mapper has no formula for this operator's products"
_WITH_PRODUCTS: Final = frozenset(("Einsum", "SequenceMap", "LinearAttention", "FlexAttention", "GroupedMatMul"))
"""ONNX's own operators that multiply matrices and have no formula here."""
_WITHOUT_PRODUCTS: Final = frozenset((
    "Gelu", "FastGelu", "QuickGelu", "BiasGelu", "BiasSplitGelu", "BiasAdd", "BiasSoftmax", "BiasDropout", "SwiGLU",
    "ScaledSiLU", "SkipLayerNormalization", "SkipSimplifiedLayerNormalization", "EmbedLayerNormalization",
    "QEmbedLayerNormalization", "GroupNorm", "SkipGroupNorm", "GatedRMSNorm", "RotaryEmbedding", "MRotaryEmbedding",
    "QuantizeLinear", "DequantizeLinear", "QLinearAdd", "QLinearMul", "QLinearSigmoid", "QLinearLeakyRelu",
    "QLinearSoftmax", "QLinearAveragePool", "QLinearGlobalAveragePool", "QLinearWhere", "QLinearConcat",
    "QLinearReduceMean", "NhwcMaxPool", "MaxpoolWithMask", "MaxPool", "AveragePool", "GlobalMaxPool",
    "GlobalAveragePool", "Upsample", "ReorderInput", "ReorderOutput", "GridSample", "CropAndResize", "ExpandDims",
    "GatherND", "GatherBlockQuantized", "Pad", "Range", "Trilu", "Unique", "UnfoldTensor", "Tokenizer", "MurmurHash3",
    "NGramRepeatBlock", "DynamicTimeWarping", "ArrayFeatureExtractor", "Binarizer", "CastMap", "CategoryMapper",
    "DictVectorizer", "FeatureVectorizer", "Imputer", "LabelEncoder", "Normalizer", "OneHotEncoder", "Scaler",
    "TreeEnsemble", "TreeEnsembleClassifier", "TreeEnsembleRegressor", "ZipMap",
))  # fmt: skip
"""Of the other domains. Any operator of theirs that is in no list here is reported as not counted."""
