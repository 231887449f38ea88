"""Corrects each integer Conv's bias for the shift that rounding causes in its mean output."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from mapper.data import Executions
from mapper.ir.graph import FloatWeights, Graph, IntegerWeights, Layer
from mapper.ir.network import Network
from mapper.progress import Progress
from mapper.quantize.evaluation import Evaluator, Key, input_scale
from mapper.quantize.parallel import in_order
from mapper.quantize.rounding import Reals
from mapper.quantize.statistics import GraphStatistics, channel_means
from mapper.quantize.structure import graphs_of, map_graphs
from mapper.quantize.weights import bias_room
from snapshot_format import operators as ops


def correct_biases(
    original: Network,
    quantized: Network,
    statistics: Mapping[int, GraphStatistics],
    data: Executions,
    evaluator: Evaluator,
    progress: Progress,
) -> Network:
    """All of `data` goes through the quantized network together, so each layer sees those before it corrected.

    `statistics` are the original's, on the same data.
    """
    convolutions = {
        (step, layer.stages[0].name): (graph, layer)
        for step, graph in graphs_of(quantized)
        for layer in graph.layers
        if isinstance(layer.stages[0].weights, IntegerWeights)
    }
    wanted = _float_means(original, statistics)
    schedule = evaluator.schedule(quantized)
    executions = [schedule.start(each) for each in data]
    corrected: dict[Key, Layer] = {}
    for index, task in enumerate(schedule.tasks):
        progress.step("Correcting biases", index, len(schedule.tasks))
        key = task.outputs[0]
        if key in convolutions and key in wanted:
            graph, layer = convolutions[key]
            means = np.mean([channel_means(values[task.inputs[0]]) for values in executions], axis=0)
            corrected[key] = _with_mean(graph, layer, means, wanted[key])
            task = evaluator.stage_task(key[0], graph, corrected[key], 0)
        for _ in in_order(partial(schedule.advance, index, stand_in=task), executions):
            pass

    def apply(step: int, graph: Graph) -> Graph:
        return replace(graph, layers=tuple(corrected.get((step, each.stages[0].name), each) for each in graph.layers))

    return map_graphs(quantized, apply)


def _float_means(network: Network, statistics: Mapping[int, GraphStatistics]) -> dict[Key, Reals]:
    means = {}
    for step, graph in graphs_of(network):
        for layer in graph.layers:
            stage = layer.stages[0]
            seen = statistics[step].get(layer.inputs[stage.operands[0]])
            if isinstance(stage.weights, FloatWeights) and seen is not None:
                means[step, stage.name] = _response(graph, layer, stage.weights, seen.means) + stage.weights.bias
    return means


def _response(graph: Graph, layer: Layer, weights: FloatWeights | IntegerWeights, means: Reals) -> Reals:
    """Each output channel's mean sum of products, for an input with these channel means."""
    stage = layer.stages[0]
    assert isinstance(stage.operator, ops.Conv)
    window, groups = stage.operator.window, stage.operator.groups
    source, result = graph.tensors[layer.inputs[stage.operands[0]]].shape, graph.tensors[layer.output].shape
    inside = []
    for axis in range(2):
        starts = np.arange(result[axis]) * window.stride[axis] - window.pad_before[axis]
        taps = starts[:, None] + np.arange(window.size[axis]) * window.dilation[axis]
        inside.append(((taps >= 0) & (taps < source[axis])).mean(axis=0))
    patches = (np.outer(*inside)[None, :, :, None] * means.reshape(groups, 1, 1, -1)).astype(np.float32)
    values = weights.values.reshape(groups, -1, *weights.values.shape[1:])
    return np.asarray(np.einsum("goijc,gijc->go", values, patches), dtype=np.float64).reshape(-1)


def _with_mean(graph: Graph, layer: Layer, input_means: Reals, wanted: Reals) -> Layer:
    stage = layer.stages[0]
    weights = stage.weights
    assert isinstance(weights, IntegerWeights)
    bias = (wanted / weights.scales - _response(graph, layer, weights, input_means)) / input_scale(graph, layer)
    room = bias_room(weights)
    bias = np.rint(np.clip(np.where(np.isfinite(bias), bias, weights.bias), -room, room)).astype(np.int32)
    return replace(layer, stages=(replace(stage, weights=replace(weights, bias=bias)), *layer.stages[1:]))
