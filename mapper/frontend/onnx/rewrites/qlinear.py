"""Operators on integer codes, rewritten as float ones between DequantizeLinear and QuantizeLinear."""

from typing import Any, Final

import numpy as np
import onnx

from mapper.frontend.model import CODE_TYPES, Codes, Node
from mapper.frontend.onnx.scope import Protos, Replacement, Scope

_FORMS: Final[dict[str, tuple[str, tuple[int, ...], int]]] = {
    "QLinearConv": ("Conv", (0, 3), 6),
    "com.microsoft.QLinearConv": ("Conv", (0, 3), 6),
    "QLinearMatMul": ("MatMul", (0, 3), 6),
    "com.microsoft.QGemm": ("Gemm", (0, 3), 7),
    "com.microsoft.QLinearAdd": ("Add", (0, 3), 6),
    "com.microsoft.QLinearMul": ("Mul", (0, 3), 6),
    "com.microsoft.QLinearSigmoid": ("Sigmoid", (0,), 3),
    "com.microsoft.QLinearLeakyRelu": ("LeakyRelu", (0,), 3),
    "com.microsoft.QLinearSoftmax": ("Softmax", (0,), 3),
    "com.microsoft.QLinearAveragePool": ("AveragePool", (0,), 3),
    "com.microsoft.QLinearGlobalAveragePool": ("GlobalAveragePool", (0,), 3),
    "com.microsoft.QLinearWhere": ("Where", (1, 4), 7),
    "com.microsoft.QLinearConcat": ("Concat", (), 0),
}
"""The float operator, where each operand's (codes, scale, zero point) start, and where the result's scale is."""
QUANTIZED_KINDS: Final = tuple(_FORMS)
_BIAS_POSITIONS: Final = {"Conv": 8, "Gemm": 6}
_NEARLY_HALF: Final = 0.499
_KEEP_CODES: Final = frozenset((
    "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity", "Transpose", "Slice", "Split", "Gather", "MaxPool",
    "DepthToSpace", "SpaceToDepth", "Resize", "Concat", "Pad", "Clip",
))  # fmt: skip


def rewrite(node: Node, scope: Scope) -> Protos | None:
    if node.kind == "com.microsoft.NhwcMaxPool" or (node.kind in _FORMS and node.attribute("channels_last")):
        return _channels_first(node, scope)
    if node.kind in _FORMS:
        return _as_float(node, scope)
    if node.kind in _KEEP_CODES and node.inputs and node.inputs[0].dtype in CODE_TYPES:
        return _between_quantizers(node, scope)
    return None


def _channels_first(node: Node, scope: Scope) -> Protos:
    """onnxruntime's optimiser turns quantized maps to NHWC. The Transposes back only change addressing."""
    new, rank = Replacement(node, scope), node.input(0).rank
    inputs = [
        new.add("Transpose", [node.input(0).name], perm=[0, rank - 1, *range(1, rank - 1)]),
        *node.proto.input[1:],
    ]
    attributes = {key: value for key, value in node.attributes.items() if key != "channels_last"}
    op_type, domain = ("MaxPool", None) if node.op_type == "NhwcMaxPool" else (node.op_type, node.proto.domain)
    result = new.add(op_type, inputs, main=True, domain=domain, **attributes)
    return new.finish("Transpose", [result], main=False, perm=[0, *range(2, rank), 1])


def _as_float(node: Node, scope: Scope) -> Protos | None:
    op_type, starts, result = _FORMS[node.kind]
    starts = starts or tuple(range(2, len(node.proto.input), 3))
    attributes = dict(node.attributes)
    attributes.pop("channels_last", None)
    if scope.versions.opsets[""] < 10:
        return None
    if op_type == "AveragePool" and attributes.get("ceil_mode") and attributes.get("count_include_pad"):
        attributes |= _overhang_as_padding(node)
    if any(node.optional(start) is None or not _is_plain(node, start) for start in starts):
        return None
    names = [*node.proto.input, "", "", ""]
    new = Replacement(node, scope)
    by_channel = 0 if op_type == "Conv" or attributes.get("transB") else -1
    operands = [_dequantize(new, node, start, by_channel) for start in starts]
    if op_type == "Where":
        operands.insert(0, names[0])
    if op_type in _BIAS_POSITIONS and names[_BIAS_POSITIONS[op_type]]:
        bias = node.constant(_BIAS_POSITIONS[op_type])
        if bias is None:
            return None
        unit = np.ravel(node.input(1).values.astype(np.float64) * node.input(4).values) * node.attribute("alpha", 1.0)
        operands.append(new.constant((bias * unit).astype(np.float32)))
    if not names[result]:
        return new.finish(op_type, operands, **attributes)
    if op_type == "Softmax":
        real = _softmax(new, node, operands[0], scope.versions.opsets[""])
    else:
        real = new.add(op_type, operands, main=True, **attributes)
    zero_point = names[result + 1] or new.constant(0, node.input(starts[0]).dtype)
    return new.finish("QuantizeLinear", [real, names[result], zero_point], main=False)


