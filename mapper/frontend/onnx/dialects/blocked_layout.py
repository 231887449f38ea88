"""The NCHWc operators that onnxruntime saves at its highest level of optimisation, as plain NCHW ones.

Their feature maps and weights lie in blocks of channels, padded with zeros. So do the operands of the standard
elementwise operators and Concats between them, which is why the whole graph is changed or none of it.
"""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, Final

import networkx as nx
import numpy as np
import onnx
import onnx.parser
from onnx import helper

from mapper.frontend.model import Array, Operand
from mapper.frontend.onnx.protos import attributes_of, copy_of, read_names
from mapper.frontend.onnx.submodels import OnnxRuntimeError, open_session
from mapper.ir.names import UniqueNames

_DOMAIN: Final = "com.microsoft.nchwc"
_BLOCKS: Final = (16, 8)
_POINTWISE: Final = frozenset((
    "Add", "Sum", "Mul", "Sub", "Div", "Relu", "Sigmoid", "Tanh", "HardSigmoid", "HardSwish", "LeakyRelu", "Clip",
    "Gelu", "QuickGelu", "Erf", "Identity",
))  # fmt: skip
_FIRST_WITH_COORDINATE_MODES: Final = 11
_FIRST_WITH_SLICE_INPUTS: Final = 10


class _UnknownUseError(Exception):
    """A blocked value is used in a way that its order may matter to."""


def plain_layout(
    protos: Sequence[onnx.NodeProto], constants: dict[str, Operand], opset: int
) -> tuple[list[onnx.NodeProto], str | None]:
    """Adds the new weights to `constants`. The text warns of what had to be assumed."""
    if all(proto.domain != _DOMAIN for proto in protos):
        return list(protos), None
    try:
        blocks = _possible_blocks(protos, constants)
        block = blocks[0] if len(blocks) == 1 else _local_block()
        plain = _Unblocker(protos, constants, opset, block).run() if block in blocks else None
    except (_UnknownUseError, LookupError, ValueError):
        plain = None
    if plain is None or len(blocks) == 1:
        return plain or list(protos), None
    return plain, (
        f"onnxruntime saved the model's weights in blocks of channels, which are taken to be {block} wide as on this "
        "processor. If another processor optimised it, the results may be wrong: compile the original model."
    )


def _possible_blocks(protos: Sequence[onnx.NodeProto], constants: Mapping[str, Operand]) -> list[int]:
    """The file does not name the block, but every filter count is padded to it."""
    counts = [constants[each.input[1]].shape[0] for each in protos if (each.domain, each.op_type) == (_DOMAIN, "Conv")]
    return [block for block in _BLOCKS if all(count % block == 0 for count in counts)]


@cache
def _local_block() -> int | None:
    text = f"""<ir_version: 10, opset_import: ["": 17, "{_DOMAIN}": 1]>
        g (float[1, 4, 1, 1] x) => (float[] y) {{ y = {_DOMAIN}.ReorderInput(x) }}"""
    try:
        session = open_session(onnx.parser.parse_model(text))
    except OnnxRuntimeError:  # This processor has no such operators.
        return None
    return int(session.run(None, {"x": np.zeros((1, 4, 1, 1), np.float32)})[0].size)


def _used(values: Array) -> int:
    """How many of the first axis' entries come before its last zeros."""
    return int(np.flatnonzero(values.reshape(len(values), -1).any(axis=1)).max(initial=0)) + 1


