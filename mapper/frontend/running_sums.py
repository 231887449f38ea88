"""Sums in which one rounding error shifts all that follows, as speech synthesis has them.

What feeds such a sum must be computed just as onnxruntime computes it. So it is found before any rewrite.
"""

from collections.abc import Iterable, Sequence
from typing import Final

import onnx

from mapper.frontend.protos import read_names

DURATIONS: Final = "arithmetic must not lead to rounded durations that add up to a tensor's length"
PHASES: Final = "arithmetic must not lead to a running sum that is the phase of a sine or cosine"

_SIZES_FROM: Final = {"Range": 1, "Expand": 1, "Reshape": 1, "Tile": 1, "ConstantOfShape": 0}
_PASS_VALUES_ON: Final = frozenset((
    "Add", "Sub", "Mul", "Div", "Mod", "Neg", "Max", "Min", "Clip", "Relu", "Cast", "Where", "ReduceMax", "Resize",
    "Identity", "Reshape", "Squeeze", "Unsqueeze", "Transpose", "Expand", "Concat", "Slice", "Gather", "Pad",
))  # fmt: skip


def exact_values(protos: Sequence[onnx.NodeProto]) -> dict[str, str]:
    """The values that must be exact, each with the reason. `protos` are in order."""
    rounded = _results(protos, (each for each in protos if each.op_type in ("Round", "Ceil", "Floor")))
    sums = (each for each in protos if each.op_type in ("ReduceSum", "CumSum") and not rounded.isdisjoint(each.input))
    lengths = _results(protos, sums)
    phases = _results(protos, (each for each in protos if each.op_type == "CumSum"))
    found: dict[str, str] = {}
    for proto in reversed(protos):
        reason = next((found[name] for name in proto.output if name in found), None)
        if proto.op_type in ("Sin", "Cos") and not phases.isdisjoint(proto.input):
            reason = reason or f"{PHASES}: it leads to {proto.name or proto.op_type!r}"
            found.update(dict.fromkeys(proto.output, reason))
        if reason and proto.op_type not in ("Shape", "Size"):
            found.update(dict.fromkeys(read_names(proto), reason))
        elif proto.op_type in _SIZES_FROM:
            for name in lengths.intersection(proto.input[_SIZES_FROM[proto.op_type] :]):
                found[name] = f"{DURATIONS}: it leads to {proto.name or proto.op_type!r}"
    return found


def _results(protos: Sequence[onnx.NodeProto], makers: Iterable[onnx.NodeProto]) -> set[str]:
    """What the makers give, and what simple arithmetic makes of it."""
    values = {name for each in makers for name in each.output if name}
    for proto in protos:
        if proto.op_type in _PASS_VALUES_ON and not values.isdisjoint(proto.input):
            values.update(filter(None, proto.output))
    return values
