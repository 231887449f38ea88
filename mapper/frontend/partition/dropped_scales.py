"""Where the NPU does not keep the scales that a model was quantized with."""

from collections import defaultdict
from typing import Final

from mapper.frontend.model import Model, Node
from mapper.ir.graph import FloatWeights
from mapper.ir.network import Network
from snapshot_format import operators as ops

_NAMES_SHOWN: Final = 2
_UNTYPED_INPUT: Final = "integer weights whose kernel or input is not 8-bit"


def dropped_scales_warning(model: Model, network: Network) -> str | None:
    """`network` is lowered, and not yet fused."""
    by_kind: dict[str, list[str]] = defaultdict(list)
    for name, kind in model.dropped_scales:
        by_kind[kind].append(name)
    stages = [(layer, layer.stages[0]) for each in network.npu_subgraphs for layer in each.graph.layers]
    on_npu = {name for layer, _ in stages for name in layer.nodes}
    in_float = {
        name
        for layer, stage in stages
        if isinstance(stage.weights, FloatWeights) or isinstance(stage.operator, ops.Recurrent)
        for name in layer.nodes
    }
    for node in model.nodes:
        if (node.name in in_float and _has_integer_weights(node)) or (node.name in on_npu and _has_lost_codes(node)):
            by_kind[_UNTYPED_INPUT].append(node.name)
    if not by_kind:
        return None
    kinds = "; ".join(f"{kind} ({_some(names)})" for kind, names in by_kind.items())
    return (
        f"the model's own scales are dropped for {kinds}. These values run in BF16 or are quantized anew, so the "
        "results lack the model's rounding. Compare them with the float original."
    )


def _has_integer_weights(node: Node) -> bool:
    """A bias has one axis."""
    return any((each.codes or each.was_quantized) and each.rank > 1 for each in node.inputs)


def _has_lost_codes(node: Node) -> bool:
    """A stack of matrices is no layer's weights, but a constant operand, which keeps only plain 8-bit codes."""
    return node.kind == "MatMul" and any(each.was_quantized and not (each.codes or each.blocks) for each in node.inputs)


def _some(names: list[str]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(map(repr, names[:_NAMES_SHOWN])) + more
