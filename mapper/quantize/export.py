"""The quantized network as one standard ONNX model, in QDQ form."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, version_converter

from mapper.errors import MapperError
from mapper.ir.graph import FloatWeights, Graph, IntegerWeights, Layer, Tensor
from mapper.ir.network import CpuSubgraph, Network, NpuSubgraph, Port, Value
from mapper.quantize.evaluation import constant_values, input_scale
from mapper.quantize.onnx_moves import TO_CHANNELS_LAST, nchw
from mapper.quantize.onnx_operators import Call, write_call
from mapper.quantize.onnx_writer import OPSET, OnnxWriter
from mapper.quantize.rounding import round_to
from mapper.quantize.structure import multiplies, stage_call
from snapshot_format.layer import PREVIOUS
from snapshot_format.numbers import BF16, NumberType

TO_CHANNELS_FIRST = (0, 3, 1, 2)
LARGEST_WEIGHTS_BYTES = 2_100_000_000


def export_qdq(network: Network) -> onnx.ModelProto:
    """One execution of the model, CPU subgraphs included, with the model's own inputs and outputs.

    An 8-bit result is a QuantizeLinear and a DequantizeLinear, and a BF16 one a pair of Casts.
    Wider results, which never leave a core, stay float32.
    """
    cpu_steps = network.cpu_subgraphs
    opset = max([OPSET, *(_opset_of(step.model) for step in cpu_steps)])
    host_values = [*network.inputs, *network.outputs, *(each for step in cpu_steps for each in step.outputs)]
    host_values += [port.value for step in network.npu_subgraphs for port in step.outputs]
    writer = OnnxWriter(each.name for each in host_values)
    for step in network.steps:
        if isinstance(step, NpuSubgraph):
            _write_npu(writer, step)
        else:
            _write_cpu(writer, step, opset)
    if sum(len(each.raw_data) for each in writer.graph.initializer) > LARGEST_WEIGHTS_BYTES:
        raise MapperError("the QDQ model would pass the 2 GB that one ONNX file holds. Leave out --export-qdq.")
    writer.graph.name = network.name
    writer.graph.input.extend(_value_info(each, network) for each in network.inputs)
    writer.graph.output.extend(_value_info(each, network) for each in network.outputs)
    model = writer.model(opset)
    others = {each.domain: each.version for step in cpu_steps for each in step.model.opset_import}
    model.opset_import.extend(helper.make_opsetid(*each) for each in others.items() if each[0] not in ("", "ai.onnx"))
    model.ir_version = max([model.ir_version, *(step.model.ir_version for step in cpu_steps)])
    functions = {(each.domain, each.name): each for step in cpu_steps for each in step.model.functions}
    model.functions.extend(functions.values())
    return model


def _element_type(dtype: str) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def _value_info(value: Value, network: Network) -> onnx.ValueInfoProto:
    if value.shape is None:
        for step in network.cpu_subgraphs:
            for declared in step.model.graph.output:
                if declared.name == value.name:
                    return onnx.ValueInfoProto(name=value.name, type=declared.type)
    return helper.make_tensor_value_info(value.name, _element_type(value.dtype), value.shape)


def _write_npu(writer: OnnxWriter, subgraph: NpuSubgraph) -> None:
    graph = subgraph.graph
    values = {port.tensor: _enter(writer, port, graph.tensors[port.tensor]) for port in subgraph.inputs}
    for name, tensor in graph.tensors.items():
        if tensor.data is not None:
            values[name] = _constant(writer, tensor)
    for layer in graph.layers:
        values[layer.output] = _write_layer(writer, graph, layer, [values[name] for name in layer.inputs])
    for port in subgraph.outputs:
        _leave(writer, port, graph.tensors[port.tensor], values[port.tensor])


def _write_layer(writer: OnnxWriter, graph: Graph, layer: Layer, inputs: list[str]) -> str:
    value = ""
    for index, stage in enumerate(layer.stages):
        writer.scope = stage.name
        call = stage_call(graph, layer, index)
        operands = [value if each == PREVIOUS else inputs[each] for each in stage.operands]

        def prepare(operand: str, position: int, index: int = index, operands: list[str] = operands) -> str:
            """Other tools look for the DequantizeLinear right before the node, not before a Transpose."""
            number = graph.spec(layer).operand_type(index, position)
            if layer.stages[index].arithmetic == "float":
                return operand if number == BF16 else _round(writer, operand, BF16)
            return operand if operand == operands[position] else _round(writer, operand, number)

        if stage.weights is not None:
            operands += _weights(writer, call, stage.weights, input_scale(graph, layer))
        value = _round(writer, write_call(writer, call, operands, prepare if multiplies(stage) else None), stage.result)
    return value


def _scale_and_zero_point(writer: OnnxWriter, number: NumberType) -> tuple[str, str]:
    return writer.constant(number.scale), writer.constant(number.zero_point, number.dtype)


def _round(writer: OnnxWriter, value: str, number: NumberType) -> str:
    if number == BF16:
        return writer.node("Cast", writer.node("Cast", value, to=TensorProto.BFLOAT16), to=TensorProto.FLOAT)
    if number.element_bytes > 1:
        return value
    parameters = _scale_and_zero_point(writer, number)
    return writer.node("DequantizeLinear", writer.node("QuantizeLinear", value, *parameters), *parameters)


def _constant(writer: OnnxWriter, tensor: Tensor) -> str:
    writer.scope = tensor.name
    if tensor.type.element_bytes > 1:
        return writer.constant(constant_values(tensor))
    codes = writer.constant(constant_values(replace(tensor, type=BF16)), tensor.type.dtype)
    return writer.node("DequantizeLinear", codes, *_scale_and_zero_point(writer, tensor.type))


def _weights(writer: OnnxWriter, call: Call, weights: FloatWeights | IntegerWeights, scale: float) -> list[str]:
    if isinstance(weights, FloatWeights):
        return [writer.constant(call.onnx_weights(round_to(weights.values, BF16))), writer.constant(weights.bias)]

    def by_channel(codes: NDArray[Any], scales: NDArray[Any], zero_points: NDArray[Any]) -> str:
        parts = writer.constant(codes, codes.dtype), writer.constant(scales), writer.constant(zero_points, codes.dtype)
        return writer.node("DequantizeLinear", *parts, axis=0)

    return [
        by_channel(call.onnx_weights(weights.values), weights.scales, weights.zero_points),
        by_channel(weights.bias, weights.scales * scale, np.zeros_like(weights.bias)),
    ]


def _is_nchw(port: Port, tensor: Tensor) -> bool:
    """The host's elements are already in the order (channels, rows, width)."""
    places = np.arange(np.prod(tensor.shape), dtype=np.int32)
    arranged = places.reshape(port.layout.dims).transpose(port.layout.order).reshape(tensor.shape)
    return np.array_equal(arranged.transpose(2, 0, 1).reshape(-1), places)


