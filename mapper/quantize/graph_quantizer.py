"""Turns a float graph into a quantized one."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace

import numpy as np

from mapper.ir.graph import BlockWeights, FloatWeights, Graph, IntegerWeights, Layer, Stage, Tensor, Weights
from mapper.ir.names import UniqueNames
from mapper.quantize.arithmetic import ArithmeticPlanner, StagePlan
from mapper.quantize.calibration.statistics import GraphStatistics, patch_grid
from mapper.quantize.evaluation import input_scale
from mapper.quantize.rounding import Floats, byte_type, from_data, int16_type, round_to, to_data
from mapper.quantize.storage import Storage, StoragePlanner
from mapper.quantize.structure import multiplies, names_in, selects
from mapper.quantize.weights.error_feedback import fit_weights
from mapper.quantize.weights.scales import quantize_weights, real_weights, within_accumulator
from snapshot_format import operators as ops
from snapshot_format.layer import PREVIOUS
from snapshot_format.numbers import BF16, FLOAT32, NumberType

LARGEST_FLOAT32_CONSTANT = 1 << 15
"""In elements. A larger constant of a float stage is held in BF16."""


@dataclass
class _Draft:
    """The quantized graph so far."""

    storage: Storage
    names: UniqueNames
    tensors: dict[str, Tensor]
    layers: list[Layer] = field(default_factory=list)
    copies: dict[tuple[str, NumberType], str] = field(default_factory=dict)
    """The name of a tensor's copy in another type."""


