"""Rescales channels so that one 8-bit range suits them all, and the weights that read them too."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from mapper.ir.graph import Graph
from mapper.quantize.calibration.statistics import GraphStatistics
from mapper.quantize.equalization.channel_links import PINNED, ChannelLinks, Variables, link_channels
from mapper.quantize.equalization.relevance import TINY, Reading, estimate_relevance
from mapper.quantize.equalization.rescaling import rescale_channels
from mapper.quantize.rounding import Reals
from mapper.quantize.structure import Groups, only_selects, stage_inputs
from snapshot_format import operators as ops
from snapshot_format.numbers import CHANNELS

EXPONENTS = ((0.5, 0.5), (0.7, 0.3), (0.85, 0.15), (0.5, 0.0), (0.7, 0.0), (0.9, 0.0))
"""A channel's factor is range**-first * importance**second. Short of 1, small channels keep some headroom."""
QUIET_CHANNEL = 1 / 4
"""No channel's range counts as less than this share of its tensor's median: it may only have slept."""
FACTORS_PER_OCTAVE = 4
LARGEST_FACTOR = 2.0**20
UNLIKE_RATIO = 16.0
FREE_GAIN = 1.1
PAID_GAIN = 1.25
PAID_NOISE = 1e-5
"""One more stage costs time, so it must cut the noise by PAID_GAIN, and by this share of the signal."""


@dataclass(frozen=True, eq=False)
class _Channels:
    """A stored tensor's channels."""

    variables: Variables
    lows: Reals
    highs: Reals
    powers: Reals
    importance: Reals
    """The noise handed on for a unit of noise in each, as a share of the signal."""
    readings: Sequence[Reading]

    def noise(self, factors: Reals) -> float:
        step = ((self.highs * factors).max() - (self.lows * factors).min()) / 255
        rounding = np.minimum(step**2 / 12 / factors**2, self.powers) @ self.importance
        return float(rounding) + sum(each.weight_noise(factors, self.powers) for each in self.readings)


def equalize(graph: Graph, statistics: GraphStatistics) -> tuple[Graph, GraphStatistics]:
    """A float graph with the same outputs, and its statistics."""
    links = link_channels(graph)
    tensors = _describe(graph, statistics, links)
    factors = np.ones(links.count)
    families, stages = _families(links)
    for family in families:
        if all(name in tensors for name in family):
            extra_stages = sum(stages[name] for name in family)
            selections = {name for name in family if only_selects(graph.producers[name])}
            _choose_factors(factors, {name: tensors[name] for name in family}, selections, extra_stages)
    return rescale_channels(graph, statistics, links, factors)


def joins_unlike_parts(graph: Graph, statistics: GraphStatistics) -> bool:
    """Some Concat of channels would round one of its operands away."""
    return any(
        0 < statistics[name].magnitude * UNLIKE_RATIO < statistics[layer.stages[0].name].magnitude
        for layer in graph.layers
        if layer.stages[0].operator == ops.Concat(CHANNELS)
        for name in stage_inputs(layer, layer.stages[0])
        if name in statistics
    )


def nearest_factors(ratios: Reals) -> Reals:
    """Factors come from a coarse grid, so that a comparison with the model can tell them from noise."""
    return np.asarray(np.exp2(np.rint(np.log2(ratios) * FACTORS_PER_OCTAVE) / FACTORS_PER_OCTAVE))


def _describe(graph: Graph, statistics: GraphStatistics, links: ChannelLinks) -> dict[str, _Channels]:
    relevance = estimate_relevance(graph, statistics)
    return {
        name: _Channels(
            variables,
            np.minimum(seen.likely_lows, 0).astype(np.float64),
            np.maximum(seen.likely_highs, 0).astype(np.float64),
            seen.powers,
            np.where(seen.powers > 0, relevance.shares[name] / (seen.powers + TINY), 0),
            relevance.readings[name],
        )
        for name, variables in links.stored.items()
        if (seen := statistics[name]).is_finite and seen.magnitude > 0
    }


def _families(links: ChannelLinks) -> tuple[Groups[str], Counter[str]]:
    """Sets of tensors that share variables and so are chosen together, and the stages that scaling each would add."""
    families = Groups(name for name, variables in links.stored.items() if variables.any())
    holders: dict[int, str] = {}
    for name, variables in links.stored.items():
        for holder in dict.fromkeys(holders.setdefault(each, name) for each in variables.tolist() if each != PINNED):
            families.join(holder, name)
    stages: Counter[str] = Counter()
    for name, stored in links.stored.items():
        if name in links.computed and not np.array_equal(stored, links.computed[name]):
            both_sides = (int(stored.max()), int(links.computed[name].max()))
            stages.update(holders[each] for each in both_sides if each in holders)
    return families, stages


def _choose_factors(factors: Reals, family: Mapping[str, _Channels], selections: set[str], extra_stages: int) -> None:
    """Sets the family's variables in `factors`, if any candidate is worth it."""
    variables = np.unique(np.concatenate([each.variables for each in family.values()]))
    places = {name: np.searchsorted(variables, each.variables) for name, each in family.items()}
    ranges, importance = np.zeros(len(variables)), np.zeros(len(variables))
    for name, each in family.items():
        spans = each.highs - each.lows
        floor = 0 if name in selections else np.median(spans[spans > 0]) * QUIET_CHANNEL
        np.maximum.at(ranges, places[name], np.maximum(spans, floor))
        np.add.at(importance, places[name], each.importance)
    ranges = np.where(ranges > 0, ranges, np.median(ranges[ranges > 0]))
    importance = np.sqrt(importance)
    importance = np.maximum(importance, np.median(importance) * QUIET_CHANNEL + TINY)

    def noise(candidate: Reals) -> float:
        return sum(each.noise(candidate[places[name]]) for name, each in family.items())

    anchor = 0 if variables[0] == PINNED else int(ranges.argmax())
    candidates = []
    for range_exponent, importance_exponent in EXPONENTS:
        candidate = ranges**-range_exponent * importance**importance_exponent
        candidate = np.clip(candidate / candidate[anchor], 1 / LARGEST_FACTOR, LARGEST_FACTOR)
        candidates.append(nearest_factors(candidate))
    noises = [noise(each) for each in candidates]
    before, after = noise(np.ones(len(variables))), min(noises)
    if before > after * (PAID_GAIN if extra_stages else FREE_GAIN) and before - after > extra_stages * PAID_NOISE:
        factors[variables] = candidates[noises.index(after)]
