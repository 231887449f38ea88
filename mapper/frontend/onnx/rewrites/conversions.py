"""Changes of number type that the NPU can take on itself, or do without."""

from typing import Final

import numpy as np
import onnx

from mapper.frontend.model import CODE_TYPES, Node
from mapper.frontend.onnx.protos import copy_of
from mapper.frontend.onnx.scope import Protos, Replacement, Scope

_REARRANGING: Final = ("Transpose", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity", "Slice", "Gather")


def cast(node: Node, scope: Scope) -> Protos | None:
    if node.input(0).is_constant or node.attribute("to") not in (onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16):
        return None
    return _from_bytes(node, scope) if node.input(0).dtype in CODE_TYPES else _through_bf16(node, scope)


def _from_bytes(node: Node, scope: Scope) -> Protos | None:
    """An 8-bit input, such as an image, is codes with a scale of 1. What rearranges it moves behind that."""
    source, chain = node.input(0), list[Node]()
    while (producer := scope.producers.get(source.name)) is not None:
        if producer.kind not in _REARRANGING or producer.variables != (producer.input(0),):
            return None
        source, chain = producer.input(0), [producer, *chain]
    if node.opset < 10:
        return None
    new = Replacement(node, scope)
    value = new.add("DequantizeLinear", [source.name, new.constant(np.ones((), np.float32))])
    for each in chain:
        new.protos.append(proto := copy_of(each.proto))
        proto.name, proto.input[0] = f"{node.name}/{each.op_type}", value
        value = proto.output[0] = scope.names.fresh(f"{each.output.name}/real")
    return new.finish("Cast", [value], to=node.attribute("to"))


def _through_bf16(node: Node, scope: Scope) -> Protos | None:
    """A Cast to bfloat16 and back stands for the rounding that the NPU does anyway."""
    narrowing = scope.producers.get(node.input(0).name)
    if narrowing is None or narrowing.kind != "Cast" or node.input(0).dtype != "bfloat16":
        return None
    if not narrowing.input(0).is_float:
        return None
    return Replacement(node, scope).finish("Cast", [narrowing.input(0).name], to=node.attribute("to"))


def through_16_bits(node: Node, scope: Scope) -> Protos | None:
    """Steps of 16 bits are finer than the NPU keeps, so only the range of such a feature map matters."""
    quantizer = scope.producers.get(node.proto.input[0])
    if quantizer is None or quantizer.op_type != "QuantizeLinear" or node.input(0).dtype not in ("int16", "uint16"):
        return None
    parameters = _scale_and_zero_point(node)
    if parameters is None or parameters != _scale_and_zero_point(quantizer) or scope.dialect.opsets[""] < 11:
        return None
    if {quantizer.input(0).dtype, node.input(1).dtype} != {"float32"} or node.attribute("output_dtype"):
        return None
    new, (scale, zero_point), codes = Replacement(node, scope), parameters, np.iinfo(node.input(0).dtype)
    ends = (new.constant(np.array((code - zero_point) * scale, np.float32)) for code in (codes.min, codes.max))
    return new.finish("Clip", [quantizer.input(0).name, *ends])


def _scale_and_zero_point(node: Node) -> tuple[float, int] | None:
    if any(each.data is None or each.size != 1 for each in node.inputs[1:]):
        return None
    scale, zero_point = np.asarray(node.constant(1)).item(), node.constant(2)
    return (scale, 0 if zero_point is None else zero_point.item()) if scale > 0 else None
