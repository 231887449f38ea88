"""Runs a network, float or quantized, a stage at a time in onnxruntime.

Integer arithmetic is imitated in float32, by rounding every result to its type. Each session
has one thread, so results do not depend on the number of cores.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto, helper

from mapper.errors import MapperError
from mapper.io.onnx_sessions import session_of_model
from mapper.ir.graph import Graph, Layer, Stage, Tensor
from mapper.ir.network import CpuSubgraph, Network, NpuSubgraph, Port
from mapper.quantize.onnx_export.operators import OnnxCall, write_call
from mapper.quantize.onnx_export.writer import OnnxWriter
from mapper.quantize.rounding import Floats, from_data, round_to, to_data
from mapper.quantize.structure import multiplies, operand_tensor, stage_call
from mapper.quantize.weights.scales import real_weights
from snapshot_format.layer import PREVIOUS
from snapshot_format.numbers import BF16, NumberType

HOST = -1
Key = tuple[int, str]
"""A tensor or a stage's result: its step in the network and its name. The model's own values are on HOST."""
Values = dict[Key, NDArray[Any]]
Arrays = Sequence[NDArray[Any]]


class CpuStepError(MapperError):
    """onnxruntime could not run a CPU subgraph on the data."""


@dataclass(frozen=True, eq=False)
class Task:
    """A stage, a CPU subgraph or the crossing of a port. NPU tensors are (1, channels, rows, width)."""

    inputs: tuple[Key, ...]
    outputs: tuple[Key, ...]
    run: Callable[[Arrays], Arrays]


class Schedule:
    """Tasks in order, and the values that are dead after each."""

    def __init__(self, tasks: Sequence[Task], inputs: Sequence[Key], outputs: Sequence[Key]) -> None:
        self.tasks, self.inputs, self.outputs = tasks, inputs, outputs
        last_use = {key: index for index, task in enumerate(tasks) for key in (*task.inputs, *task.outputs)}
        self.dead_after: list[list[Key]] = [[] for _ in tasks]
        for key in last_use.keys() - set(self.outputs):
            self.dead_after[last_use[key]].append(key)

    def start(self, execution: Arrays) -> Values:
        return dict(zip(self.inputs, execution, strict=True))

    def advance(self, index: int, values: Values, stand_in: Task | None = None) -> Arrays:
        task = stand_in or self.tasks[index]
        results = task.run([values[key] for key in task.inputs])
        values.update(zip(task.outputs, results, strict=True))
        for key in self.dead_after[index]:
            del values[key]
        return results

    def results(self, execution: Arrays) -> Iterator[tuple[Key, NDArray[Any]]]:
        """Every value that the tasks make, as it is made."""
        values = self.start(execution)
        for index, task in enumerate(self.tasks):
            yield from zip(task.outputs, self.advance(index, values), strict=True)

    def run(self, execution: Arrays) -> Arrays:
        values = self.start(execution)
        for index in range(len(self.tasks)):
            self.advance(index, values)
        return [values[key] for key in self.outputs]


class Evaluator:
    """Makes tasks, and shares onnxruntime's sessions among those that are alike."""

    def __init__(self) -> None:
        self._kernel = functools.cache(_kernel)
        self._cpu_task = functools.cache(_cpu_task)

    def schedule(self, network: Network) -> Schedule:
        tasks = []
        for step, subgraph in enumerate(network.steps):
            if isinstance(subgraph, CpuSubgraph):
                tasks.append(self._cpu_task(subgraph))
            else:
                tasks.extend(self._npu_tasks(step, subgraph))
        inputs, outputs = ([(HOST, each.name) for each in values] for values in (network.inputs, network.outputs))
        return Schedule(tasks, inputs, outputs)

    def _npu_tasks(self, step: int, subgraph: NpuSubgraph) -> Iterator[Task]:
        graph = subgraph.graph
        for port in subgraph.inputs:
            yield _entering(step, port, graph.tensors[port.tensor])
        for layer in graph.layers:
            for index in range(len(layer.stages)):
                yield self.stage_task(step, graph, layer, index)
        for port in subgraph.outputs:
            yield _leaving(step, port, graph.tensors[port.tensor])

    def stage_task(self, step: int, graph: Graph, layer: Layer, index: int) -> Task:
        stage = layer.stages[index]
        call = stage_call(graph, layer, index)
        quantized = graph.tensors[layer.output].type.dtype != "float32"
        in_bf16 = quantized and multiplies(stage) and stage.arithmetic == "float"
        result = stage.result if quantized else rounding_given(stage, graph.tensors.get(stage.name))
        tensors = [operand_tensor(graph, layer, operand) for operand in stage.operands]
        inputs = [
            (step, layer.stages[index - 1].name if operand == PREVIOUS else layer.inputs[operand])
            for operand, tensor in zip(stage.operands, tensors, strict=True)
            if tensor is None or tensor.data is None
        ]

        @functools.cache
        def prepared() -> tuple[Callable[[Arrays], Floats], list[Floats | None]]:
            constants = [None if each is None or each.data is None else constant_values(each) for each in tensors]
            if stage.weights is not None:
                weights = real_weights(stage.weights, input_scale(graph, layer))
                values = round_to(weights.values, BF16) if in_bf16 else weights.values
                constants += [np.ascontiguousarray(call.onnx_weights(values)), weights.bias]
            return self._kernel(call), constants

        def run(arrays: Arrays) -> Arrays:
            kernel, constants = prepared()
            supplied = iter(arrays)
            operands = [next(supplied) if each is None else each for each in constants]
            if in_bf16:
                operands[: len(tensors)] = [round_to(each, BF16) for each in operands[: len(tensors)]]
            return [round_to(kernel(operands), result)]

        return Task(tuple(inputs), ((step, stage.name),), run)


