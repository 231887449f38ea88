"""Finds the channels that can be rescaled without changing what the graph computes.

Every channel of every result gets a variable, and channels that must be scaled alike get the
same one. Convolutions and constant factors absorb any scale; most other stages pass one on.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from mapper.ir.formula import is_homogeneous
from mapper.ir.graph import FloatWeights, Graph, Layer, Stage, Tensor
from mapper.ir.passes.share_weights import repeated_layers
from mapper.quantize.fragile import fragile_tensors
from mapper.quantize.structure import Groups, only_selects, operand_tensor, stage_inputs
from snapshot_format import operators as ops
from snapshot_format.layer import PREVIOUS
from snapshot_format.numbers import CHANNELS

Variables = NDArray[np.intp]
PINNED = 0
"""The variable of the channels that keep their scale."""


@dataclass(frozen=True)
class ChannelLinks:
    count: int
    stored: Mapping[str, Variables]
    computed: Mapping[str, Variables]
    """By stage. Where a layer's last stage differs from what is stored, one more stage must scale it."""


def link_channels(graph: Graph) -> ChannelLinks:
    tracer = _Tracer(graph)
    for layer in graph.layers:
        tracer.trace(layer)
    return tracer.links()


def source_channels(move: ops.Move, source_count: int) -> Variables | None:
    """The input channel from which each output channel comes, if there is only one."""
    rows, width, channels = move.digits
    if any(extent > 1 and step % source_count for extent, step in (*rows, *width)):
        return None
    positions = np.array(move.first)
    for extent, step in channels:
        positions = positions[..., None] + np.arange(extent) * step
    return np.asarray(positions.reshape(-1) % source_count)


def works_by_channel(operator: ops.Operator) -> bool:
    """Each output channel is made from the same channel of the operands."""
    if isinstance(operator, ops.Reduce):
        return CHANNELS not in operator.axes
    if isinstance(operator, ops.Concat):
        return operator.axis != CHANNELS
    return isinstance(operator, ops.Pool | ops.Resize | ops.Elementwise | ops.Lookup)


class _Tracer:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._count = PINNED + 1
        self._ties: list[tuple[Variables, Variables]] = []
        self._repeated = {layer.name for layers in repeated_layers(graph) for layer in layers}
        self._kept = {*graph.outputs, *fragile_tensors(graph)}
        for layer in reversed(graph.layers):
            if layer.output in self._kept and only_selects(layer):
                self._kept.update(layer.inputs)
        self._stored = {name: _pinned(graph.tensors[name].shape[CHANNELS]) for name in graph.inputs}
        self._computed: dict[str, Variables] = {}

    def trace(self, layer: Layer) -> None:
        output = self._graph.tensors[layer.output]
        channels = output.shape[CHANNELS]
        result = _pinned(channels)
        for stage in layer.stages:
            operands = [result if each == PREVIOUS else self._stored.get(layer.inputs[each]) for each in stage.operands]
            result = self._result(layer, stage, operands)
            if {stage.minimum, stage.maximum} - {None, 0} or stage.given_type:
                result = self._pin([result], channels)
            self._computed[stage.name] = result
        if output.given_type:
            result = self._pin([result], channels)
        elif layer.output in self._kept:
            result = _pinned(channels)
        elif not result.any() or self._ends_in_gate(layer):
            result = self._fresh(channels)
        self._stored[layer.output] = result

    def links(self) -> ChannelLinks:
        groups = Groups(range(self._count))
        for first, second in self._ties:
            for pair in zip(first.tolist(), second.tolist(), strict=True):
                groups.join(*pair)
        leaders = np.zeros(self._count, np.intp)
        for group in groups:
            leaders[list(group)] = min(group)
        stored = {name: leaders[variables] for name, variables in self._stored.items()}
        return ChannelLinks(self._count, stored, {name: leaders[each] for name, each in self._computed.items()})

    def _ends_in_gate(self, layer: Layer) -> bool:
        """A product of two activations has other ranges than either, so it is worth factors of its own."""
        stage = layer.stages[-1]
        variable = all(self._graph.tensors[name].data is None for name in stage_inputs(layer, stage))
        return stage.operator == ops.Elementwise("mul") and variable

    def _result(self, layer: Layer, stage: Stage, operands: list[Variables | None]) -> Variables:
        """An operand of None is a constant."""
        channels = self._graph.tensors[layer.output].shape[CHANNELS]
        tensors = [operand_tensor(self._graph, layer, each) for each in stage.operands]
        variables = [each for each in operands if each is not None]
        first = operands[0]
        match stage.operator:
            case ops.Conv() if isinstance(stage.weights, FloatWeights) and layer.name not in self._repeated:
                return self._fresh(channels)
            case ops.Elementwise(function) if variables and all(_can_scale(each, channels) for each in tensors):
                return self._elementwise(function, operands, channels)
            case ops.Concat(axis) if len(variables) == len(operands):
                return np.concatenate(variables) if axis == CHANNELS else self._tie(variables)
            case ops.Move() as move if first is not None and (sources := source_channels(move, len(first))) is not None:
                return first[sources]
            case ops.Lookup() as lookup if (
                first is not None and len(first) == channels and is_homogeneous(lookup.steps)
            ):
                return first
            case ops.Pool() | ops.Resize() | ops.Reduce() if first is not None and works_by_channel(stage.operator):
                return first
        return self._pin(variables, channels)

    def _elementwise(self, function: str, operands: list[Variables | None], channels: int) -> Variables:
        first, second = operands
        variables = [each for each in operands if each is not None]
        whole = [each for each in variables if len(each) == channels]
        if function in ("add", "sub", "max", "min") and len(whole) == len(variables):
            return self._tie(variables)
        if function == "mul" and len(whole) == len(variables) == 1:
            return self._fresh(channels)
        if function == "mul" and first is not None and second is not None and whole:
            carrier = _carrier_position(first, second)
            self._pin([variables[1 - carrier]], channels)
            return variables[carrier]
        if function == "prelu" and second is None and whole:
            return whole[0]
        return self._pin(variables, channels)

    def _fresh(self, channels: int) -> Variables:
        self._count += channels
        return np.arange(self._count - channels, self._count)

    def _tie(self, operands: list[Variables]) -> Variables:
        self._ties.extend((operands[0], other) for other in operands[1:])
        return operands[0] if all(each.any() for each in operands) else _pinned(len(operands[0]))

    def _pin(self, operands: list[Variables], channels: int) -> Variables:
        self._ties.extend((each, _pinned(len(each))) for each in operands if each.any())
        return _pinned(channels)


def _carrier_position(first: Variables, second: Variables) -> int:
    """The factor of a product that passes its scale on: the wider, else the older, as gates come late."""
    return int((-len(second), not second.any(), second.min()) < (-len(first), not first.any(), first.min()))


def _pinned(channels: int) -> Variables:
    return np.full(channels, PINNED, np.intp)


def _can_scale(tensor: Tensor | None, channels: int) -> bool:
    """A constant can be scaled by channel if it is float and does not grow much by it."""
    if tensor is None or tensor.data is None:
        return True
    is_float = tensor.given_type is None and not tensor.type.is_integer
    return is_float and (tensor.shape[CHANNELS] == channels or tensor.data.size == 1)
