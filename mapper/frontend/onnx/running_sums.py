"""Sums in which one rounding error shifts all that follows, as speech synthesis has them.

What feeds such a sum must be computed just as onnxruntime computes it. So it is found before any rewrite.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Final

import onnx

from mapper.frontend.onnx.protos import read_names

DURATIONS: Final = "arithmetic must not lead to rounded durations that add up to a tensor's length"
PHASES: Final = "arithmetic must not lead to a running sum that is the phase of a sine or cosine"
DYNAMIC_SCALES: Final = "a model whose durations or phases are quantized dynamically keeps all its dynamic scales"

_SIZES_FROM: Final = {"Range": 1, "Expand": 1, "Reshape": 1, "Tile": 1, "ConstantOfShape": 0}
_PASS_VALUES_ON: Final = frozenset((
    "Add", "Sub", "Mul", "Div", "Mod", "Neg", "Max", "Min", "Clip", "Relu", "Cast", "Where", "ReduceMax", "Resize",
    "Identity", "Reshape", "Squeeze", "Unsqueeze", "Transpose", "Expand", "Concat", "Slice", "Gather", "Pad",
))  # fmt: skip


def exact_values(protos: Sequence[onnx.NodeProto]) -> dict[str, str]:
    """The values that must be exact, each with the reason. `protos` are in order."""
    found = _before_sums(protos)
    quantizers = [each for each in protos if each.op_type.startswith("DynamicQuantize")]
    if any(name in found for each in quantizers for name in each.output):
        # The rest of such a model rounds on the CPU too, where any error before it flips codes layer after layer.
        return _with_sources(protos, {name: DYNAMIC_SCALES for each in quantizers for name in each.output}) | found
    return found


def _before_sums(protos: Sequence[onnx.NodeProto]) -> dict[str, str]:
    rounded = _results(protos, (each for each in protos if each.op_type in ("Round", "Ceil", "Floor")))
    sums = (each for each in protos if each.op_type in ("ReduceSum", "CumSum") and not rounded.isdisjoint(each.input))
    lengths = _results(protos, sums)
    phases = _results(protos, (each for each in protos if each.op_type == "CumSum"))
    found: dict[str, str] = {}
    for proto in protos:
        where = f"it leads to {proto.name or proto.op_type!r}"
        if proto.op_type in ("Sin", "Cos") and not phases.isdisjoint(proto.input):
            found.update(dict.fromkeys(proto.output, f"{PHASES}: {where}"))
        elif proto.op_type in _SIZES_FROM:
            sizes = lengths.intersection(proto.input[_SIZES_FROM[proto.op_type] :])
            found.update(dict.fromkeys(sizes, f"{DURATIONS}: {where}"))
    return _with_sources(protos, found)


def _with_sources(protos: Sequence[onnx.NodeProto], reasons: Mapping[str, str]) -> dict[str, str]:
    found = dict(reasons)
    for proto in reversed(protos):
        reason = next((found[name] for name in proto.output if name and name in found), None)
        if reason and proto.op_type not in ("Shape", "Size"):
            found.update(dict.fromkeys(read_names(proto), reason))
    return found


def _results(protos: Sequence[onnx.NodeProto], producers: Iterable[onnx.NodeProto]) -> set[str]:
    """What the producers give, and what simple arithmetic makes of it."""
    values = {name for each in producers for name in each.output if name}
    for proto in protos:
        if proto.op_type in _PASS_VALUES_ON and not values.isdisjoint(proto.input):
            values.update(filter(None, proto.output))
    return values
