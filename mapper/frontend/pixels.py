"""A model that takes a camera's pixels, where it took prepared floats."""

from dataclasses import replace
from typing import Any, Final

import numpy as np
import onnx
from onnx.helper import make_node

from mapper.errors import MapperError
from mapper.frontend.model import ONLY_SELECTS, Array, Model, Operand, Versions
from mapper.frontend.onnx.folding import fold
from mapper.frontend.onnx.limits import shape_text
from mapper.frontend.onnx.protos import copy_of, nested_nodes
from mapper.io.data.pixels import WHITE, PixelCoding
from mapper.ir.names import UniqueNames

_FIRST_OPSET_WITH_DEQUANTIZE: Final = 10
_CONTRIB: Final = "com.microsoft"


def with_pixel_inputs(model: Model, coding: PixelCoding) -> Model:
    """Each float image becomes uint8 NHWC under the same name. A 1x1 Conv prepares it, which fusion folds away."""
    states = {state.input for state in model.states}
    floats = (each for each in model.inputs if each.is_float and each.name not in states)
    images = [each for each in floats if coding.channel_axis(each.shape) is not None]
    if not images:
        found = ", ".join(f"{each.name!r} is {shape_text(each.shape)} {each.dtype}" for each in model.inputs)
        raise MapperError(
            f"--pixel-input {coding.format} needs a float input that is a 4-D image of {coding.colours} "
            f"channel(s), and {found or 'the model has no input'}. Choose another format, or leave the option out."
        )
    for each in images:
        if any(output.name == each.name for output in model.outputs):
            raise MapperError(
                f"the model returns its input {each.name!r}, so that must stay float. Drop --pixel-input."
            )
    protos = [node.proto for node in model.nodes]
    taken = (name for proto in nested_nodes(protos) for name in (*proto.input, *proto.output))
    names = UniqueNames([*taken, *(each.name for each in (*model.inputs, *model.outputs))])
    versions = model.versions
    if versions.opsets[""] < _FIRST_OPSET_WITH_DEQUANTIZE:
        versions = replace(versions, opsets={_CONTRIB: 1, **versions.opsets})
    heads = {each.name: _preparation(each, coding, versions, names) for each in images}
    inputs = tuple(heads[each.name].inputs[0] if each.name in heads else each for each in model.inputs)
    prepared = {name: head.outputs[0] for name, head in heads.items()}
    node_names = UniqueNames(node.name for node in model.nodes)
    nodes = [replace(node, name=node_names.fresh(node.name)) for head in heads.values() for node in head.nodes]
    for node in nodes:
        node.proto.name = node.name
    for node in model.nodes:
        if not prepared.keys().isdisjoint(node.reads):
            reads = (prepared.get(name, operand) for name, operand in node.reads.items())
            node = replace(node, proto=_reading(node.proto, prepared), reads={each.name: each for each in reads})
        nodes.append(node)
    return replace(model, versions=versions, inputs=inputs, nodes=tuple(nodes))


def _preparation(image: Operand, coding: PixelCoding, versions: Versions, names: UniqueNames) -> Model:
    """From the pixels to what the model took."""
    constants: list[Operand] = []
    protos: list[onnx.NodeProto] = []

    def add(op_type: str, *operands: Array, domain: str = "", **attributes: Any) -> None:
        stem = f"{image.name}/pixels/{op_type}"
        new = [Operand.constant(names.fresh(f"{stem}/constant"), each.astype(np.float32)) for each in operands]
        constants.extend(new)
        inputs = [protos[-1].output[0] if protos else image.name, *(each.name for each in new)]
        protos.append(make_node(op_type, inputs, [names.fresh(stem)], stem, None, domain, **attributes))

    mean, std = coding.statistics()
    weights = np.eye(coding.channels)[coding.places] / (WHITE * std[:, None])
    add("DequantizeLinear", np.ones(()), domain=_CONTRIB if versions.opsets[""] < _FIRST_OPSET_WITH_DEQUANTIZE else "")
    add("Transpose", perm=(0, 3, 1, 2))
    add("Conv", weights[:, :, None, None], -mean / std)
    protos[-1].doc_string = ONLY_SELECTS  # It is not the model's work.
    if coding.channel_axis(image.shape) != 1:
        add("Transpose", perm=(0, 2, 3, 1))
    if image.dtype != "float32":
        add("Cast", to=image.type.tensor_type.elem_type)
    kind = onnx.helper.make_tensor_type_proto(onnx.TensorProto.UINT8, coding.pixel_shape(image.shape))
    result = onnx.ValueInfoProto(name=protos[-1].output[0])
    return fold(image.name, versions, [Operand.of_type(image.name, kind)], constants, protos, [result], stored_bytes=0)


def _reading(proto: onnx.NodeProto, prepared: dict[str, Operand]) -> onnx.NodeProto:
    proto = copy_of(proto)
    for each in nested_nodes([proto]):
        each.input[:] = [prepared[name].name if name in prepared else name for name in each.input]
    return proto
