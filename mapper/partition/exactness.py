"""Nodes that lower, but whose results must not be rounded as the NPU would round them."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Final

from mapper.frontend.model import Model, Node
from mapper.lowering.builder import LARGEST_CONSTANT
from mapper.lowering.rule import RULES
from mapper.partition.macs import node_macs

INTEGER_ARITHMETIC: Final = "float arithmetic on integer inputs must not lead back to the CPU, which may need it exact"
INFINITY: Final = "a constant beyond BF16's range must end in a Softmax, a maximum or a clamp"
_SATURATING: Final = frozenset((
    "Softmax", "MaxPool", "GlobalMaxPool", "ReduceMax", "Max", "Min", "Clip", "Relu", "Sigmoid", "Tanh", "Exp",
))  # fmt: skip


def inexact_nodes(model: Model, reasons: Mapping[str, str]) -> dict[str, str]:
    """Those that must join `reasons` on the CPU, with their own."""
    from_integers = _made_from_integers(model)
    found: dict[str, str] = {}
    cpu_reader: dict[str, str] = {}
    escapes: dict[str, bool] = defaultdict(bool, {output.name: True for output in model.outputs})
    for node in reversed(model.nodes):
        escaping = node.kind not in _SATURATING and any(escapes[output.name] for output in node.outputs)
        reader = next((cpu_reader[output.name] for output in node.outputs if output.name in cpu_reader), None)
        if node.name not in reasons:
            if node.name in from_integers and reader is not None:
                found[node.name] = f"{INTEGER_ARITHMETIC}: {reader!r} reads it there"
            elif escaping and (extreme := _extreme_constant(node)) is not None:
                found[node.name] = f"{INFINITY}: it has {extreme:g}"
        on_cpu = node.name in reasons or node.name in found
        for name in node.reads:
            escapes[name] |= escaping or (on_cpu and node.kind not in _SATURATING)
            if on_cpu:
                cpu_reader[name] = node.name
    return found


def _made_from_integers(model: Model) -> set[str]:
    """The nodes with no float input of the model, and no Conv or MatMul, at or before them."""
    values = {operand.name for operand in model.inputs if not operand.is_float}
    names = set()
    for node in model.nodes:
        if all(operand.name in values for operand in node.variables) and not node_macs(node):
            names.add(node.name)
            values.update(output.name for output in node.outputs)
    return names


def _extreme_constant(node: Node) -> float | None:
    if RULES[node.kind].data_inputs is not None and node.kind != "Pad":
        return None
    arrays = [each.data for each in node.inputs if each.data is not None and each.is_float and each.size]
    ends = (float(end) for array in arrays for end in (array.min(), array.max()))
    fill = node.attribute("value", 0.0)
    return next((end for end in (*ends, fill) if abs(end) > LARGEST_CONSTANT), None)
