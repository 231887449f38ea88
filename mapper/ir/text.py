"""A graph as text, a line for each stage."""

from collections.abc import Sequence

import msgspec

from mapper.ir.graph import Graph, Stage, Tensor
from snapshot_format import operators as ops
from snapshot_format.layer import PREVIOUS, StageSpec
from snapshot_format.numbers import NumberType

_LISTED_POSITIONS = 6


def graph_text(graph: Graph) -> str:
    lines = [f"input {_tensor(graph.tensors[name])}" for name in graph.inputs]
    lines += [f"constant {_tensor(tensor)}" for tensor in graph.tensors.values() if tensor.data is not None]
    for name, view in graph.views.items():
        pieces = ", ".join(f"{piece.tensor!r} from {piece.start} at {piece.origin}" for piece in view.pieces)
        lines.append(f"view {_tensor(graph.tensors[name])} of {pieces}")
    for layer in graph.layers:
        lines.append(f"layer {layer.name!r} -> {_tensor(graph.tensors[layer.output])}")
        for prologue in layer.prologues:
            names = [layer.inputs[index] for index in prologue.inputs]
            lines += [f"    on {layer.inputs[prologue.prepared]!r}: {_stage(names, each)}" for each in prologue.stages]
        lines += [f"    {_stage(layer.inputs, stage, stage.given_type)}" for stage in layer.stages]
    lines += [f"output {name!r}" for name in graph.outputs]
    return "\n".join(lines) + "\n"


def _tensor(tensor: Tensor) -> str:
    return f"{tensor.name!r}: {'x'.join(map(str, tensor.shape))} {_type(tensor.type, tensor.given_type)}"


def _type(kind: NumberType, given: NumberType | None = None) -> str:
    text = f"{kind.dtype}({kind.scale:.6g}, {kind.zero_point})" if kind.is_integer else kind.dtype
    return text if given in (None, kind) else f"{text} given {_type(given or kind)}"


def _stage(inputs: Sequence[str], stage: Stage | StageSpec, given_type: NumberType | None = None) -> str:
    operands = ["previous" if operand == PREVIOUS else repr(inputs[operand]) for operand in stage.operands]
    bounds = [
        f"{key}={bound:g}" for key, bound in (("min", stage.minimum), ("max", stage.maximum)) if bound is not None
    ]
    arguments = ", ".join(operands + _settings(stage.operator) + bounds)
    return f"{ops.kind_of(stage.operator)}({arguments}) -> {_type(stage.result, given_type)}"


def _settings(record: msgspec.Struct) -> list[str]:
    """The fields that are not at their defaults."""
    if isinstance(record, ops.Lookup):
        steps = (
            f"{step.constant:g}" if step.function == "constant" else f"{step.function}{list(step.operands)}"
            for step in record.steps
        )
        return [f"steps=({'; '.join(steps)})"] if record.steps else []
    settings = []
    for field in msgspec.structs.fields(record):
        value = getattr(record, field.name)
        if isinstance(value, msgspec.Struct):
            settings += _settings(value)
        elif isinstance(record, ops.Resize):
            listed = " ".join(f"{position:g}" for position in value[:_LISTED_POSITIONS])
            settings.append(f"{field.name}=({listed}{' ...' if len(value) > _LISTED_POSITIONS else ''})")
        elif value != field.default:
            settings.append(f"{field.name}={value}")
    return settings
