"""Rewrites a float graph so that its channels are multiplied by chosen factors."""

from dataclasses import replace

import numpy as np

from mapper.ir.graph import FloatWeights, Graph, Layer, Stage, Tensor
from mapper.quantize.calibration.statistics import GraphStatistics
from mapper.quantize.equalization.channel_links import ChannelLinks
from mapper.quantize.rounding import Reals
from mapper.quantize.structure import names_in
from snapshot_format import operators as ops
from snapshot_format.layer import PREVIOUS


def rescale_channels(
    graph: Graph, statistics: GraphStatistics, links: ChannelLinks, factors: Reals
) -> tuple[Graph, GraphStatistics]:
    """`factors` holds one for each of the variables in `links`."""
    rewriter = _Rewriter(graph, statistics, links, factors)
    layers = tuple(rewriter.layer(each) for each in graph.layers)
    used = {*graph.inputs, *(name for layer in layers for name in (*layer.inputs, layer.output))}
    tensors = {name: tensor for name, tensor in rewriter.tensors.items() if name in used}
    return replace(graph, tensors=tensors, layers=layers), rewriter.statistics


class _Rewriter:
    def __init__(self, graph: Graph, statistics: GraphStatistics, links: ChannelLinks, factors: Reals) -> None:
        self.tensors = dict(graph.tensors)
        self.statistics = dict(statistics)
        self._names = names_in(graph)
        self._links = links
        self._factors = factors

    def layer(self, layer: Layer) -> Layer:
        inputs, stages = list(layer.inputs), []
        result = np.ones(1)
        for stage in layer.stages:
            operands = [result if each == PREVIOUS else self._stored(layer.inputs[each]) for each in stage.operands]
            result = self._factors[self._links.computed[stage.name]]
            self._scale_constant(inputs, stage, operands, result)
            if isinstance(stage.weights, FloatWeights):
                stages.append(replace(stage, weights=scaled_weights(stage, stage.weights, operands[0], result)))
            else:
                stages.append(stage)
            if stage.name != layer.output:
                self.statistics[stage.name] = self.statistics[stage.name].scaled(result)

        seen, stored = self.statistics[layer.output], self._stored(layer.output)
        self.statistics[layer.output] = seen.scaled(stored)
        if (stored != result).any():
            stages[-1] = replace(stages[-1], name=self._names.fresh(f"{layer.output}/unequalized"))
            self.statistics[stages[-1].name] = seen.scaled(result)
            inputs.append(self._constant(f"{layer.output}/factors", (stored / result)[None, None]))
            stages.append(Stage(layer.output, ops.Elementwise("mul"), (PREVIOUS, len(inputs) - 1)))
        return replace(layer, inputs=tuple(inputs), stages=tuple(stages))

    def _stored(self, name: str) -> Reals:
        return self._factors[self._links.stored[name]] if name in self._links.stored else np.ones(1)

    def _scale_constant(self, inputs: list[str], stage: Stage, operands: list[Reals], result: Reals) -> None:
        if not isinstance(stage.operator, ops.Elementwise) or stage.operator.function == "prelu":
            return
        for position, operand in enumerate(stage.operands):
            values = None if operand == PREVIOUS else self.tensors[inputs[operand]].data
            factors = result / operands[1 - position] if stage.operator.function == "mul" else result
            if values is not None and (factors != 1).any():
                inputs[operand] = self._constant(f"{inputs[operand]}/equalized", values * factors)

    def _constant(self, wanted: str, values: Reals) -> str:
        name = self._names.fresh(wanted)
        rows, width, channels = values.shape
        with np.errstate(over="ignore"):
            self.tensors[name] = Tensor(name, (rows, width, channels), data=values.astype(np.float32))
        return name


def scaled_weights(stage: Stage, weights: FloatWeights, operand: Reals, result: Reals) -> FloatWeights:
    assert isinstance(stage.operator, ops.Conv)
    if (operand == 1).all() and (result == 1).all():
        return weights
    values = np.multiply(weights.values, result.astype(np.float32)[:, None, None, None], order="C")
    if (operand != 1).any():
        groups = stage.operator.groups
        by_group = values.reshape(groups, -1, values.shape[-1])
        by_group /= operand.astype(np.float32).reshape(groups, 1, -1)
    return FloatWeights(values, (weights.bias * result).astype(np.float32))
