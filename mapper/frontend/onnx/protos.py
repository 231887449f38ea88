"""Walking, ordering and renaming ONNX's own records."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import onnx

from mapper.errors import MapperError
from mapper.ir.dataflow import Dataflow


def subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield attribute.g
        yield from attribute.graphs


def nested_nodes(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from nested_nodes(graph.node)


def stored_tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    yield from _initializers(model.graph)
    for node in _all_nodes(model):
        for attribute in node.attribute:
            if attribute.HasField("t"):
                yield attribute.t
            if attribute.HasField("sparse_tensor"):
                yield from (attribute.sparse_tensor.values, attribute.sparse_tensor.indices)
        for graph in subgraphs(node):
            yield from _initializers(graph)


def _all_nodes(model: onnx.ModelProto) -> Iterator[onnx.NodeProto]:
    bodies: list[onnx.GraphProto | onnx.FunctionProto] = [model.graph, *model.functions]
    return nested_nodes(node for body in bodies for node in body.node)


def _initializers(graph: onnx.GraphProto) -> Iterator[onnx.TensorProto]:
    yield from graph.initializer
    for sparse in graph.sparse_initializer:
        yield from (sparse.values, sparse.indices)


def check_names(model: onnx.ModelProto) -> None:
    """protobuf hands back bytes for text that is not UTF-8."""
    names: list[object] = [
        each.name for each in (model.graph, *model.graph.input, *model.graph.output, *stored_tensors(model))
    ]
    names += [opset.domain for opset in model.opset_import]
    names += [dim.dim_param for value in model.graph.input for dim in value.type.tensor_type.shape.dim]
    for node in _all_nodes(model):
        names += [node.name, node.op_type, node.domain, *node.input, *node.output]
        names += [attribute.name for attribute in node.attribute]
    for name in names:
        if not isinstance(name, str):
            raise MapperError(f"the model is damaged: the name {name!r} is not UTF-8. Export or download it again.")


def defined_names(graph: onnx.GraphProto) -> list[str]:
    names = [value.name for value in graph.input] + [tensor.name for tensor in graph.initializer]
    names += [tensor.values.name for tensor in graph.sparse_initializer]
    return names + [name for node in graph.node for name in node.output if name]


def read_names(node: onnx.NodeProto) -> list[str]:
    """Its inputs, then the outer values that its subgraphs use; each once."""
    names = [name for name in node.input if name]
    for graph in subgraphs(node):
        own = set(defined_names(graph))
        used = [name for inner in graph.node for name in read_names(inner)] + [value.name for value in graph.output]
        names += [name for name in used if name not in own]
    return list(dict.fromkeys(names))


def dataflow(nodes: Sequence[onnx.NodeProto]) -> Dataflow[onnx.NodeProto]:
    return Dataflow(nodes, read_names, lambda node: node.output)


def in_order(nodes: Sequence[onnx.NodeProto]) -> list[onnx.NodeProto]:
    """Producers before consumers, otherwise as the file has them."""
    return dataflow(nodes).in_order(
        lambda node: MapperError(
            f"the graph has a cycle at or before node {node.name or node.op_type!r}. Export it again."
        )
    )


def rename_values(graph: onnx.GraphProto, names: Mapping[str, str]) -> None:
    for values in (graph.input, graph.output, graph.value_info, graph.initializer):
        for value in values:
            value.name = names.get(value.name, value.name)
    for node in graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
        node.output[:] = [names.get(name, name) for name in node.output]
        for inner in subgraphs(node):
            rename_values(inner, names)


def copy_of(node: onnx.NodeProto) -> onnx.NodeProto:
    """A copy, which unlike the original does not keep the whole model in memory."""
    copy = onnx.NodeProto()
    copy.CopyFrom(node)
    return copy


def attributes_of(node: onnx.NodeProto) -> dict[str, Any]:
    try:
        values = {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}
    except ValueError as error:
        raise MapperError(
            f"node {node.name or node.op_type!r} has a damaged attribute. Export the model again."
        ) from error
    return {key: value.decode(errors="replace") if isinstance(value, bytes) else value for key, value in values.items()}