class GraphQuantizer:
    """Quantizes one graph, for any choice of BF16 layers. With no statistics only given types are integers."""

    def __init__(
        self,
        graph: Graph,
        statistics: GraphStatistics | None,
        power_of_two: bool,
        bf16_inputs: Collection[str],
        symmetric: Collection[str],
    ) -> None:
        self.graph = graph
        self._power_of_two = power_of_two
        self._storage = StoragePlanner(graph, statistics, power_of_two, bf16_inputs, symmetric)
        self._statistics = statistics or {}
        self._arithmetic = ArithmeticPlanner(graph, self._statistics, power_of_two)
        self._integer_weights: dict[tuple[Weights, float, NumberType], IntegerWeights] = {}

    def quantize(self, float_layers: Collection[str]) -> Graph:
        graph = self.graph
        packed = (layer.name for layer in graph.layers if isinstance(layer.stages[0].weights, BlockWeights))
        float_layers = {*float_layers, *packed}
        storage = self._storage.storage(float_layers)
        tensors = {name: replace(graph.tensors[name], type=number) for name, number in storage.stored.items()}
        draft = _Draft(storage, names_in(graph), tensors)
        for layer in graph.layers:
            draft.layers.append(self._layer(draft, layer, layer.name in float_layers))
        return Graph(draft.tensors, tuple(draft.layers), graph.inputs, graph.outputs)

    def _layer(self, draft: _Draft, layer: Layer, in_float: bool) -> Layer:
        inputs = list(layer.inputs)
        first = layer.stages[0]
        if multiplies(first) and not in_float:
            in_float = not self._can_multiply_in_integers(draft, layer)
            for operand in () if in_float else first.operands:
                inputs[operand] = self._as_bytes(draft, inputs[operand], layer)

        types = [draft.tensors[name].type if name in draft.tensors else None for name in inputs]
        types = [None if self._is_constant(name) else each for name, each in zip(layer.inputs, types, strict=True)]
        plans = self._arithmetic.plan(layer, types, draft.tensors[layer.output].type, in_float)
        stages = []
        for stage, plan in zip(layer.stages, plans, strict=True):
            for operand in stage.operands:
                if operand != PREVIOUS and types[operand] is None:
                    inputs[operand] = self._constant(draft, self.graph.tensors[inputs[operand]], stage, plan)
            weights = self._weights(layer, draft.tensors[inputs[stage.operands[0]]], plan) if stage.weights else None
            stages.append(
                replace(stage, result=plan.result, arithmetic="integer" if plan.integer else "float", weights=weights)
            )
        return replace(layer, inputs=tuple(inputs), stages=tuple(stages))

    def _is_constant(self, name: str) -> bool:
        return self.graph.tensors[name].data is not None

    def _can_multiply_in_integers(self, draft: _Draft, layer: Layer) -> bool:
        operands = (layer.inputs[operand] for operand in layer.stages[0].operands)
        return self._arithmetic.can_multiply_in_integers(layer) and all(
            self._is_constant(name) or draft.tensors[name].type.is_integer or name in draft.storage.as_bytes
            for name in operands
        )

    def _as_bytes(self, draft: _Draft, name: str, consumer: Layer) -> str:
        """The tensor in 8 bits, through a layer that converts it if it is stored in BF16."""
        if self._is_constant(name) or draft.tensors[name].type.is_integer:
            return name
        number = draft.storage.as_bytes[name]
        if (name, number) not in draft.copies:
            copy = draft.copies[name, number] = draft.names.fresh(f"{name}/to_{number.dtype}")
            draft.tensors[copy] = Tensor(copy, draft.tensors[name].shape, number)
            draft.layers.append(Layer(copy, (name,), (Stage(copy, ops.Lookup(), (0,), number),), consumer.nodes))
        return draft.copies[name, number]

    def _constant(self, draft: _Draft, tensor: Tensor, stage: Stage, plan: StagePlan) -> str:
        assert tensor.data is not None
        values = from_data(tensor.data, tensor.type)
        number = tensor.given_type or (tensor.type if tensor.type.is_integer else None)
        number = number or self._constant_type(values, stage, plan)
        if (tensor.name, number) not in draft.copies:
            name = draft.names.fresh(f"{tensor.name}/{number.dtype}") if tensor.name in draft.tensors else tensor.name
            draft.copies[tensor.name, number] = name
            draft.tensors[name] = replace(tensor, name=name, type=number, data=to_data(values, number))
        return draft.copies[tensor.name, number]

    def _constant_type(self, values: Floats, stage: Stage, plan: StagePlan) -> NumberType:
        pointwise = isinstance(stage.operator, ops.Elementwise)
        if selects(stage) and plan.result.element_bytes == (1 if plan.integer else 2):
            return plan.result if plan.result.is_integer == plan.integer else BF16
        if not plan.integer:
            small = values.size <= LARGEST_FLOAT32_CONSTANT
            return FLOAT32 if pointwise and small and (round_to(values, BF16) != values).any() else BF16
        if pointwise:
            return int16_type(float(np.abs(values).max()), self._power_of_two)
        return byte_type(float(values.min()), float(values.max()), self._power_of_two)

    def _weights(self, layer: Layer, operand: Tensor, plan: StagePlan) -> Weights:
        weights = layer.stages[0].weights
        assert weights is not None
        if isinstance(weights, BlockWeights):
            return replace(
                weights, scales=round_to(weights.scales, BF16), zero_points=round_to(weights.zero_points, BF16)
            )
        given_scale = input_scale(self.graph, layer)
        if not plan.integer:
            return real_weights(weights, given_scale)
        if isinstance(weights, IntegerWeights) and given_scale == operand.type.scale:
            return within_accumulator(weights)
        key = (weights, given_scale, operand.type)
        if key not in self._integer_weights:
            self._integer_weights[key] = self._rounded_weights(layer, real_weights(weights, given_scale), operand.type)
        return self._integer_weights[key]

    def _rounded_weights(self, layer: Layer, real: FloatWeights, operand: NumberType) -> IntegerWeights:
        nearest = quantize_weights(real, operand.scale, self._power_of_two)
        seen, grid = self._statistics.get(layer.inputs[layer.stages[0].operands[0]]), patch_grid(self.graph, layer)
        if seen is None or grid is None or grid not in seen.patches:
            return nearest
        return fit_weights(real, nearest, seen.patches[grid], operand)
