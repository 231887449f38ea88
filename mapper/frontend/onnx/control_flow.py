"""The shapes that an If or a Loop makes, where they can be shown not to depend on the data.

Their subgraphs declare the shapes that the exporter happened to see, so those are not trusted.
"""

from collections.abc import Sequence
from typing import Final

import onnx

from mapper.frontend.model import SHAPE_ARGUMENT_ELEMENTS, Node, Operand, Versions
from mapper.frontend.onnx.protos import nested_nodes, subgraphs
from mapper.frontend.onnx.submodels import boundary

_Shapes = list[tuple[int, ...] | None]
_FIRST_CARRIED: Final = 2
"""The count and the condition come before, among the inputs of both the Loop and its body."""


def fixed_shapes(node: Node, versions: Versions) -> dict[str, tuple[int, ...]]:
    """Of those outputs that have one."""
    shapes = _if_shapes(node, versions) if node.kind == "If" else _loop_shapes(node, versions)
    return {name: shape for name, shape in zip(node.proto.output, shapes, strict=False) if shape is not None}


def _if_shapes(node: Node, versions: Versions) -> _Shapes:
    taken, other = (_result_shapes(node, node.attribute(key), (), versions) for key in ("then_branch", "else_branch"))
    return [first if first == second else None for first, second in zip(taken, other, strict=False)]


def _loop_shapes(node: Node, versions: Versions) -> _Shapes:
    """If one iteration leaves every carried value's shape as it was, all iterations do."""
    body = node.attribute("body")
    carried = [node.reads[name] for name in node.proto.input[_FIRST_CARRIED:]]
    if any(each.known_shape is None for each in carried) or len(body.input) != _FIRST_CARRIED + len(carried):
        return []
    after = _result_shapes(node, body, carried, versions)[1:]
    shapes = after[: len(carried)]
    if shapes != [each.shape for each in carried]:
        return []
    if iterations := _iterations(node, body):
        shapes += [None if shape is None else (iterations, *shape) for shape in after[len(carried) :]]
    return shapes


def _result_shapes(node: Node, body: onnx.GraphProto, carried: Sequence[Operand], versions: Versions) -> _Shapes:
    if any(proto.op_type in ("Loop", "Scan") for proto in nested_nodes(body.node)):
        return []
    opsets = [onnx.helper.make_opsetid(domain, version) for domain, version in versions.opsets.items()]
    model = onnx.ModelProto(ir_version=versions.ir_version, opset_import=opsets, graph=body)
    graph = model.graph
    for each in (graph, *(inner for proto in nested_nodes(graph.node) for inner in subgraphs(proto))):
        each.ClearField("value_info")
        for value in each.output:
            value.ClearField("type")
    for value, operand in zip(graph.input[_FIRST_CARRIED:], carried, strict=True):
        value.type.CopyFrom(operand.type)
    own = {value.name for value in (*graph.input, *graph.initializer)}
    for operand in (each for name, each in node.reads.items() if name not in own):
        if operand.data is not None and operand.size <= SHAPE_ARGUMENT_ELEMENTS:
            graph.initializer.append(onnx.numpy_helper.from_array(operand.data, operand.name))
        else:
            graph.input.append(boundary(operand))
    inputs = {value.name: value for value in graph.input}
    results = onnx.shape_inference.infer_shapes(model, data_prop=True).graph.output
    return [Operand.of_type(value.name, inputs.get(value.name, value).type).known_shape for value in results]


def _iterations(node: Node, body: onnx.GraphProto) -> int | None:
    """Known if the count is constant, and the condition starts true and is passed on as it is."""
    count, condition = node.constant(0), node.constant(1)
    if count is None or count.size != 1 or (node.optional(1) and (condition is None or not condition.all())):
        return None
    true = {body.input[1].name} | {
        name for name, each in node.reads.items() if each.data is not None and each.dtype == "bool" and each.data.all()
    }.difference(value.name for value in body.input)
    for proto in body.node:
        if proto.op_type == "Identity" and proto.input[0] in true:
            true.add(proto.output[0])
    return max(int(count.item()), 0) if body.output[0].name in true else None
