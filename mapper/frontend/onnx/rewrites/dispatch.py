"""Which rewrites a node is offered, and in what order."""

from typing import Final

from mapper.frontend.model import Node
from mapper.frontend.onnx.rewrites import (
    conversions,
    fused_operators,
    indexing,
    loops,
    qlinear,
    scatters,
    simplifications,
)
from mapper.frontend.onnx.rewrites.masks import where_as_arithmetic
from mapper.frontend.onnx.rewrites.piecewise import where_as_pieces
from mapper.frontend.onnx.scope import Protos, Rewrite, Scope

_KEEP_EXACT_VALUES: Final = ("If", "Range", "STFT", "CastLike", "SequenceAt", "Concat", "Split")
_REWRITES: Final[dict[str, Rewrite]] = {
    "If": simplifications.take_branch,
    "Loop": loops.unroll,
    "Scan": loops.unroll,
    "ConcatFromSequence": loops.joined_sequence,
    "Where": lambda node, scope: where_as_arithmetic(node, scope) or where_as_pieces(node, scope),
    "Trilu": simplifications.triangle,
    "Cast": conversions.cast,
    "QuantizeLinear": conversions.quantize,
    "DequantizeLinear": conversions.dequantize,
    "com.microsoft.DequantizeLinear": conversions.dequantize,
    "Range": simplifications.scalar_range,
    "STFT": simplifications.stft_of_rows,
    "CastLike": simplifications.cast_like,
    "SequenceAt": simplifications.sequence_element,
    "Concat": simplifications.concat_without_empties,
    "Split": simplifications.split_without_empties,
    "Pow": simplifications.constant_base,
    "GatherND": indexing.gather_nd,
    "GatherElements": indexing.gather_elements,
    "ScatterND": lambda node, scope: indexing.scatter_nd(node, scope) or scatters.scatter(node, scope),
    "ScatterElements": scatters.scatter,
    "TensorScatter": scatters.scatter,
}


def rewrite(node: Node, scope: Scope) -> Protos | None:
    if (plain := simplifications.without_blanks(node)) is not None:
        return plain
    if node.exact_reason and node.kind not in _KEEP_EXACT_VALUES:
        return None
    try:
        if node.kind in _REWRITES and (protos := _REWRITES[node.kind](node, scope)) is not None:
            return protos
        if not node.has_fixed_inputs:
            return None  # It runs on the CPU, and is exact there as it is.
        return qlinear.rewrite(node, scope) or fused_operators.rewrite(node, scope)
    except (LookupError, TypeError, ValueError, ArithmeticError):
        # The rewrite needs a shape that depends on the data (OpenShapeError), or the node is malformed. It has not
        # been checked yet, and inference or onnxruntime then says how.
        return None
