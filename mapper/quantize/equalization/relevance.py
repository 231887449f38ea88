"""Estimates how much each channel matters, from the weights that read it."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from mapper.ir.graph import FloatWeights, Graph, Layer
from mapper.quantize.calibration.statistics import GraphStatistics
from mapper.quantize.equalization.channel_links import source_channels, works_by_channel
from mapper.quantize.rounding import Reals
from mapper.quantize.structure import stage_inputs
from snapshot_format import operators as ops
from snapshot_format.numbers import CHANNELS

ROWS_SAMPLED = 64
"""Output channels of a group of a Conv that stand for the rest."""
TINY = 1e-60
SUMS = (ops.Elementwise("add"), ops.Elementwise("sub"))


@dataclass(frozen=True, eq=False)
class Reading:
    """How a Conv mixes its input's channels. Arrays are (groups, sampled outputs, inputs of a group)."""

    peaks: Reals
    """The largest weight over the window."""
    exposure: Reals
    """For each sampled output: the noise that a unit of variance in all its weights causes, for unit input power."""

    def weight_noise(self, factors: Reals, powers: Reals) -> float:
        """From rounding the weights, once the input's channels are multiplied by `factors`."""
        by_group = (len(self.peaks), 1, -1)
        steps = (self.peaks / factors.reshape(by_group)).max(axis=2) / 127
        return float((steps**2 / 12 * self.exposure * (powers * factors**2).reshape(by_group).sum(axis=2)).sum())


@dataclass(frozen=True)
class Relevance:
    shares: Mapping[str, Reals]
    """Each channel's share of the signal that its tensor hands on. A tensor's shares sum to 1."""
    readings: Mapping[str, list[Reading]]


def estimate_relevance(graph: Graph, statistics: GraphStatistics) -> Relevance:
    """Hands shares back from the outputs, as if all channels were uncorrelated."""
    shares = {name: np.zeros(each.shape[CHANNELS]) for name, each in graph.tensors.items() if each.data is None}
    readings: dict[str, list[Reading]] = {name: [] for name in shares}

    def by_power(name: str) -> Reals:
        return _normalised(np.nan_to_num(statistics[name].powers, posinf=0))

    for name in graph.outputs:
        shares[name] += by_power(name)
    for layer in reversed(graph.layers):
        after = shares[layer.output] = _normalised(shares[layer.output])
        for stage in layer.stages:
            offset = 0
            for name in stage_inputs(layer, stage):
                count = graph.tensors[name].shape[CHANNELS]
                offset += count
                if name not in shares:
                    continue
                if isinstance(stage.weights, FloatWeights) and statistics[name].is_finite:
                    before, reading = _through_conv(layer, stage.weights, after, statistics[name].powers)
                    shares[name] += before
                    readings[name].append(reading)
                elif stage.operator in SUMS and count == len(after):
                    with np.errstate(all="ignore"):
                        shares[name] += after * np.fmin(statistics[name].powers / statistics[layer.output].powers, 1)
                elif works_by_channel(stage.operator) and count == len(after):
                    shares[name] += after
                elif stage.operator == ops.Concat(CHANNELS):
                    shares[name] += after[offset - count : offset]
                elif (
                    isinstance(stage.operator, ops.Move) and (at := source_channels(stage.operator, count)) is not None
                ):
                    shares[name] += np.bincount(at, after, count)
                else:
                    shares[name] += by_power(name)
    return Relevance({name: _normalised(each) for name, each in shares.items()}, readings)


def _through_conv(layer: Layer, weights: FloatWeights, after: Reals, powers: Reals) -> tuple[Reals, Reading]:
    conv = layer.stages[0].operator
    assert isinstance(conv, ops.Conv)
    outputs, rows, width, inputs = weights.values.shape
    stride = -(-outputs // conv.groups // ROWS_SAMPLED)
    sampled = np.arange(outputs).reshape(conv.groups, -1)[:, ::stride]
    values = weights.values[sampled].astype(np.float64).reshape(*sampled.shape, rows * width, inputs)
    contributions = np.square(values).sum(axis=2) * powers.reshape(conv.groups, 1, inputs)
    gains = _normalised(after[sampled]) / (contributions.sum(axis=2) + TINY)
    before = (contributions * gains[..., None]).sum(axis=1).reshape(-1)
    return before, Reading(np.abs(values).max(axis=2), gains * rows * width)


def _normalised(values: Reals) -> Reals:
    return np.asarray((values + TINY) / (values + TINY).sum())