def _overhang_as_padding(node: Node) -> dict[str, Any]:
    """Unlike AveragePool, QLinearAveragePool also counts the part of a window that ceil_mode puts past the padding."""
    image, kernel = node.input(0).shape[2:], node.attribute("kernel_shape")
    if node.attribute("auto_pad", "NOTSET").startswith("SAME"):
        return {}
    pads = list(node.attribute("pads") or [0] * 2 * len(image))
    for axis, stride in enumerate(node.attribute("strides") or [1] * len(image)):
        padded = pads[axis] + image[axis] + pads[len(image) + axis]
        overhang = (kernel[axis] - padded) % stride
        if padded + overhang - kernel[axis] < pads[axis] + image[axis]:
            pads[len(image) + axis] += overhang
    return {"auto_pad": "NOTSET", "ceil_mode": 0, "pads": pads}


def _softmax(new: Replacement, node: Node, source: str, opset: int) -> str:
    """QLinearSoftmax names the opset whose meaning it has, which need not be the model's. Its default axis is -1."""
    shape, axis = node.input(0).shape, node.axis(-1)
    last = len(shape) - 1
    if axis == last or (node.attribute("opset", opset) < 13) == (opset < 13):
        return new.add("Softmax", [source], main=True, axis=axis)
    if opset >= 13:
        result = new.add("Softmax", [new.add("Flatten", [source], axis=axis)], main=True, axis=1)
        return new.reshape(result, shape)
    swap = [{axis: last, last: axis}.get(each, each) for each in range(len(shape))]
    result = new.add("Softmax", [new.add("Transpose", [source], perm=swap)], main=True, axis=last)
    return new.add("Transpose", [result], perm=swap)


def _is_plain(node: Node, start: int) -> bool:
    """Constant 8-bit parameters: one scale, or for constant weights one a channel."""
    codes, scale = node.input(start), node.constant(start + 1)
    if codes.dtype not in CODE_TYPES or scale is None or scale.dtype != np.float32:
        return False
    if node.optional(start + 2) is not None and node.constant(start + 2) is None:
        return False
    return scale.size == 1 or (start == 3 and codes.is_constant and scale.ndim == 1)


def _dequantize(new: Replacement, node: Node, start: int, axis: int) -> str:
    codes, scale, zero_point = node.input(start), node.input(start + 1).values, node.constant(start + 2)
    zero_point = np.zeros((), codes.dtype) if zero_point is None else zero_point
    if codes.data is None:
        return new.add(
            "DequantizeLinear", [codes.name, new.constant(scale.reshape(())), new.constant(zero_point.reshape(()))]
        )
    # Weights are dequantized here, since a scale for each channel needs opset 13 as a node.
    shape = [1] * codes.rank
    if shape:
        shape[axis] = max(scale.size, zero_point.size)
    scales, zero_points = (
        np.broadcast_to(each.ravel(), (max(shape, default=1),)).reshape(shape) for each in (scale, zero_point)
    )
    weights = Codes(codes.data, scales, zero_points)
    return new.constant(weights.dequantized(), codes=weights)


def _between_quantizers(node: Node, scope: Scope) -> Protos | None:
    """An operator that only selects among codes gives the same codes when it selects among their values."""
    positions = range(len(node.proto.input)) if node.kind == "Concat" else (0,)
    sources = [scope.producers.get(node.proto.input[position]) for position in positions]
    first = sources[0]
    shared = _parameters(first)
    if first is None or shared is None or any(_parameters(each) != shared for each in sources):
        return None
    if node.attribute("mode") == "cubic" or (node.kind == "MaxPool" and len(node.proto.output) > 1):
        return None
    if node.attribute("coordinate_transformation_mode") == "tf_crop_and_resize" or node.attribute("antialias"):
        return None
    new = Replacement(node, scope)
    parameters = list(first.proto.input[1:])
    inputs = list(node.proto.input)
    if node.kind == "Pad":
        inputs += [""] * (3 - len(inputs))
        inputs[2] = inputs[2] or new.constant(0, node.input(0).dtype)
    code_positions = {"Pad": (0, 2), "Clip": range(len(inputs))}.get(node.kind, positions)
    for position in code_positions:
        if inputs[position]:
            inputs[position] = new.add("DequantizeLinear", [inputs[position], *parameters])
    reals = [scope.names.fresh(f"{name}/real") for name in node.proto.output]
    new.protos.append(onnx.helper.make_node(node.op_type, inputs, reals, node.name))
    new.protos[-1].attribute.extend(node.proto.attribute)
    if node.attribute("mode") == "linear":
        reals = [_truncated_like_codes(new, reals[0], *shared[:2])]
    for real, name in zip(reals, node.proto.output, strict=True):
        new.add("QuantizeLinear", [real, *parameters], output=name)
    return new.protos


def _truncated_like_codes(new: Replacement, real: str, scale: float, zero_point: int) -> str:
    """onnxruntime drops the fraction of an interpolated code. Moved by nearly half a step, it rounds to the same."""
    offset, bound = (np.array(steps * scale, np.float32) for steps in (zero_point, _NEARLY_HALF))
    from_code_zero = new.add("Add", [real, new.constant(offset)])
    limited = new.add("Max", [new.add("Min", [from_code_zero, new.constant(bound)]), new.constant(-bound)])
    return new.add("Sub", [real, limited])


def _parameters(node: Node | None) -> tuple[float, int, str] | None:
    if node is None or node.kind != "QuantizeLinear" or (parameters := node.scale_and_zero_point()) is None:
        return None
    if node.input(1).dtype != "float32" or (node.optional(2) is None and node.output.dtype != "uint8"):
        return None
    return *parameters, node.output.dtype
