"""Chooses the layers that buy the most accuracy in BF16 for the least time."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from mapper.ir.graph import BlockWeights, IntegerWeights
from mapper.ir.network import Network
from mapper.progress import Progress
from mapper.quantize.calibration.holdout import TestData
from mapper.quantize.evaluation import Evaluator
from mapper.quantize.mixed.scoring import Scorer
from mapper.quantize.mixed.search import MARGIN_DB, fewest
from mapper.quantize.mixed.selection import layers_of
from mapper.quantize.mixed.sensitivity import Sensitivity, int8_swaps, measure_sensitivities
from mapper.quantize.network_quantizer import NetworkQuantizer
from mapper.quantize.sqnr import FLOOR_DB
from mapper.quantize.structure import graphs_of
from snapshot_format.layer import LayerSpec

LEAST_COST_SHARE = 0.02
"""BF16 is never free: it is taken to add at least this share of a layer's time, for its larger transfers."""


@dataclass(frozen=True, eq=False)
class Trial:
    reasons: Mapping[str, str]
    """The layers that run in BF16, each with the reason."""
    network: Network
    sqnr_db: float


class Mixer:
    """Builds a calibrated network with one choice of BF16 layers after another, and measures each."""

    def __init__(self, quantizer: NetworkQuantizer, data: TestData, progress: Progress) -> None:
        self._quantizer, self._progress = quantizer, progress
        self._evaluator = Evaluator()
        progress.step("Measuring accuracy")
        self._scorer = Scorer(quantizer.network, data, self._evaluator)

    def attempt(self, reasons: Mapping[str, str]) -> Trial:
        network = self._quantizer.build(reasons.keys())
        return Trial(reasons, network, self._scorer.sqnr_db(network))

    def every_layer(self, start: Trial, bf16: Network, reason: str) -> Trial:
        """`bf16` is the network that needs no calibration, and so has none of the stages that only INT8 needs."""
        free = (
            each.name
            for each in layers_of(bf16)
            if not isinstance(each.stages[0].weights, IntegerWeights | BlockWeights)
        )
        return Trial({**dict.fromkeys(free, reason), **start.reasons}, bf16, self._scorer.sqnr_db(bf16))

    def search(
        self, start: Trial, best: Trial, min_sqnr_db: float, layer_cycles: Callable[[LayerSpec], float]
    ) -> Trial:
        """Ranks the layers by noise for each cycle, and takes the fewest that are measured to be enough."""
        goal_db = _goal_db(min_sqnr_db, best.sqnr_db)
        if start.sqnr_db >= goal_db:
            return start
        network, int8 = self._quantizer.network, self._quantizer.build(())
        swaps = int8_swaps(network, int8, self._evaluator)
        swaps = {name: tasks for name, tasks in swaps.items() if name not in start.reasons}
        cycles = _extra_cycles(int8, self._quantizer.build({*swaps, *start.reasons}), layer_cycles)
        ranked = sorted(
            measure_sensitivities(network, swaps, self._scorer, self._progress),
            key=lambda each: -each.noise_share / sum(cycles[name] for name in each.layers),
        )

        def is_enough(promoted: Sequence[Sensitivity]) -> bool:
            nonlocal best
            reasons = {name: each.reason("INT8") for each in promoted for name in each.layers}
            self._progress.step(f"Measuring accuracy with {len(reasons)} of the layers in BF16")
            trial = self.attempt({**reasons, **start.reasons})
            best = trial if trial.sqnr_db >= goal_db else best
            return best is trial

        fewest(ranked, is_enough, network, self._scorer.data)  # Each choice that is enough is smaller than the last.
        return best


def _goal_db(min_sqnr_db: float, best_db: float) -> float:
    """The target and its margin. Near the best that BF16 gives, the last decibels cost many layers and are let go."""
    kept = (each for each in (min_sqnr_db, min(min_sqnr_db, FLOOR_DB) + MARGIN_DB) if each <= best_db)
    return max([min(min_sqnr_db + MARGIN_DB, best_db - MARGIN_DB), *kept])


def _extra_cycles(int8: Network, bf16: Network, layer_cycles: Callable[[LayerSpec], float]) -> dict[str, float]:
    """What BF16 adds to each layer's time."""
    extra = {}
    for (_, narrow), (_, wide) in zip(graphs_of(int8), graphs_of(bf16), strict=True):
        for layer in wide.layers:
            if layer.output in narrow.producers:
                before = layer_cycles(narrow.spec(narrow.producers[layer.output]))
                added = layer_cycles(wide.spec(layer)) - before
                extra[layer.name] = max(added, LEAST_COST_SHARE * before, 1.0) if math.isfinite(added) else math.inf
    return extra
