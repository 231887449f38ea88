"""Nodes that stay on the CPU, as a model for onnxruntime."""

from collections.abc import Iterable, Sequence

import onnx

from mapper.errors import MapperError
from mapper.frontend.model import Model, Node, Operand
from mapper.frontend.onnx.submodels import OnnxRuntimeError, boundary, open_session, submodel
from mapper.frontend.partition.macs import node_macs
from mapper.ir.network import CpuFallback, CpuSubgraph, Value
from mapper.target.host import OperandSize, operator_work
from snapshot_format.manifest import OperatorWork


def host_value(operand: Operand) -> Value:
    return Value(operand.name, operand.known_shape, operand.dtype, operand.must_be_finite, operand.fixed_value)


def cpu_work(nodes: Iterable[Node]) -> OperatorWork:
    """What the nodes would do on the host, in one execution."""

    def sizes(operands: Iterable[Operand]) -> list[OperandSize | None]:
        return [None if each.known_shape is None else OperandSize(each.size, each.size_bytes) for each in operands]

    each_one = (operator_work(each.op_type, sizes(each.inputs), sizes(each.outputs), node_macs(each)) for each in nodes)
    return sum(each_one, OperatorWork())


def cpu_subgraph(
    model: Model, nodes: Sequence[Node], outputs: Sequence[Operand], fallbacks: Sequence[CpuFallback]
) -> CpuSubgraph:
    """`outputs` may include constants that the model returns."""
    read = {name: operand for node in nodes for name, operand in node.reads.items()}
    proto = submodel(model.name, nodes, [boundary(each, with_shape=False) for each in outputs], model.versions)
    for operand in outputs:
        if operand.name not in read and operand.data is not None:
            proto.graph.initializer.add().CopyFrom(onnx.numpy_helper.from_array(operand.data, operand.name))
    try:
        open_session(proto)
    except OnnxRuntimeError as error:
        raise MapperError(
            f"part of the model has no rule on the NPU, and onnxruntime cannot run it either: {error}. "
            "Export the model with standard operators, at an opset that onnxruntime takes."
        ) from error
    inputs = tuple(host_value(read[value.name]) for value in proto.graph.input)
    return CpuSubgraph(proto, inputs, tuple(map(host_value, outputs)), tuple(fallbacks), cpu_work(nodes))
