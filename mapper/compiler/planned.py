"""The nodes that a given Plan leaves on the CPU, since the release that saved it had no rule for them."""

from collections.abc import Callable, Mapping, Sequence
from typing import Final

from mapper.frontend.model import Model, Node
from mapper.frontend.partition.end_to_end import UNPLANNED, nodes_named_in
from mapper.ir.network import Network
from mapper.ir.passes.fuse import fuse
from mapper.placement import Plan
from snapshot_format import operators as ops

_LATER_RULES: Final = frozenset((
    "LSTM", "GRU", "RNN", "CumSum", "Col2Im", "GridSample", "AffineGrid", "ReduceProd", "ReduceLogSum",
    "ReduceLogSumExp", "LpPool", "GlobalLpPool", "MeanVarianceNormalization",
))  # fmt: skip


def unplanned_nodes(
    model: Model, plans: Sequence[Plan], lower: Callable[[Mapping[str, str]], Network]
) -> dict[str, str]:
    """Empty if the Plans fit the model as it is, or do not fit it without those nodes either."""
    planned = nodes_named_in(frozenset(each.layer for plan in plans for each in plan.layers))

    def fit(network: Network) -> bool:
        layers = (layer for subgraph in fuse(network).npu_subgraphs for layer in subgraph.graph.layers)
        # Addressing may yet stand in for a Move or a Concat.
        needed = (layer.name for layer in layers if not isinstance(layer.stages[0].operator, ops.Move | ops.Concat))
        return len(network.npu_subgraphs) == len(plans) and planned.issuperset(needed)

    sent = {node.name: UNPLANNED for node in model.nodes if node.name not in planned and _came_later(node, model)}
    return sent if sent and not fit(lower({})) and fit(lower(sent)) else {}


def _came_later(node: Node, model: Model) -> bool:
    if node.op_type in _LATER_RULES or any(f"{node.name}/".startswith(f"{loop}/") for loop in model.unrolled):
        return True
    if node.kind in ("Conv", "ConvTranspose"):
        return not all(each.is_constant for each in node.inputs[1:])
    if node.kind == "Resize":
        return node.attribute("mode") == "cubic" or bool(node.attribute("antialias"))
    return node.kind == "LpNormalization" and node.attribute("p") == 1
