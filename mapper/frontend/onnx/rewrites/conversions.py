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
    value = new.add("DequantizeLinear", [source.name, new.constant(1, np.float32)])
    for each in chain:
        new.protos.append(proto := copy_of(each.proto))
        proto.name, proto.input[0] = f"{node.name}/{each.op_type}", value
        value = proto.output[0] = scope.names.fresh(f"{each.output.name}/real")
    return new.finish("Cast", [value], to=node.attribute("to"))


def _through_bf16(node: Node, scope: Scope) -> Protos | None:
    """A Cast to bfloat16 and back stands for the rounding that the NPU does anyway."""
    narrowing = scope.producer(node.input(0).name, "Cast")
    if narrowing is None or node.input(0).dtype != "bfloat16" or not narrowing.input(0).is_float:
        return None
    return Replacement(node, scope).finish("Cast", [narrowing.input(0).name], to=node.attribute("to"))


def through_16_bits(node: Node, scope: Scope) -> Protos | None:
    """Steps of 16 bits are finer than the NPU keeps, so only the range of such a feature map matters."""
    quantizer = scope.producers.get(node.proto.input[0])
    if quantizer is None or quantizer.op_type != "QuantizeLinear" or node.input(0).dtype not in ("int16", "uint16"):
        return None
    parameters = node.scale_and_zero_point()
    if parameters is None or parameters != quantizer.scale_and_zero_point() or scope.versions.opsets[""] < 11:
        return None
    is_float32 = quantizer.input(0).dtype == node.input(1).dtype == "float32" and not node.attribute("output_dtype")
    if not (is_float32 and parameters[0] > 0):
        return None
    new, (scale, zero_point), codes = Replacement(node, scope), parameters, np.iinfo(node.input(0).dtype)
    ends = (new.constant((code - zero_point) * scale, np.float32) for code in (codes.min, codes.max))
    return new.finish("Clip", [quantizer.input(0).name, *ends])
