"""AMD Quark's operators, which onnxruntime runs only with Quark's own library."""

from collections.abc import Callable, Iterable
from typing import Final

import numpy as np
import onnx
from onnx import TensorProto, helper

from mapper.frontend.model import Array
from mapper.frontend.onnx.protos import copy_of, nested_nodes

_PREFIXES: Final = {"com.amd.quark": "Extended", "com.vai.quantize": "Vitis"}
"""The second is how earlier releases name them."""
_FIRST_WITH_BFLOAT16: Final = 13
_SHORT_INTEGERS: Final = ("int8", "uint8", "int16", "uint16")
Constants = Callable[[str], Array | None]


def uses_quark(protos: Iterable[onnx.NodeProto]) -> bool:
    return any(proto.domain in _PREFIXES for proto in nested_nodes(protos))


def without_quark(model: onnx.ModelProto, constant: Constants) -> None:
    """Changes the model's nodes in place. One that has no equal in ONNX is left, for onnxruntime to refuse."""
    opset = next((each.version for each in model.opset_import if each.domain in ("", "ai.onnx")), _FIRST_WITH_BFLOAT16)
    ranks: dict[str, int] = {}
    protos = [new for proto in model.graph.node for new in _translated(copy_of(proto), constant, ranks, opset)]
    model.graph.ClearField("node")
    model.graph.node.extend(protos)
    model.graph.ClearField("value_info")
    if all(each.domain != "com.microsoft" for each in model.opset_import):
        model.opset_import.append(helper.make_opsetid("com.microsoft", 1))


def _translated(proto: onnx.NodeProto, constant: Constants, ranks: dict[str, int], opset: int) -> list[onnx.NodeProto]:
    if proto.domain not in _PREFIXES:
        return [proto]
    kind = proto.op_type.removeprefix(_PREFIXES[proto.domain])
    if kind == "InstanceNormalization":
        proto.op_type, proto.domain = kind, ""
    if kind not in ("QuantizeLinear", "DequantizeLinear") or len(proto.input) != 3 or len(proto.output) != 1:
        return [proto]
    source, scale, zero_point = map(constant, proto.input)
    if scale is None or zero_point is None:
        return [proto]
    if zero_point.dtype.name in _SHORT_INTEGERS:
        proto.op_type, proto.domain = kind, "com.microsoft"
        return [proto]
    rank = ranks.get(proto.input[0]) if source is None else source.ndim
    shape: tuple[int, ...] = ()
    if rank is not None:
        ranks[proto.output[0]] = rank
    if scale.size > 1:
        if not rank:
            return [proto]
        axis = next((each.i for each in proto.attribute if each.name == "axis"), 1) % rank
        shape = (-1,) + (1,) * (rank - axis - 1)
    chain = _Chain(proto, shape)
    if kind == "QuantizeLinear":
        chain.apply("Div", scale, 1)
        chain.apply("Add", zero_point, 0)
        # Steps of 32 bits are finer than float32 itself.
        is_narrow = zero_point.itemsize == 2 and (zero_point.dtype == np.float16 or opset >= _FIRST_WITH_BFLOAT16)
        chain.cast(helper.np_dtype_to_tensor_dtype(zero_point.dtype) if is_narrow else TensorProto.FLOAT)
    else:
        chain.cast(TensorProto.FLOAT)
        chain.apply("Sub", zero_point, 0)
        chain.apply("Mul", scale, 1)
    chain.protos[-1].output[0] = proto.output[0]
    return chain.protos


class _Chain:
    """Nodes that each take the result of the one before, in place of one node."""

    def __init__(self, original: onnx.NodeProto, shape: tuple[int, ...]) -> None:
        self.protos: list[onnx.NodeProto] = []
        self._original, self._shape, self._value = original, shape, original.input[0]

    def apply(self, op_type: str, values: Array, neutral: float) -> None:
        reals = values.astype(np.float32)
        if (reals != neutral).any():
            name = f"{self._original.output[0]}/{op_type}/operand"
            tensor = onnx.numpy_helper.from_array(reals.reshape(self._shape))
            self.protos.append(helper.make_node("Constant", [], [name], value=tensor))
            self._add(helper.make_node(op_type, [self._value, name], []))

    def cast(self, element_type: int) -> None:
        self._add(helper.make_node("Cast", [self._value], [], to=element_type))

    def _add(self, proto: onnx.NodeProto) -> None:
        self._value = f"{self._original.output[0]}/{proto.op_type}"
        proto.name = f"{self._original.name or self._original.output[0]}/{proto.op_type}"
        proto.output.append(self._value)
        self.protos.append(proto)
