"""Brings the channels of an input to one range, where their units are too unlike for one scale."""

from dataclasses import replace

import numpy as np

from mapper.ir.graph import FloatWeights, Graph, Layer, Stage, Tensor
from mapper.quantize.calibration.statistics import GraphStatistics, Statistics
from mapper.quantize.equalization.factors import UNLIKE_RATIO, nearest_factors
from mapper.quantize.equalization.relevance import estimate_relevance
from mapper.quantize.equalization.rescaling import scaled_weights
from mapper.quantize.rounding import Reals
from mapper.quantize.structure import names_in
from snapshot_format import operators as ops

MOST_NOISE_SHARE = 1e-3
"""30 dB."""


def unlike_inputs(graph: Graph, statistics: GraphStatistics) -> frozenset[str]:
    """The inputs in which one 8-bit range would round away channels that matter. They enter in BF16."""
    free = (name for name in graph.inputs if graph.tensors[name].given_type is None and statistics[name].is_finite)
    unlike = [name for name in free if _has_unlike_channels(statistics[name])]
    shares = estimate_relevance(graph, statistics).shares if unlike else {}
    return frozenset(name for name in unlike if _noise_shares(statistics[name]) @ shares[name] > MOST_NOISE_SHARE)


def with_even_channels(graph: Graph, statistics: GraphStatistics, name: str) -> tuple[Graph, GraphStatistics]:
    """The Convs that read an input read a copy with even ranges instead, and their weights undo its factors."""
    convs = {
        layer.name: (layer, weights)
        for layer in graph.consumers[name]
        if isinstance(weights := layer.stages[0].weights, FloatWeights)
        and layer.inputs[layer.stages[0].operands[0]] == name
    }
    if not convs:
        return graph, statistics
    names, factors = names_in(graph), _factors(statistics[name])
    even, constant = names.fresh(f"{name}/even"), names.fresh(f"{name}/factors")
    tensors = {
        even: Tensor(even, graph.tensors[name].shape),
        constant: Tensor(constant, (1, 1, len(factors)), data=factors.astype(np.float32)[None, None]),
    }
    nodes = next(iter(convs.values()))[0].nodes
    scaling = Layer(even, (name, constant), (Stage(even, ops.Elementwise("mul"), (0, 1)),), nodes)
    consumers = {key: _reading(even, factors, *conv) for key, conv in convs.items()}
    layers = (scaling, *(consumers.get(layer.name, layer) for layer in graph.layers))
    graph = replace(graph, tensors={**graph.tensors, **tensors}, layers=layers)
    return graph, {**statistics, even: statistics[name].scaled(factors)}


def _reading(even: str, factors: Reals, layer: Layer, weights: FloatWeights) -> Layer:
    conv, *later = layer.stages
    inputs, (operand,) = list(layer.inputs), conv.operands
    if any(operand in stage.operands for stage in later):  # A residual sum still needs the input itself.
        operand = len(inputs)
    inputs[operand : operand + 1] = [even]
    conv = replace(conv, operands=(operand,), weights=scaled_weights(conv, weights, factors, np.ones(1)))
    return replace(layer, inputs=tuple(inputs), stages=(conv, *later))


def _has_unlike_channels(seen: Statistics) -> bool:
    return bool(((seen.powers > 0) & (seen.powers * UNLIKE_RATIO**2 < seen.powers.max())).any())


def _factors(seen: Statistics) -> Reals:
    reaches = np.maximum(seen.likely_highs, -seen.likely_lows).astype(np.float64)
    return nearest_factors(np.divide(reaches.max(), reaches, out=np.ones_like(reaches), where=reaches > 1e-30))


def _noise_shares(seen: Statistics) -> Reals:
    rounding = ((max(seen.high, 0) - min(seen.low, 0)) / 255) ** 2 / 12
    return np.divide(
        np.minimum(rounding, seen.powers), seen.powers, out=np.zeros_like(seen.powers), where=seen.powers > 0
    )
