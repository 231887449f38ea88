"""One range for each place in a layer that is repeated, so that all its turns can use the same integer weights."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from mapper.ir.graph import Graph
from mapper.ir.passes.share_weights import repeated_layers
from mapper.quantize.calibration.patches import PatchGrid
from mapper.quantize.calibration.statistics import MOST_PATCHES, SAMPLES_PER_TENSOR, GraphStatistics, Statistics
from mapper.quantize.rounding import Floats
from mapper.quantize.structure import Groups


def pooled_over_repeats(graph: Graph, statistics: GraphStatistics) -> GraphStatistics:
    alike = Groups(statistics)
    for layers in repeated_layers(graph):
        places = (
            (layer.inputs[layer.stages[0].operands[0]], *(each.name for each in layer.stages)) for layer in layers
        )
        for names in zip(*places, strict=False):
            known = [name for name in names if name in statistics]
            for name in known[1:]:
                alike.join(known[0], name)
    pooled = dict(statistics)
    for group in (group for group in alike if len(group) > 1):
        pooled.update(dict.fromkeys(group, _pooled([statistics[name] for name in group])))
    return pooled


def _pooled(members: Sequence[Statistics]) -> Statistics:
    samples = np.concatenate([each.samples for each in members])
    kept = _some_of(len(samples), SAMPLES_PER_TENSOR)
    patches: dict[PatchGrid, Floats] = {}
    for grid in dict.fromkeys(grid for each in members for grid in each.patches):
        joined = np.concatenate([each.patches[grid] for each in members if grid in each.patches])
        patches[grid] = joined[_some_of(len(joined), MOST_PATCHES)]
    return Statistics(
        lows=np.min([each.lows for each in members], axis=0),
        highs=np.max([each.highs for each in members], axis=0),
        likely_lows=np.min([each.likely_lows for each in members], axis=0),
        likely_highs=np.max([each.likely_highs for each in members], axis=0),
        powers=np.mean([each.powers for each in members], axis=0),
        samples=samples[kept],
        sample_channels=np.concatenate([each.sample_channels for each in members])[kept],
        patches=patches,
        count=sum(each.count for each in members),
    )


def _some_of(count: int, most: int) -> NDArray[np.intp]:
    """Up to `most` indexes, which follow no stride that could match the channels'."""
    return np.sort(np.random.default_rng(0).permutation(count)[:most])