class _Unblocker:
    def __init__(self, protos: Sequence[onnx.NodeProto], constants: dict[str, Operand], opset: int, block: int) -> None:
        self._protos, self._constants, self._opset, self._block = protos, constants, opset, block
        self._names = UniqueNames([*constants, *(name for each in protos for name in (*each.input, *each.output))])
        self._alike = nx.utils.UnionFind()
        """Blocked values with the same channels."""
        self._least_channels: dict[str, float] = {}
        """For each blocked value, those that are known not to be padding."""
        self._channels: dict[str, float] = {}

    def run(self) -> list[onnx.NodeProto]:
        for proto in self._protos:
            self._trace(proto)
        for name, count in self._least_channels.items():
            self._channels[self._alike[name]] = max(self._channels.get(self._alike[name], 0), count)
        return [new for proto in self._protos for new in self._plain(proto)]

    def _trace(self, proto: onnx.NodeProto) -> None:
        blocked = [name for name in read_names(proto) if name in self._least_channels]
        if proto.domain != _DOMAIN and not blocked:
            return
        result, attributes = proto.output[0], attributes_of(proto)
        if proto.op_type == "ReorderOutput":
            self._need(proto.input[0], attributes["channels"])
            return
        self._need(result, 0)
        if (proto.domain, proto.op_type) == (_DOMAIN, "Conv"):
            weights, bias = self._filters(proto)
            self._need(result, max(_used(weights), 0 if bias is None else _used(bias)))
            self._alike.union(result, *filter(None, proto.input[3:]))
            if self._is_depthwise(proto):
                self._alike.union(result, proto.input[0])
            elif attributes.get("group", 1) > 1:
                self._keep_whole(result, proto.input[0])
            elif proto.input[0] in blocked:
                self._need(proto.input[0], _used(weights.swapaxes(0, 1)))
        elif proto.op_type == "Concat" and attributes["axis"] == 1 and set(blocked) == set(proto.input):
            self._keep_whole(result, *blocked)
        elif proto.domain == _DOMAIN or proto.op_type == "Reshape" or self._is_pointwise(proto):
            self._alike.union(result, *blocked)
        else:
            raise _UnknownUseError

    def _is_pointwise(self, proto: onnx.NodeProto) -> bool:
        others = (name for name in proto.input if name and name not in self._least_channels)
        return proto.op_type in _POINTWISE and all(self._constants[name].size == 1 for name in others)

    def _is_depthwise(self, proto: onnx.NodeProto) -> bool:
        return self._constants[proto.input[1]].shape[1] == 1 and attributes_of(proto).get("group", 1) > 1

    def _need(self, name: str, channels: float) -> None:
        self._least_channels[name] = max(self._least_channels.get(name, 0), channels)

    def _keep_whole(self, *names: str) -> None:
        for name in names:
            self._need(name, np.inf)

    def _kept(self, name: str) -> int | None:
        """A value's channels without their padding. None keeps all."""
        count = self._channels[self._alike[name]] if name in self._least_channels else np.inf
        return int(count) if 0 < count < np.inf else None

    def _filters(self, proto: onnx.NodeProto) -> tuple[Array, Array | None]:
        """In ONNX's order, still padded. The inputs lie in blocks too, unless there are too few for one."""
        stored, block = self._constants[proto.input[1]].values, self._block
        outputs, inputs, *window = stored.shape
        inner = block if inputs >= block else 1
        blocks = stored.reshape(outputs // block, inputs // inner, *window, inner, block)
        bias = self._constants[proto.input[2]].values.reshape(outputs) if any(proto.input[2:3]) else None
        return blocks.transpose(0, 5, 1, 4, 2, 3).reshape(stored.shape), bias

    def _plain(self, proto: onnx.NodeProto) -> list[onnx.NodeProto]:
        def node(op_type: str, *inputs: str, **attributes: Any) -> onnx.NodeProto:
            return helper.make_node(op_type, inputs, proto.output, proto.name, **attributes)

        if proto.domain != _DOMAIN:
            # A Reshape only sets the blocks apart, so that an Add or Mul can broadcast over them.
            is_blocked = proto.op_type == "Reshape" and proto.input[0] in self._least_channels
            return [node("Identity", proto.input[0]) if is_blocked else proto]
        source, attributes = proto.input[0], attributes_of(proto)
        match proto.op_type:
            case "Conv":
                return [node("FusedConv", *self._conv_inputs(proto), domain="com.microsoft", **self._grouped(proto))]
            case "ReorderInput" | "ReorderOutput":
                return self._reordered(proto)
            case "Upsample":
                scales = self._constant(proto, np.array(attributes.pop("scales"), np.float32))
                attributes.setdefault("coordinate_transformation_mode", "asymmetric")
                if self._opset >= _FIRST_WITH_COORDINATE_MODES:
                    region = self._constant(proto, np.zeros(0, np.float32))
                    return [node("Resize", source, region, scales, nearest_mode="floor", **attributes)]
                if attributes.pop("coordinate_transformation_mode") != "asymmetric":
                    raise _UnknownUseError
                return [node("Resize", source, scales, **attributes)]
        plain = copy_of(proto)
        plain.domain = ""
        return [plain]

    def _conv_inputs(self, proto: onnx.NodeProto) -> list[str]:
        (weights, bias), outputs = self._filters(proto), self._kept(proto.output[0])
        name = self._constant(proto, np.ascontiguousarray(weights[:outputs, : self._kept(proto.input[0])]))
        return [proto.input[0], name, "" if bias is None else self._constant(proto, bias[:outputs]), *proto.input[3:]]

    def _grouped(self, proto: onnx.NodeProto) -> dict[str, Any]:
        attributes = attributes_of(proto)
        if self._is_depthwise(proto):
            attributes["group"] = self._kept(proto.output[0]) or attributes["group"]
        return attributes

    def _reordered(self, proto: onnx.NodeProto) -> list[onnx.NodeProto]:
        """A ReorderInput's last channels go if nothing reads them."""
        enters, attributes = proto.op_type == "ReorderInput", attributes_of(proto)
        channels = self._kept(proto.output[0]) if enters else attributes["channels"]
        order = ((0, 3, 1, 2) if enters else (0, 2, 3, 1)) if attributes.get("channels_last") else (0, 1, 2, 3)
        middle = self._names.fresh(f"{proto.output[0]}/plain")
        ends = [(proto.input[0], middle), (middle, proto.output[0])]
        (whole, part), (unturned, turned) = ends[::-1] if enters else ends
        bounds: dict[str, Any] = {"starts": [0], "ends": [channels or np.iinfo(np.int64).max], "axes": [1]}
        if self._opset < _FIRST_WITH_SLICE_INPUTS:
            cut = helper.make_node("Slice", [whole], [part], proto.name, **bounds)
        else:
            arguments = (self._constant(proto, np.array(each, np.int64)) for each in bounds.values())
            cut = helper.make_node("Slice", [whole, *arguments], [part], proto.name)
        return [cut, helper.make_node("Transpose", [unturned], [turned], proto.name, perm=order)]

    def _constant(self, proto: onnx.NodeProto, values: Array) -> str:
        name = self._names.fresh(f"{proto.output[0]}/constant")
        self._constants[name] = Operand.constant(name, values)
        return name