def _enter(writer: OnnxWriter, port: Port, tensor: Tensor) -> str:
    writer.scope = value = port.value.name
    if not _is_nchw(port, tensor):
        value = writer.transpose(writer.reshape(value, port.layout.dims), port.layout.order)
        value = writer.transpose(writer.reshape(value, (1, *tensor.shape)), TO_CHANNELS_FIRST)
    elif port.value.shape != nchw(tensor.shape):
        value = writer.reshape(value, nchw(tensor.shape))
    if port.holds_codes:
        return writer.node("DequantizeLinear", value, *_scale_and_zero_point(writer, tensor.type))
    if port.value.dtype != "float32":
        value = writer.node("Cast", value, to=TensorProto.FLOAT)
    return _round(writer, value, tensor.type)


def _leave(writer: OnnxWriter, port: Port, tensor: Tensor, value: str) -> None:
    writer.scope = port.value.name
    if port.holds_codes:
        value = writer.node("QuantizeLinear", value, *_scale_and_zero_point(writer, tensor.type))
    elif port.value.dtype != "float32":
        value = writer.node("Cast", value, to=_element_type(port.value.dtype))
    if not _is_nchw(port, tensor):
        dims, order = port.layout.dims, port.layout.order
        value = writer.reshape(writer.transpose(value, TO_CHANNELS_LAST), [dims[axis] for axis in order])
        value = writer.transpose(value, np.argsort(order).tolist())
    writer.node("Reshape", value, writer.integers(port.value.shape or ()), output=port.value.name)


def _opset_of(model: onnx.ModelProto) -> int:
    return max((each.version for each in model.opset_import if each.domain in ("", "ai.onnx")), default=OPSET)


def _write_cpu(writer: OnnxWriter, subgraph: CpuSubgraph, opset: int) -> None:
    try:
        model = version_converter.convert_version(subgraph.model, opset)
    except (RuntimeError, version_converter.ConvertError) as error:
        raise MapperError(
            f"cannot export a QDQ model: its CPU part does not convert to opset {opset} ({error}). "
            f"Export the original model at opset {opset}."
        ) from error
    kept = {each.name for each in (*subgraph.inputs, *subgraph.outputs)} | {""}
    renamed: dict[str, str] = {}

    def rename(name: str) -> str:
        if name not in kept and name not in renamed:
            renamed[name] = writer.names.fresh(name)
        return renamed.get(name, name)

    for graph in _graphs_within(model.graph):
        for each in (*graph.input, *graph.output, *graph.value_info, *graph.initializer):
            each.name = rename(each.name)
        for node in graph.node:
            node.name = writer.names.fresh(node.name or node.op_type)
            node.input[:], node.output[:] = list(map(rename, node.input)), list(map(rename, node.output))
    writer.graph.node.extend(model.graph.node)
    writer.graph.initializer.extend(model.graph.initializer)


def _graphs_within(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            for inner in (attribute.g,) if attribute.HasField("g") else attribute.graphs:
                yield from _graphs_within(inner)
