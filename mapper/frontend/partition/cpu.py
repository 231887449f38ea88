"""Nodes that stay on the CPU, as a model for onnxruntime."""

from collections.abc import Sequence

import onnx

from mapper.errors import MapperError
from mapper.frontend.model import Model, Node, Operand
from mapper.frontend.onnx.excerpt import RuntimeRefusalError, boundary, excerpt, open_session
from mapper.ir.network import CpuNode, CpuSubgraph, Value


def host_value(operand: Operand) -> Value:
    return Value(operand.name, operand.known_shape, operand.dtype, operand.must_be_finite)


def cpu_subgraph(
    model: Model, nodes: Sequence[Node], outputs: Sequence[Operand], notes: Sequence[CpuNode]
) -> CpuSubgraph:
    """`outputs` may include constants that the model returns."""
    read = {name: operand for node in nodes for name, operand in node.reads.items()}
    proto = excerpt(model.name, nodes, [boundary(each, with_shape=False) for each in outputs], model.dialect)
    for operand in outputs:
        if operand.name not in read and operand.data is not None:
            proto.graph.initializer.add().CopyFrom(onnx.numpy_helper.from_array(operand.data, operand.name))
    try:
        open_session(proto)
    except RuntimeRefusalError as error:
        raise MapperError(
            f"part of the model has no rule on the NPU, and onnxruntime cannot run it either: {error}. "
            "Export the model with standard operators, at an opset that onnxruntime takes."
        ) from error
    inputs = tuple(host_value(read[value.name]) for value in proto.graph.input)
    return CpuSubgraph(proto, inputs, tuple(map(host_value, outputs)), tuple(notes))