def rounding_given(stage: Stage, tensor: Tensor | None) -> NumberType:
    """The rounding that the model itself applies to a stage's result."""
    return stage.given_type or (tensor and tensor.given_type) or stage.result


def input_scale(graph: Graph, layer: Layer) -> float:
    """The scale in which a Conv's integer bias is counted, beside its weights' own."""
    tensor = graph.tensors[layer.inputs[layer.stages[0].operands[0]]]
    return (tensor.given_type or tensor.type).scale


def constant_values(tensor: Tensor) -> Floats:
    assert tensor.data is not None
    return np.ascontiguousarray(from_data(tensor.data, tensor.type).transpose(2, 0, 1)[None])


def _entering(step: int, port: Port, tensor: Tensor) -> Task:
    number = tensor.given_type or tensor.type

    def run(arrays: Arrays) -> Arrays:
        values = arrays[0].reshape(port.layout.dims).transpose(port.layout.order).reshape(tensor.shape)
        values = np.ascontiguousarray(values.transpose(2, 0, 1)[None], dtype=np.float32)
        return [from_data(values, number) if port.holds_codes else round_to(values, number)]

    return Task(((HOST, port.value.name),), ((step, tensor.name),), run)


def _leaving(step: int, port: Port, tensor: Tensor) -> Task:
    dims, order = port.layout.dims, port.layout.order

    def run(arrays: Arrays) -> Arrays:
        values = arrays[0][0].transpose(1, 2, 0).reshape([dims[axis] for axis in order]).transpose(np.argsort(order))
        if port.holds_codes:
            values = to_data(values, tensor.given_type or tensor.type)
        return [values.astype(port.value.dtype, order="C").reshape(port.value.shape or ())]

    return Task(((step, tensor.name),), ((HOST, port.value.name),), run)


def _kernel(call: OnnxCall) -> Callable[[Arrays], Floats]:
    names = [f"operand_{position}" for position in range(len(call.operand_shapes) + 2 * call.has_weights)]
    writer = OnnxWriter(names)
    result = write_call(writer, call, names)
    if result in names:
        return lambda operands: operands[0]
    writer.graph.input.extend(helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in names)
    writer.graph.output.append(helper.make_tensor_value_info(result, TensorProto.FLOAT, None))
    session = session_of_model(writer.model())

    def run(operands: Arrays) -> Floats:
        try:
            values: Floats = session.run(None, dict(zip(names, operands, strict=True)))[0]
        except Exception as error:  # onnxruntime's errors have no base of their own.
            if "bad_alloc" in str(error) or "Failed to allocate" in str(error):
                raise MemoryError from error
            raise
        return values

    return run


def _cpu_task(subgraph: CpuSubgraph) -> Task:
    session = functools.cache(lambda: session_of_model(subgraph.model))
    inputs, outputs = [each.name for each in subgraph.inputs], [each.name for each in subgraph.outputs]

    def run(arrays: Arrays) -> Arrays:
        try:
            return list(session().run(outputs, dict(zip(inputs, arrays, strict=True))))
        except Exception as error:  # onnxruntime's errors have no base of their own.
            raise CpuStepError(
                f"onnxruntime cannot run the model on the calibration data: {error}. "
                "Give --calibration data that the model accepts."
            ) from error

    return Task(tuple((HOST, name) for name in inputs), tuple((HOST, name) for name in outputs), run)
