"""A decoder of tokens, as the usual exporters name its inputs: its shapes and states follow from the context."""

import re
from collections.abc import Mapping, Sequence
from typing import Final, NamedTuple

import onnx

from mapper.errors import MapperError
from mapper.frontend.model import Operand
from mapper.frontend.onnx.input_shapes import Shapes
from snapshot_format.state import Decoder

_TOKENS: Final = ("input_ids", "decoder_input_ids")
_MASKS: Final = ("attention_mask", "decoder_attention_mask")
_POSITIONS: Final = ("position_ids", "cache_position")
_LOGITS: Final = "logits"
_PAST: Final = re.compile(r"past_key_values|past")
_GROWING: Final = ("Concat", "Attention", "MultiHeadAttention")
_TOKEN_AXIS: Final = -2


class DecoderStep(NamedTuple):
    """A call takes `tokens` new ones, and the cache holds enough for `context` in a call that takes one."""

    context: int
    tokens: int = 1


class DecoderInputs(NamedTuple):
    decoder: Decoder
    shapes: dict[str, tuple[int, ...]]
    pairs: dict[str, str]


def decoder_inputs(
    graph: onnx.GraphProto, constants: Mapping[str, Operand], step: DecoderStep, given: Shapes
) -> DecoderInputs:
    """A past with no present, such as an encoder's keys, is a state that the application sets."""
    inputs = {value.name: value for value in graph.input if value.name not in constants}
    outputs = {value.name for value in graph.output}
    tokens, mask = (next((name for name in reversed(names) if name in inputs), None) for names in (_TOKENS, _MASKS))
    presents = {name: _PAST.sub("present", name, count=1) for name in inputs if _PAST.match(name)}
    pairs = {name: present if present in outputs else "" for name, present in presents.items()}
    caches = [name for name, present in pairs.items() if present]
    if tokens is None or mask is None or _LOGITS not in outputs or not caches:
        raise MapperError(
            f"--context needs the inputs {_TOKENS[0]}, {_MASKS[0]} and past*, and the outputs {_LOGITS} and present*. "
            "Export the model with its cache and a mask, or give --input-shape and --state instead."
        )
    grows = any(node.op_type in _GROWING and caches[0] in node.input for node in graph.node)
    rows = step.context - grows
    positions, slots = (name if name in inputs else None for name in _POSITIONS)
    if grows and positions is None:
        raise MapperError(
            f"the model's cache grows and it has no input {_POSITIONS[0]}, so it may count positions by the cache's "
            "size, which --context fixes. Export it with that input."
        )
    wanted = {name: {-1: step.tokens} for name in (tokens, positions, slots) if name}
    wanted[mask] = {-1: rows + step.tokens if grows else rows}
    for name in caches:
        wanted[name] = {_TOKEN_AXIS: rows}
        if depth := _head_depth(graph.node, constants, name):
            wanted[name][-1] = depth
    shapes = {name: shape for name in wanted if name not in given and (shape := _closed(inputs[name], wanted[name]))}
    return DecoderInputs(Decoder(step.context, tokens, _LOGITS, mask, positions, slots), shapes, pairs)


def _closed(value: onnx.ValueInfoProto, sizes: Mapping[int, int]) -> tuple[int, ...] | None:
    """None if that leaves another dimension than the batch open."""
    shape = [dim.dim_value for dim in value.type.tensor_type.shape.dim]
    for axis, size in sizes.items():
        if len(shape) < -axis or shape[axis] not in (0, size):
            raise MapperError(
                f"--context and --prefill need input {value.name!r} to be {size} long on axis {axis}, and the model "
                "fixes it otherwise. Give the model's own sizes, or export it with open ones."
            )
        shape[axis] = size
    shape[0] = shape[0] or 1
    return tuple(shape) if all(shape) else None


def _head_depth(nodes: Sequence[onnx.NodeProto], constants: Mapping[str, Operand], cache: str) -> int | None:
    """onnxruntime's exporter leaves it open. The product that makes the values shows it."""
    attention = next((each for each in nodes if each.op_type == "GroupQueryAttention" and cache in each.input), None)
    if attention is None:
        return None
    counts = {each.name: each.i for each in attention.attribute}
    is_packed = not any(attention.input[2:3])
    heads = counts.get("num_heads", 0) + 2 * counts.get("kv_num_heads", 0) if is_packed else counts.get("kv_num_heads")
    source = next((each for each in nodes if attention.input[0 if is_packed else 2] in each.output), None)
    if source is None or not heads:
        return None
    widths = [each.i for each in source.attribute if each.name == "N"]
    if source.op_type in ("MatMul", "Add"):
        widths = [size for name in source.input if name in constants for size in constants[name].shape[-1:]]
    return widths[0] // heads if widths else None
