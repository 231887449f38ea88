"""Some of a model's nodes as a model of their own, and onnxruntime on it."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import onnx

from mapper.frontend.model import Array, Dialect, Node, Operand
from mapper.frontend.protos import nested_nodes
from mapper.onnx_sessions import import_onnxruntime, session_of_model

_SILENT = 4


class RuntimeRefusalError(Exception):
    """onnxruntime cannot load or run the nodes."""


def excerpt(
    name: str, nodes: Sequence[Node], outputs: Sequence[onnx.ValueInfoProto], dialect: Dialect
) -> onnx.ModelProto:
    """Its inputs are the variables that the nodes read and do not make, in order of first use."""
    made = {output for node in nodes for output in node.proto.output}
    read = {key: operand for node in nodes for key, operand in node.reads.items() if key not in made}
    domains = {""} | {inner.domain for inner in nested_nodes(node.proto for node in nodes)}
    model = onnx.ModelProto(ir_version=dialect.ir_version, producer_name="mapper")
    model.opset_import.extend(onnx.helper.make_opsetid(key, dialect.opsets.get(key, 1)) for key in sorted(domains))
    model.graph.name = name
    model.graph.node.extend(node.proto for node in nodes)
    model.graph.output.extend(outputs)
    for operand in read.values():
        if operand.data is None:
            model.graph.input.append(boundary(operand))
        else:
            model.graph.initializer.add().CopyFrom(onnx.numpy_helper.from_array(operand.data, operand.name))
    return model


def boundary(operand: Operand, *, with_shape: bool = True) -> onnx.ValueInfoProto:
    value = onnx.ValueInfoProto(name=operand.name)
    if operand.type.WhichOneof("value"):
        value.type.CopyFrom(operand.type)
    if value.type.HasField("tensor_type") and not with_shape:
        value.type.tensor_type.ClearField("shape")
    return value


def node_model(node: Node, dialect: Dialect) -> onnx.ModelProto:
    return excerpt("node", [node], [onnx.ValueInfoProto(name=name) for name in node.proto.output if name], dialect)


def open_session(model: onnx.ModelProto) -> Any:
    onnxruntime = import_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = _SILENT
    options.enable_cpu_mem_arena = False
    try:
        return session_of_model(model, options)
    except Exception as error:  # its errors share no other base
        raise RuntimeRefusalError(_cause(error)) from error


def run_node(node: Node, dialect: Dialect, feeds: Mapping[str, Array]) -> list[Any]:
    session = open_session(node_model(node, dialect))
    try:
        return list(session.run(None, dict(feeds)))
    except Exception as error:
        raise RuntimeRefusalError(_cause(error)) from error


def _cause(error: Exception) -> str:
    """The message, without the status code and the C++ source position."""
    text = re.sub(r"^\[ONNXRuntimeError\] : \d+ : \w+ : ", "", str(error))
    return " ".join(re.sub(r"\S+\.(cc|h):\d+ [^(]*\(.*?\)( const)?( \[with .*?\])? ", "", text).split()).rstrip(".")
