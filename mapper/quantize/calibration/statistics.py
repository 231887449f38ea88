"""What calibration learns of every result, in one pass and in bounded memory."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from mapper.io.data import Execution, Executions
from mapper.ir.graph import FloatWeights, Graph, Layer
from mapper.ir.network import Network
from mapper.progress import Progress
from mapper.quantize.calibration.patches import PatchGrid
from mapper.quantize.evaluation import HOST, Key, Schedule
from mapper.quantize.parallel import in_order
from mapper.quantize.rounding import Floats, Reals
from mapper.quantize.structure import graphs_of
from snapshot_format import operators as ops
from snapshot_format.numbers import CHANNELS

BUCKETS = 32
SAMPLES_PER_TENSOR = 1 << 13
SAMPLES_IN_ALL = 1 << 23
MOST_PATCHES = 2048
FEWEST_PATCHES = 64
PATCH_VALUES_PER_CONV = 1 << 20
PATCH_VALUES_IN_ALL = 1 << 26
UNSEEN_DEVIATIONS = 1.0
STAND_IN_MAGNITUDE = 8.0
GOLDEN_RATIO = (5**0.5 - 1) / 2


@dataclass(frozen=True, eq=False)
class Statistics:
    """One result over all the data. Only stored tensors have powers and samples."""

    lows: Floats
    highs: Floats
    """Each channel's extremes in each bucket of executions: the tails, which samples miss."""
    likely_lows: Floats
    likely_highs: Floats
    """What each channel may reach on data that calibration has not seen."""
    powers: Reals
    """Each channel's mean square."""
    samples: Floats
    sample_channels: NDArray[np.intp]
    patches: Mapping[PatchGrid, Floats]
    count: int
    """The number of values seen."""

    @cached_property
    def low(self) -> float:
        return float(self.lows.min())

    @cached_property
    def high(self) -> float:
        return float(self.highs.max())

    @property
    def magnitude(self) -> float:
        return max(self.high, -self.low)

    @property
    def is_finite(self) -> bool:
        """Far enough from overflow for its squares to be summed."""
        return abs(self.low) < 1e15 and abs(self.high) < 1e15

    def scaled(self, factors: Reals) -> "Statistics":
        """After each channel is multiplied by a positive factor."""
        if (factors == 1).all():
            return self
        single = factors.astype(np.float32)
        return replace(
            self,
            lows=self.lows * single,
            highs=self.highs * single,
            likely_lows=self.likely_lows * single,
            likely_highs=self.likely_highs * single,
            powers=self.powers * factors**2,
            samples=self.samples * single[self.sample_channels],
            patches={grid: patches * single for grid, patches in self.patches.items()},
        )


GraphStatistics = Mapping[str, Statistics]


def stand_in(channels: int) -> Statistics:
    """Those of ordinary values, for a result of which nothing is known."""
    values = np.linspace(-STAND_IN_MAGNITUDE, STAND_IN_MAGNITUDE, 64, dtype=np.float32)
    return _summarise(np.tile(values, (1, channels, 1, 1)), _spread(len(values), 0, 1), {})


def deviation(values: Floats) -> float:
    """Two thirds of the values lie within one deviation, whatever the outliers."""
    ordered, sixth = np.sort(values), len(values) // 6
    return float(ordered[-1 - sixth] - ordered[sixth]) / 2


def _likely_maximum(maxima: Floats) -> Floats:
    """The whole tensor's own spread is the limit, so a bounded function gets no room past its bound."""
    with np.errstate(all="ignore"):
        largest = maxima.max(axis=0)
        limit = largest.max() + UNSEEN_DEVIATIONS * deviation(maxima.max(axis=1))
        likely = np.minimum(largest + UNSEEN_DEVIATIONS * maxima.std(axis=0), limit)
    return np.asarray(np.where(largest > 0, likely, largest), dtype=np.float32)


def patch_grid(graph: Graph, layer: Layer) -> PatchGrid | None:
    """For a layer that begins with a Conv whose weights are still to be rounded."""
    stage = layer.stages[0]
    if isinstance(stage.operator, ops.Conv) and isinstance(stage.weights, FloatWeights):
        return PatchGrid(stage.operator.window, *graph.tensors[layer.output].shape[:CHANNELS], stage.operator.border)
    return None


