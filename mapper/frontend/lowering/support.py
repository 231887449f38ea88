"""Whether a node can run on the NPU, and if not, why."""

from collections.abc import Iterable
from typing import Final

import numpy as np

from mapper.frontend.lowering import rules as _registered  # noqa: F401
from mapper.frontend.lowering.rule import RULES, Limit, limit
from mapper.frontend.lowering.rules.recurrent.cells import CELLS
from mapper.frontend.lowering.rules.recurrent.sequences import step_layers
from mapper.frontend.model import Node, Operand
from mapper.frontend.onnx.control_flow import CONTROL_FLOW
from mapper.frontend.onnx.limits import MAX_STEP_LAYERS, MAX_UNROLLED_NODES, shape_text

_MAX_RANK: Final = 12
_READ_INTEGERS: Final = ("DequantizeLinear", "LSTM", "GRU", "RNN")
FIXED_CONDITION: Final = "an If's condition must be constant, or follow from inputs that --input-value fixes"
FIXED_TURNS: Final = (
    f"the counts of Loops and Scans must be fixed, and unroll to at most {MAX_UNROLLED_NODES:,} nodes and "
    f"{MAX_STEP_LAYERS:,} products"
)
FEW_STEP_LAYERS: Final = f"the steps of all LSTMs, GRUs and RNNs together must take {MAX_STEP_LAYERS:,} layers at most"
TOO_LARGE_TO_FOLD: Final = "it computes constants that are too large to fold while compiling"


def _data_inputs(node: Node) -> list[Operand]:
    return [node.reads[name] for at, name in enumerate(node.proto.input) if name and RULES[node.kind].carries_data(at)]


@limit("shapes must not depend on the data")
def _fixed_shapes(node: Node) -> str | None:
    return next(
        (f"that of {each.name!r} does" for each in (*node.inputs, *node.outputs) if each.known_shape is None), None
    )


@limit("weights and arguments such as axes, sizes and bounds must be constant")
def _constant_arguments(node: Node) -> str | None:
    named = (name for at, name in enumerate(node.proto.input) if name and not RULES[node.kind].carries_data(at))
    arguments = (node.reads[name] for name in named)
    return next((f"{each.name!r} is computed at run time" for each in arguments if not each.is_constant), None)


@limit("data must be float16, float32 or float64, or pass through QuantizeLinear and DequantizeLinear")
def _float_data(node: Node) -> str | None:
    inputs = [] if node.op_type in _READ_INTEGERS else _data_inputs(node)
    outputs = () if node.op_type == "QuantizeLinear" else node.outputs[:1]
    return next((f"{each.name!r} is {each.dtype}" for each in (*inputs, *outputs) if not each.is_float), None)


@limit(f"a tensor must have some elements, and at most {_MAX_RANK} axes")
def _usual_tensors(node: Node) -> str | None:
    tensors = (*node.variables, *node.outputs, *(() if node.kind == "Concat" else _data_inputs(node)))
    odd = (each for each in tensors if not each.size or each.rank > _MAX_RANK)
    return next((f"{each.name!r} has shape {shape_text(each.shape)}" for each in odd), None)


@limit("some input must depend on the model's inputs")
def _not_constant(node: Node) -> str | None:
    return None if node.variables else "all are constant, but could not be folded"


@limit("constants must not hold NaN")
def _no_nan(node: Node) -> str | None:
    floats = (each for each in node.inputs if each.is_float and each.size)
    return next((f"{each.name!r} does" for each in floats if each.data is not None and np.isnan(each.data.min())), None)


COMMON_LIMITS: Final[tuple[Limit, ...]] = (
    _constant_arguments, _fixed_shapes, _float_data, _usual_tensors, _not_constant, _no_nan,
)  # fmt: skip


def _control_flow_reason(node: Node) -> str:
    if node.kind == "If":
        return f"{FIXED_CONDITION}: {node.proto.input[0]!r} is computed at run time"
    return f"{FIXED_TURNS}: " + ("its count is not" if node.turns is None else f"it takes {node.turns:,} turns")


def overlong_cells(nodes: Iterable[Node]) -> dict[str, str]:
    """Of nodes that could all lower, the recurrent ones that would pass the limit, each with the reason."""
    found, left = {}, MAX_STEP_LAYERS
    for node in (each for each in nodes if each.kind in CELLS):
        if (layers := step_layers(node)) <= left:
            left -= layers
        else:
            found[node.name] = (
                f"{FEW_STEP_LAYERS}: it takes {layers:,}, and {left:,} are left. Take fewer steps a call, with --state"
            )
    return found


def cpu_reason(node: Node) -> str | None:
    """The rule that the node breaks and the offending value, or None if it lowers."""
    if node.too_large_to_fold:
        return TOO_LARGE_TO_FOLD
    if node.kind in CONTROL_FLOW:
        return node.exact_reason or _control_flow_reason(node)
    if node.kind not in RULES:
        return f"the NPU has no rule for {node.kind}"
    for each in (*COMMON_LIMITS, *RULES[node.kind].limits):
        if (violation := each.violation(node)) is not None:
            return f"{each.requirement}: {violation}"
    return node.exact_reason
