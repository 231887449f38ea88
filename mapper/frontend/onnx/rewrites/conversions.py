"""Changes of number type that the NPU can take on itself, or do without."""

from typing import Final

import ml_dtypes
import numpy as np
import onnx

from mapper.frontend.blocks import CODE_BITS
from mapper.frontend.model import CODE_TYPES, Array, Node
from mapper.frontend.onnx.protos import copy_of
from mapper.frontend.onnx.scope import Protos, Replacement, Scope

_FIRST_WITH_BOUNDS_AS_INPUTS: Final = 11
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


def quantize(node: Node, scope: Scope) -> Protos | None:
    """Float weights that the model itself rounds to under 8 bits. onnxruntime cannot return such codes to folding."""
    given, code_type = node.optional(2), node.attribute("output_dtype") or onnx.TensorProto.UINT8
    dtype = np.dtype(given.dtype if given else onnx.helper.tensor_dtype_to_np_dtype(code_type))
    if node.variables or CODE_BITS.get(dtype.name, 8) == 8 or node.input(1).dtype != "float32":
        return None
    new, limits = Replacement(node, scope), ml_dtypes.iinfo(dtype)  # type: ignore[no-untyped-call]
    steps = np.rint(node.input(0).values / _spread(node, 1)) + _spread(node, 2)
    return new.finish("Identity", [new.constant(np.clip(steps, limits.min, limits.max).astype(np.int8), dtype)])


def dequantize(node: Node, scope: Scope) -> Protos | None:
    """The NPU has neither 16-bit integers nor 8-bit floats, so only the range of such a feature map matters."""
    dtype, quantizer = node.input(0).dtype, scope.producers.get(node.proto.input[0])
    kind = "16-bit integers" if dtype in ("int16", "uint16") else "8-bit floats" if dtype.startswith("float8") else None
    if kind is None:
        return None
    if node.input(0).is_constant:
        scope.dropped_scales[node.name] = kind
        return None
    if quantizer is None or quantizer.op_type != "QuantizeLinear" or not _undoes(node, quantizer):
        return None
    source, new = quantizer.input(0), Replacement(node, scope)
    if scope.versions.opsets[""] < _FIRST_WITH_BOUNDS_AS_INPUTS or source.dtype != node.input(1).dtype:
        return None
    scale, zero_point = (_spread(node, position) for position in (1, 2))
    limits = ml_dtypes.finfo(dtype) if dtype.startswith("float") else np.iinfo(dtype)  # type: ignore[no-untyped-call]
    low, high = ((float(code) - zero_point) * scale for code in (limits.min, limits.max))
    scope.dropped_scales[node.name] = kind
    if source.data is not None:  # Weights, which folding cannot round since numpy has no 8-bit floats of its own.
        codes = (np.clip(source.data, low, high) / scale).astype(dtype)
        return new.finish("Identity", [new.constant(codes.astype(np.float32) * scale, source.dtype)])
    lowest, highest = (new.constant(each, source.dtype) for each in (low, high))
    if scale.ndim:
        return new.finish("Min", [new.add("Max", [source.name, lowest]), highest])
    return new.finish("Clip", [source.name, lowest, highest])


def _undoes(node: Node, quantizer: Node) -> bool:
    if not all(each.is_constant for each in (*node.inputs[1:], *quantizer.inputs[1:])):
        return False
    same = all(np.array_equal(_spread(node, position), _spread(quantizer, position)) for position in (1, 2))
    return same and bool((_spread(node, 1) > 0).all()) and not node.attribute("output_dtype")


def _spread(node: Node, position: int) -> Array:
    """A scale or a zero point, so that it broadcasts to the codes."""
    given = node.constant(position)
    values = np.zeros((), np.float32) if given is None else given.astype(np.float32)
    if values.size == 1 or not values.any():
        return values.ravel()[:1].reshape(())
    shape, axis = node.input(0).shape, node.axis(1)
    if block := node.attribute("block_size"):
        return np.asarray(values.take(np.arange(shape[axis]) // block, axis))
    return values.reshape((-1,) + (1,) * (len(shape) - axis - 1))
