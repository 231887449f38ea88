"""What the analysis of a board's samples gives."""

from typing import Literal

from snapshot_format.details.profile import (
    ChannelStatistics,
    Correlation,
    Direction,
    DirectionAnalysis,
    Finding,
    Lowest,
    Verdict,
)
from snapshot_format.record import Record


class MeasuredLayer(Record, frozen=True):
    """`low_runs` of its `runs` were under a fifth of the peak on some channel."""

    name: str
    lowest: Lowest | None
    runs: int
    low_runs: int


class MeasuredRate(Record, frozen=True):
    layer: str
    column: int
    channel: int
    direction: Direction
    mb_s: float


class Trend(Record, frozen=True):
    """A straight line through a channel's runs: its change from the first to the last, and how well it fits."""

    column: int
    channel: int
    direction: Direction
    change_percent: float
    r: float
    trend: Literal["rising", "falling", "steady"]


class MeasuredProfile(Record, frozen=True, kw_only=True):
    runs: int
    """Those analysed, after the warm-up."""
    warmup_runs: int
    warnings: tuple[str, ...]
    channel_peak_mb_s: float
    findings: tuple[Finding, ...]
    verdict: Verdict
    directions: tuple[DirectionAnalysis, ...]
    channels: tuple[ChannelStatistics, ...]
    correlations: tuple[Correlation, ...]
    layers: tuple[MeasuredLayer, ...]
    layer_channels: tuple[MeasuredRate, ...]
    trends: tuple[Trend, ...]
    always_slow_layers: tuple[str, ...]
