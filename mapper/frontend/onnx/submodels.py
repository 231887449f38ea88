"""Some of a model's nodes as a model of their own, and onnxruntime on it."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache
from typing import Any

import onnx
import onnx.parser

from mapper.frontend.model import SHAPE_ARGUMENT_ELEMENTS, Array, Node, Operand, Versions
from mapper.frontend.onnx.protos import nested_nodes
from mapper.io.onnx_sessions import session_of_model

_OUT_OF_MEMORY = re.compile(r"bad.alloc|(failed to|could not|cannot|unable to) allocate|out of memory", re.IGNORECASE)


class OnnxRuntimeError(Exception):
    """onnxruntime cannot load or run the nodes."""


def submodel(
    name: str, nodes: Sequence[Node], outputs: Sequence[onnx.ValueInfoProto], versions: Versions
) -> onnx.ModelProto:
    """Its inputs are the variables that the nodes read and do not make, in order of first use."""
    made = {output for node in nodes for output in node.proto.output}
    read = {key: operand for node in nodes for key, operand in node.reads.items() if key not in made}
    domains = {""} | {inner.domain for inner in nested_nodes(node.proto for node in nodes)}
    model = onnx.ModelProto(ir_version=versions.ir_version, producer_name="mapper")
    model.opset_import.extend(onnx.helper.make_opsetid(key, versions.opsets.get(key, 1)) for key in sorted(domains))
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


def node_model(node: Node, versions: Versions) -> onnx.ModelProto:
    return submodel("node", [node], [onnx.ValueInfoProto(name=name) for name in node.proto.output if name], versions)


def open_session(model: onnx.ModelProto) -> Any:
    with _translated_errors():
        return session_of_model(model)


def run_node(node: Node, versions: Versions, feeds: Mapping[str, Array]) -> list[Any]:
    """Large constants are fed too. Stored in the model, they would be copied four times."""
    large = {name: each.data for name, each in node.reads.items() if each.data is not None and _is_fed(each)}
    reads = {name: replace(each, data=None) if name in large else each for name, each in node.reads.items()}
    session = open_session(node_model(replace(node, reads=reads), versions))
    with _translated_errors():
        return list(session.run(None, {**feeds, **large}))


def _is_fed(constant: Operand) -> bool:
    return constant.size > SHAPE_ARGUMENT_ELEMENTS and constant.is_plain


@cache
def newest_opset() -> int:
    """onnxruntime lags behind the onnx package, and tells its own newest only by refusing the next."""
    model = onnx.parser.parse_model('<ir_version: 10, opset_import: ["": 1]> g (float x) => (float y) {y = Neg(x)}')
    for opset in range(onnx.defs.onnx_opset_version(), 0, -1):
        model.opset_import[0].version = opset
        with suppress(OnnxRuntimeError):
            open_session(model)
            break
    return opset


@contextmanager
def _translated_errors() -> Iterator[None]:
    """A lack of memory says nothing about the model, so it stays a MemoryError."""
    try:
        yield
    except (MemoryError, OSError):
        raise
    except Exception as error:  # onnxruntime's errors share no other base
        if _OUT_OF_MEMORY.search(str(error)):
            raise MemoryError(_cause(error)) from error
        raise OnnxRuntimeError(_cause(error)) from error


def _cause(error: Exception) -> str:
    """The message, without the status code and the C++ source position."""
    text = re.sub(r"^\[ONNXRuntimeError\] : \d+ : \w+ : ", "", str(error))
    return " ".join(re.sub(r"\S+\.(cc|h):\d+ [^(]*\(.*?\)( const)?( \[with .*?\])? ", "", text).split()).rstrip(".")
