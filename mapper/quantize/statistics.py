"""What calibration learns of every result, in one pass and in bounded memory."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from mapper.data import Execution, Executions
from mapper.ir.network import Network
from mapper.progress import Progress
from mapper.quantize.evaluation import HOST, Key, Schedule
from mapper.quantize.parallel import in_order
from mapper.quantize.rounding import Floats, Reals
from mapper.quantize.structure import graphs_of

BUCKETS = 32
SAMPLES_PER_TENSOR = 1 << 13
SAMPLES_IN_ALL = 1 << 23
GOLDEN_RATIO = (5**0.5 - 1) / 2


@dataclass(frozen=True, eq=False)
class Statistics:
    """One result over all the data. Only stored tensors have samples, means and powers."""

    lows: Floats
    highs: Floats
    """Each channel's extremes in each bucket of executions: the tails, which samples miss."""
    means: Reals
    powers: Reals
    """Each channel's mean and mean square."""
    samples: Floats
    sample_channels: NDArray[np.intp]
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
        single = factors.astype(np.float32)
        samples = self.samples * single[self.sample_channels]
        means, powers = self.means * factors, self.powers * factors**2
        return Statistics(
            self.lows * single, self.highs * single, means, powers, samples, self.sample_channels, self.count
        )


GraphStatistics = Mapping[str, Statistics]


def gather_statistics(
    network: Network, schedule: Schedule, data: Executions, progress: Progress
) -> dict[int, GraphStatistics]:
    """For each NPU subgraph, by its step: the statistics of its inputs and of every stage's result."""
    stored = {(step, name) for step, graph in graphs_of(network) for name in graph.tensors}
    wanted = max(256, min(SAMPLES_PER_TENSOR, SAMPLES_IN_ALL // len(stored)))
    per_execution = -(-wanted // len(data))

    def observe(item: tuple[int, Execution]) -> dict[Key, Statistics]:
        index, execution = item
        spread = (np.arange(index * per_execution, (index + 1) * per_execution, dtype=np.float64) * GOLDEN_RATIO) % 1
        with np.errstate(all="ignore"):
            return {
                key: _summarise(values, spread if key in stored else None)
                for key, values in schedule.results(execution)
                if key[0] != HOST
            }

    totals: dict[Key, _Total] = {}
    progress.step("Calibrating", 0, len(data))
    for index, seen in enumerate(in_order(observe, enumerate(data))):
        for key, statistics in seen.items():
            totals.setdefault(key, _Total()).add(statistics)
        progress.step("Calibrating", index + 1, len(data))
    found: dict[int, dict[str, Statistics]] = {step: {} for step, _ in graphs_of(network)}
    for (step, name), total in totals.items():
        found[step][name] = total.statistics()
    return dict(found)


def channel_means(values: Floats) -> Reals:
    channels = values.reshape(values.shape[1], -1)
    return np.asarray(np.einsum("ij->i", channels), dtype=np.float64) / channels.shape[1]


def _summarise(values: Floats, spread: Reals | None) -> Statistics:
    """`spread` says where to sample, as fractions of the tensor's size."""
    channels = values.reshape(values.shape[1], -1)
    lows, highs = channels.min(axis=1), channels.max(axis=1)
    if spread is None:
        means = powers = np.zeros(len(channels))
        places = np.empty(0, np.intp)
    else:
        means = channel_means(values)
        powers = np.einsum("ij,ij->i", channels, channels).astype(np.float64) / channels.shape[1]
        places = np.arange(values.size) if values.size <= len(spread) else (spread * values.size).astype(np.intp)
    samples = channels.reshape(-1)[places]
    return Statistics(lows[None], highs[None], means, powers, samples, places // channels.shape[1], values.size)


class _Total:
    def __init__(self) -> None:
        self.executions = self.count = 0
        self.lows: list[Floats] = []
        self.highs: list[Floats] = []
        self.means = self.powers = np.zeros(1)
        self.samples: list[tuple[Floats, NDArray[np.intp]]] = []

    def add(self, seen: Statistics) -> None:
        if self.executions < BUCKETS:
            self.lows.append(seen.lows)
            self.highs.append(seen.highs)
        else:
            bucket = self.executions % BUCKETS
            self.lows[bucket] = np.minimum(self.lows[bucket], seen.lows)
            self.highs[bucket] = np.maximum(self.highs[bucket], seen.highs)
        with np.errstate(invalid="ignore"):
            self.means, self.powers = self.means + seen.means, self.powers + seen.powers
        if len(seen.samples) or not self.samples:
            self.samples.append((seen.samples, seen.sample_channels))
        self.executions += 1
        self.count += seen.count

    def statistics(self) -> Statistics:
        samples, channels = (np.concatenate(part) for part in zip(*self.samples, strict=True))
        means, powers = self.means / self.executions, self.powers / self.executions
        return Statistics(np.vstack(self.lows), np.vstack(self.highs), means, powers, samples, channels, self.count)
