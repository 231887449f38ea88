"""The analysis of DDR throughput by layer and channel, the same for simulated and measured figures."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Final, Literal

import numpy as np
from numpy.typing import NDArray

from mapper.report.runs import DIRECTIONS
from snapshot_format.details.profile import (
    ChannelStatistics,
    Correlation,
    Direction,
    DirectionAnalysis,
    Grade,
    Lowest,
    Verdict,
)
from snapshot_format.target import Target

LOW_SHARE: Final = 0.2
"""Of a channel's peak: a layer below it is flagged."""
_SHARED_LAYERS: Final = 0.1
_COMPLEMENTARY_LAYERS: Final = 0.2
_FEWEST_TO_CORRELATE: Final = 3

Reals = NDArray[np.float64]
ChannelName = tuple[int, int, Direction]


@dataclass(frozen=True)
class Throughput:
    channels: tuple[ChannelStatistics, ...]
    lowest: tuple[Lowest | None, ...]
    """For each layer."""
    correlations: tuple[Correlation, ...]
    directions: tuple[DirectionAnalysis, ...]
    verdict: Verdict


def channel_peak_mb_s(target: Target) -> float:
    return target.device.streams.bytes_per_cycle * target.device.clock_mhz


def analyze(mb_s: Reals, channels: Sequence[ChannelName], peak_mb_s: float) -> Throughput:
    """`mb_s` is layers by channels, with 0 where a layer leaves a channel idle."""
    statistics = tuple(_statistics(mb_s[:, index], name, peak_mb_s) for index, name in enumerate(channels))
    groups = {
        direction: [index for index, each in enumerate(statistics) if each.direction == direction and each.layers]
        for direction in DIRECTIONS
    }
    pairs = (pair for group in groups.values() for pair in itertools.combinations(group, 2))
    patterns = {direction: _patterns(mb_s[:, group], peak_mb_s) for direction, group in groups.items() if group}
    return Throughput(
        channels=statistics,
        lowest=tuple(_lowest(row, channels, peak_mb_s) for row in mb_s.tolist()),
        correlations=tuple(filter(None, (_correlation(mb_s, *pair) for pair in pairs))),
        directions=tuple(
            _direction(direction, own, [statistics[index].mean_mb_s for index in groups[direction]])
            for direction, own in patterns.items()
        ),
        verdict=_verdict(*np.any(list(patterns.values()), axis=0).sum(axis=1)) if patterns else "neutral",
    )


def grade(mb_s: float, peak_mb_s: float) -> Grade:
    share = mb_s / peak_mb_s
    return "critical" if share < 0.1 else "warning" if share < 0.5 else "good" if share <= 0.8 else "excellent"


def slow_channels(channels: Sequence[ChannelStatistics]) -> dict[int, float]:
    """The busy channels under half as fast as the median of the others in their direction, with that median."""
    slow = {}
    for index, channel in enumerate(channels):
        others = [
            other.mean_mb_s
            for other in channels
            if other is not channel and other.direction == channel.direction and other.layers
        ]
        if channel.layers and others and channel.mean_mb_s < (median := float(np.median(others))) / 2:
            slow[index] = median
    return slow


def _statistics(mb_s: Reals, name: ChannelName, peak_mb_s: float) -> ChannelStatistics:
    busy = mb_s[mb_s > 0]
    values = busy if len(busy) else np.zeros(1)
    mean = float(values.mean())
    deviation = float(values.std(ddof=1)) if len(busy) > 1 else 0.0
    variation = 100 * deviation / mean if mean else 0.0
    return ChannelStatistics(
        column=name[0],
        channel=name[1],
        direction=name[2],
        layers=len(busy),
        low_layers=int((busy < LOW_SHARE * peak_mb_s).sum()),
        mean_mb_s=round(mean, 2),
        min_mb_s=round(float(values.min()), 2),
        max_mb_s=round(float(values.max()), 2),
        deviation_mb_s=round(deviation, 2),
        variation_percent=round(variation, 2),
        variation="low" if variation < 15 else "high" if variation > 30 else "moderate",
        grade=grade(mean, peak_mb_s) if len(busy) else "idle",
    )


def _lowest(mb_s: list[float], channels: Sequence[ChannelName], peak_mb_s: float) -> Lowest | None:
    lowest = min(filter(None, mb_s), default=None)
    if lowest is None:
        return None
    return Lowest(round(lowest, 2), *channels[mb_s.index(lowest)], low=lowest < LOW_SHARE * peak_mb_s)


def _correlation(mb_s: Reals, first: int, second: int) -> Correlation | None:
    both = (mb_s[:, first] > 0) & (mb_s[:, second] > 0)
    one, other = mb_s[both, first], mb_s[both, second]
    # Where a channel does not vary, r is undefined.
    if len(one) < _FEWEST_TO_CORRELATE or min(np.ptp(one) / one.max(), np.ptp(other) / other.max()) < 1e-9:
        return None
    r = float(np.corrcoef(one, other)[0, 1])
    strength: Literal["strong", "moderate", "weak"] = (
        "strong" if abs(r) > 0.5 else "weak" if abs(r) < 0.3 else "moderate"
    )
    return Correlation(first, second, len(one), round(r, 3), strength)


def _patterns(mb_s: Reals, peak_mb_s: float) -> NDArray[np.bool_]:
    """For each layer: whether it uses these channels, is low on all that it uses, or is complementary."""
    fastest, slowest = mb_s.max(axis=1), np.where(mb_s > 0, mb_s, np.inf).min(axis=1)
    busy, low = fastest > 0, LOW_SHARE * peak_mb_s
    # Two channels that merely straddle the threshold do not complement each other.
    return np.array([busy, busy & (fastest < low), (slowest < low) & (fastest >= low) & (fastest >= 2 * slowest)])


def _verdict(layers: int, all_low: int, complementary: int) -> Verdict:
    if layers and all_low / layers > _SHARED_LAYERS:
        return "shared_bottleneck"
    return "load_balancing" if layers and complementary / layers > _COMPLEMENTARY_LAYERS else "neutral"


def _direction(direction: Direction, patterns: NDArray[np.bool_], means: list[float]) -> DirectionAnalysis:
    layers, all_low, complementary = patterns.sum(axis=1).tolist()
    imbalance = round(100 * (1 - min(means) / max(means)), 2) if max(means) else 0.0
    verdict = _verdict(layers, all_low, complementary)
    return DirectionAnalysis(direction, layers, all_low, complementary, imbalance, verdict)
