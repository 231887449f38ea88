"""Chooses the layers that buy the most accuracy in BF16 for the least time."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from mapper.ir.network import Network
from mapper.quantize.sensitivity import Sensitivity
from mapper.quantize.structure import graphs_of
from snapshot_format.layer import LayerSpec

MARGIN_DB = 2.0
"""Aimed for above the target, because unseen data does a little worse, and rounding falls differently on it."""
LEAST_COST_SHARE = 0.02
"""BF16 is never free: it is taken to add at least this share of a layer's time, for its larger transfers."""


@dataclass(frozen=True, eq=False)
class Trial:
    float_layers: frozenset[str]
    network: Network
    sqnr_db: float


def extra_cycles(int8: Network, bf16: Network, layer_cycles: Callable[[LayerSpec], float]) -> dict[str, float]:
    """What BF16 adds to each layer's time."""
    extra = {}
    for (_, narrow), (_, wide) in zip(graphs_of(int8), graphs_of(bf16), strict=True):
        for layer in wide.layers:
            if layer.output in narrow.producers:
                before = layer_cycles(narrow.spec(narrow.producers[layer.output]))
                added = layer_cycles(wide.spec(layer)) - before
                extra[layer.name] = max(added, LEAST_COST_SHARE * before, 1.0) if math.isfinite(added) else math.inf
    return extra


def search(
    start: Trial,
    every_layer: frozenset[str],
    sensitivities: Sequence[Sensitivity],
    cycles: dict[str, float],
    attempt: Callable[[frozenset[str]], Trial],
    min_sqnr_db: float,
) -> Trial:
    """Ranks the layers by noise for each cycle, and bisects for the fewest that are measured to be enough.

    Where even all of them are not, it takes the fewest that come within the margin of all.
    """
    ranked = sorted(sensitivities, key=lambda each: -each.noise_share / sum(cycles[name] for name in each.layers))

    def layers(count: int) -> frozenset[str]:
        if count > len(ranked):
            return every_layer
        return start.float_layers.union(*(each.layers for each in ranked[:count]))

    low, high = 0, len(ranked) + 1
    best = attempt(layers(high))
    goal = min(min_sqnr_db + MARGIN_DB, best.sqnr_db - MARGIN_DB)
    if best.sqnr_db >= min_sqnr_db:
        goal = max(goal, min_sqnr_db)
    if start.sqnr_db >= goal:
        return start
    while high - low > 1:
        middle = (low + high) // 2
        trial = attempt(layers(middle))
        if trial.sqnr_db >= goal:
            high, best = middle, trial
        else:
            low = middle
    return best