def gather_statistics(
    network: Network, schedule: Schedule, data: Executions, progress: Progress, *, with_patches: bool
) -> dict[int, GraphStatistics]:
    """For each NPU subgraph, by its step: the statistics of its inputs and of every stage's result."""
    stored = {(step, name) for step, graph in graphs_of(network) for name in graph.tensors}
    sample_count = max(256, min(SAMPLES_PER_TENSOR, SAMPLES_IN_ALL // len(stored)))
    patch_counts = _patch_counts(network) if with_patches else {}

    def observe(item: tuple[int, Execution]) -> dict[Key, Statistics]:
        index, execution = item
        spread = _spread(sample_count, index, len(data))
        seen = {}
        with np.errstate(all="ignore"):
            for key, values in schedule.results(execution):
                if key[0] != HOST:
                    grids = patch_counts.get(key, {}).items()
                    patches = {grid: grid.sample(values, _spread(count, index, len(data))) for grid, count in grids}
                    seen[key] = _summarise(values, spread if key in stored else None, patches)
        return seen

    totals: dict[Key, _Total] = defaultdict(_Total)
    progress.step("Calibrating", 0, len(data))
    for index, seen in enumerate(in_order(observe, enumerate(data))):
        for key, statistics in seen.items():
            totals[key].add(statistics)
        progress.step("Calibrating", index + 1, len(data))
    found: dict[int, dict[str, Statistics]] = {step: {} for step, _ in graphs_of(network)}
    for step, name in list(totals):
        found[step][name] = totals.pop((step, name)).statistics()
    return dict(found)


def _patch_counts(network: Network) -> dict[Key, dict[PatchGrid, int]]:
    consumers = [
        (step, graph.tensors[layer.inputs[layer.stages[0].operands[0]]], grid)
        for step, graph in graphs_of(network)
        for layer in graph.layers
        if (grid := patch_grid(graph, layer))
    ]
    counts: dict[Key, dict[PatchGrid, int]] = defaultdict(dict)
    for step, tensor, grid in consumers:
        budget = min(PATCH_VALUES_PER_CONV, PATCH_VALUES_IN_ALL // len(consumers))
        affordable = budget // (math.prod(grid.window.size) * tensor.shape[CHANNELS])
        counts[step, tensor.name][grid] = max(FEWEST_PATCHES, min(MOST_PATCHES, affordable))
    return counts


def _spread(total: int, execution: int, executions: int) -> Reals:
    """One execution's share of `total` fractions, which cover 0 to 1 evenly and follow no stride."""
    first, last = (-(-total * each // executions) for each in (execution, execution + 1))
    return (np.arange(first + 1, last + 1, dtype=np.float64) * GOLDEN_RATIO) % 1


def _summarise(values: Floats, spread: Reals | None, patches: Mapping[PatchGrid, Floats]) -> Statistics:
    channels = values.reshape(values.shape[1], -1)
    lows, highs = channels.min(axis=1), channels.max(axis=1)
    if spread is None:
        powers, places = np.zeros(len(channels)), np.empty(0, np.intp)
    else:
        powers = np.einsum("ij,ij->i", channels, channels).astype(np.float64) / channels.shape[1]
        places = np.arange(values.size) if values.size <= len(spread) else (spread * values.size).astype(np.intp)
    samples = channels.reshape(-1)[places]
    return Statistics(
        lows[None], highs[None], lows, highs, powers, samples, places // channels.shape[1], patches, values.size
    )


class _Total:
    def __init__(self) -> None:
        self._executions = self._count = 0
        self._lows: list[Floats] = []
        self._highs: list[Floats] = []
        self._powers = np.zeros(1)
        self._samples: list[tuple[Floats, NDArray[np.intp]]] = []
        self._patches: dict[PatchGrid, list[Floats]] = defaultdict(list)

    def add(self, seen: Statistics) -> None:
        if self._executions < BUCKETS:
            self._lows.append(seen.lows)
            self._highs.append(seen.highs)
        else:
            bucket = self._executions % BUCKETS
            self._lows[bucket] = np.minimum(self._lows[bucket], seen.lows)
            self._highs[bucket] = np.maximum(self._highs[bucket], seen.highs)
        self._powers = self._powers + seen.powers
        if len(seen.samples) or not self._samples:
            self._samples.append((seen.samples, seen.sample_channels))
        for grid, patches in seen.patches.items():
            if len(patches):
                self._patches[grid].append(patches)
        self._executions += 1
        self._count += seen.count

    def statistics(self) -> Statistics:
        samples, channels = (np.concatenate(part) for part in zip(*self._samples, strict=True))
        patches = {grid: np.concatenate(parts) for grid, parts in self._patches.items()}
        lows, highs, powers = np.vstack(self._lows), np.vstack(self._highs), self._powers / self._executions
        likely = -_likely_maximum(-lows), _likely_maximum(highs)
        return Statistics(lows, highs, *likely, powers, samples, channels, patches, self._count)
