"""The quantized network as one standard ONNX model, in QDQ form."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, NDArray
from onnx import TensorProto, helper, shape_inference, version_converter

from mapper.errors import MapperError
from mapper.io.onnx_sessions import session_of_model
from mapper.ir.graph import BlockWeights, FloatWeights, Graph, Layer, Tensor, Weights
from mapper.ir.network import CpuSubgraph, Network, NpuSubgraph, Port, Value
from mapper.quantize.evaluation import constant_values, input_scale
from mapper.quantize.onnx_export.moves import TO_CHANNELS_LAST, nchw
from mapper.quantize.onnx_export.operators import OnnxCall, write_call
from mapper.quantize.onnx_export.writer import OPSET, OnnxWriter
from mapper.quantize.rounding import round_to
from mapper.quantize.structure import multiplies, stage_call
from snapshot_format.layer import PREVIOUS
from snapshot_format.numbers import BF16, NumberType

TO_CHANNELS_FIRST = (0, 3, 1, 2)
LARGEST_WEIGHTS_BYTES = 2_100_000_000
NEWEST_QDQ_OPSET = 27
"""Past it onnxruntime has no standard QuantizeLinear or DequantizeLinear, only those of its own domain."""


def export_qdq(network: Network) -> onnx.ModelProto:
    """One execution of the model, CPU subgraphs included, with the model's own inputs and outputs.

    An 8-bit result is a QuantizeLinear and a DequantizeLinear, and a BF16 one a pair of Casts.
    Wider results, which never leave a core, stay float32. All codes are unsigned, since onnxruntime's
    kernels for unsigned times signed codes saturate on AVX2.
    """
    cpu_steps = network.cpu_subgraphs
    opset, cpu_models = _at_one_opset(cpu_steps)
    host_values = [*network.inputs, *network.outputs, *(each for step in cpu_steps for each in step.outputs)]
    host_values += [port.value for step in network.npu_subgraphs for port in step.outputs]
    writer = OnnxWriter(each.name for each in host_values)
    for step in network.steps:
        if isinstance(step, NpuSubgraph):
            _write_npu(writer, step)
        else:
            _write_cpu(writer, step, cpu_models[step])
    if sum(len(each.raw_data) for each in writer.graph.initializer) > LARGEST_WEIGHTS_BYTES:
        raise MapperError("the QDQ model would pass the 2 GB that one ONNX file holds. Leave out --export-qdq.")
    writer.graph.name = network.name
    writer.graph.input.extend(_value_info(each, network) for each in network.inputs)
    writer.graph.output.extend(_value_info(each, network) for each in network.outputs)
    others = {each.domain: each.version for step in cpu_steps for each in step.model.opset_import}
    if opset > NEWEST_QDQ_OPSET:
        for node in writer.graph.node:
            if node.op_type in ("QuantizeLinear", "DequantizeLinear"):
                node.domain, others["com.microsoft"] = "com.microsoft", 1
    model = writer.model(opset)
    model.opset_import.extend(helper.make_opsetid(*each) for each in others.items() if each[0] not in ("", "ai.onnx"))
    model.ir_version = max([model.ir_version, *(step.model.ir_version for step in cpu_steps)])
    functions = {(each.domain, each.name): each for step in cpu_steps for each in step.model.functions}
    model.functions.extend(functions.values())
    _declare_ranks(model, network)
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


def _declare_ranks(model: onnx.ModelProto, network: Network) -> None:
    """An output whose shape depends on the data must still declare its rank."""
    outputs = [each for each in model.graph.output if each.type.HasField("tensor_type")]
    if not (open_outputs := [each for each in outputs if not each.type.tensor_type.HasField("shape")]):
        return
    inferred = {each.name: each.type.tensor_type for each in shape_inference.infer_shapes(model).graph.output}
    for output in open_outputs:
        if inferred[output.name].HasField("shape"):
            rank = len(inferred[output.name].shape.dim)
        else:
            rank = _rank_in_a_run(model, network, output.name)
        output.type.CopyFrom(helper.make_tensor_type_proto(output.type.tensor_type.elem_type, [None] * rank))


def _rank_in_a_run(model: onnx.ModelProto, network: Network, output: str) -> int:
    feeds = {each.name: np.ones(each.shape or (), each.dtype) for each in network.inputs}
    try:
        return int(session_of_model(model).run([output], feeds)[0].ndim)
    except Exception as error:  # onnxruntime's errors have no base of their own
        raise MapperError(
            f"cannot export a QDQ model: ONNX cannot infer the rank of {output!r}, and the model does not run "
            f"on inputs of ones ({error}). Reshape that output to a fixed rank, or leave out --export-qdq."
        ) from error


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


def _unsigned(writer: OnnxWriter, codes: ArrayLike, dtype: str) -> str:
    return writer.constant(np.asarray(codes, np.int16) - np.iinfo(dtype).min, np.uint8)


def _scale_and_zero_point(writer: OnnxWriter, number: NumberType) -> tuple[str, str]:
    return writer.constant(number.scale), _unsigned(writer, number.zero_point, number.dtype)


def _host_codes(writer: OnnxWriter, op_type: str, value: str, number: NumberType) -> str:
    """Quantizes or dequantizes in the type that the model itself gives its codes."""
    return writer.node(op_type, value, writer.constant(number.scale), writer.constant(number.zero_point, number.dtype))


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
    codes = _unsigned(writer, constant_values(replace(tensor, type=BF16)), tensor.type.dtype)
    return writer.node("DequantizeLinear", codes, *_scale_and_zero_point(writer, tensor.type))


def _weights(writer: OnnxWriter, call: OnnxCall, weights: Weights, scale: float) -> list[str]:
    if isinstance(weights, BlockWeights):
        weights = weights.unpacked()
    if isinstance(weights, FloatWeights):
        return [writer.constant(call.onnx_weights(round_to(weights.values, BF16))), writer.constant(weights.bias)]

    def by_channel(codes: str, scales: NDArray[Any], zero_points: str) -> str:
        return writer.node("DequantizeLinear", codes, writer.constant(scales), zero_points, axis=0)

    bias_codes, zeros = (writer.constant(each, np.int32) for each in (weights.bias, np.zeros_like(weights.bias)))
    bias = by_channel(bias_codes, weights.scales * scale, zeros)
    values = call.onnx_weights(weights.values)
    codes, zero_points = (_unsigned(writer, each, "int8") for each in (values, weights.zero_points))
    if not np.ptp(weights.zero_points):
        return [by_channel(codes, weights.scales, zero_points), bias]
    # The Mul keeps onnxruntime from fusing these into a kernel that takes only one zero point.
    scales = writer.constant(weights.scales.reshape(-1, *[1] * (values.ndim - 1)))
    return [writer.node("Mul", by_channel(codes, np.ones(len(values)), zero_points), scales), bias]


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
        value = _host_codes(writer, "DequantizeLinear", value, tensor.type)
    elif port.value.dtype != "float32":
        value = writer.node("Cast", value, to=TensorProto.FLOAT)
    return _round(writer, value, tensor.type)


def _leave(writer: OnnxWriter, port: Port, tensor: Tensor, value: str) -> None:
    writer.scope = port.value.name
    if port.holds_codes:
        value = _host_codes(writer, "QuantizeLinear", value, tensor.type)
    elif port.value.dtype != "float32":
        value = writer.node("Cast", value, to=_element_type(port.value.dtype))
    if not _is_nchw(port, tensor):
        dims, order = port.layout.dims, port.layout.order
        value = writer.reshape(writer.transpose(value, TO_CHANNELS_LAST), [dims[axis] for axis in order])
        value = writer.transpose(value, np.argsort(order).tolist())
    writer.node("Reshape", value, writer.integers(port.value.shape or ()), output=port.value.name)


def _opset_of(model: onnx.ModelProto) -> int:
    return max((each.version for each in model.opset_import if each.domain in ("", "ai.onnx")), default=OPSET)


def _at_one_opset(steps: Sequence[CpuSubgraph]) -> tuple[int, dict[CpuSubgraph, onnx.ModelProto]]:
    needed = max([OPSET, *(_opset_of(step.model) for step in steps)])
    for opset in sorted({min(needed, NEWEST_QDQ_OPSET), needed}):
        try:
            return opset, {step: version_converter.convert_version(step.model, opset) for step in steps}
        except (RuntimeError, version_converter.ConvertError) as error:
            cause = error
    raise MapperError(
        f"cannot export a QDQ model: its CPU part does not convert to opset {needed} ({cause}). "
        f"Export the original model at opset {needed}."
    )


def _write_cpu(writer: OnnxWriter, subgraph: CpuSubgraph, model: onnx.ModelProto) -> None:
    kept = {each.name for each in (*subgraph.inputs, *subgraph.outputs)} | {""}
    renamed: dict[str, str] = {}
    if len(list(_graphs_within(model.graph))) > 1:
        # onnxruntime aborts where it moves a DequantizeLinear up to an If or a Loop, and a Sum of one stops it.
        renamed = {each.name: writer.node("Sum", each.name) for each in subgraph.inputs if each.dtype == "float32"}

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
