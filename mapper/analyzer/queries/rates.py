"""Each layer's throughput on each DDR channel, from the simulator or from a board's samples."""

import re
import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from mapper.analyzer.queries.compiles import Compile, Layer
from mapper.analyzer.queries.text import Link
from mapper.errors import MapperError
from mapper.report.profile.measured import measured_profile
from mapper.report.profile.samples import Sample
from mapper.report.profile.wording import channel_text
from snapshot_format.details.profile import ChannelStatistics, Correlation

Source = Literal["simulated", "measured"]


@dataclass(frozen=True, eq=False)
class Rate:
    """Of one layer on one channel."""

    link: Link
    layer: Layer | None
    """Null for a board's layer that the compile does not have."""
    mb_s: float
    runs_mb_s: Mapping[int, float]
    """By inference. The simulator has one, which every other repeats."""
    row: int | None = None
    """In the simulated profile's `layer_channels`."""


@dataclass(frozen=True, eq=False)
class Channel:
    link: Link
    statistics: ChannelStatistics
    rates: tuple[Rate, ...]
    """The slowest first."""


@dataclass(frozen=True, eq=False)
class Rates:
    source: Source
    peak_mb_s: float
    channels: tuple[Channel, ...]
    correlations: tuple[Correlation, ...]
    runs: int | None = None
    warmup_runs: int = 0
    warnings: tuple[str, ...] = ()

    def find_channels(self, wanted: str | None) -> list[Channel]:
        """`read 22:0`, or any part of that: `read`, `22`, `22:0`, `write 22`. None is every channel."""
        typed = "".join((wanted or "").lower().split())
        parts = re.fullmatch(r"(?:(read|write)s?)?(?:(\d{1,6})(?::(\d{1,6}))?)?", typed)
        found = [
            each
            for each in self.channels
            if parts
            and parts[1] in (None, each.statistics.direction)
            and (parts[2] is None or int(parts[2]) == each.statistics.column)
            and (parts[3] is None or int(parts[3]) == each.statistics.channel)
        ]
        if wanted and not found:
            ends = (
                f" They go from {self.channels[0].link.name} to {self.channels[-1].link.name}." if self.channels else ""
            )
            raise MapperError(
                f"there is no channel {wanted!r}.{ends} Write DIRECTION COLUMN:CHANNEL, or a part of that."
            )
        return found


def channel_link(compile: Compile, index: int) -> Link:
    return Link(channel_text(compile.profile.channels[index]), f"channel:{index}", compile.digest)


def simulated_rates(compile: Compile) -> Rates:
    profile, table = compile.profile, compile.profile.layer_channels
    rates: list[list[Rate]] = [[] for _ in profile.channels]
    for row, (index, channel, mb_s) in enumerate(zip(table.layer, table.channel, table.mb_s, strict=True)):
        layer = compile.layers[index]
        rates[channel].append(Rate(layer.link, layer, mb_s, {0: mb_s}, row))
    channels = (
        _channel(channel_link(compile, index), each, rates[index]) for index, each in enumerate(profile.channels)
    )
    return Rates("simulated", profile.channel_peak_mb_s, tuple(channels), profile.correlations)


def measured_rates(compile: Compile, samples: Sequence[Sample]) -> Rates:
    """As `mapper profile --measured` takes them. Layers and channels are linked where the compile has their names."""
    profile = measured_profile(samples, compile.target)
    warming = set(sorted({each.inference for each in samples})[: profile.warmup_runs])
    taken: dict[tuple[str, int, int, str], dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    for each in samples:
        if each.mb_s and each.inference not in warming:
            taken[each.layer, each.column, each.channel, each.direction][each.inference].append(each.mb_s)
    layers = {layer.link.name: layer for layer in reversed(compile.layers)}
    links = {each.name: layers[each.name].link if each.name in layers else Link(each.name) for each in profile.layers}
    rates: dict[tuple[int, int, str], list[Rate]] = defaultdict(list)
    for mean in profile.layer_channels:
        place = mean.column, mean.channel, mean.direction
        runs = {run: statistics.fmean(values) for run, values in taken[mean.layer, *place].items()}
        rates[place].append(Rate(links[mean.layer], layers.get(mean.layer), mean.mb_s, runs))
    known = {channel_text(each): channel_link(compile, index) for index, each in enumerate(compile.profile.channels)}
    channels = (
        _channel(known.get(name, Link(name)), each, rates[each.column, each.channel, each.direction])
        for each in profile.channels
        for name in [channel_text(each)]
    )
    return Rates(
        "measured",
        profile.channel_peak_mb_s,
        tuple(channels),
        profile.correlations,
        profile.runs,
        profile.warmup_runs,
        profile.warnings,
    )


def _channel(link: Link, figures: ChannelStatistics, rates: list[Rate]) -> Channel:
    return Channel(link, figures, tuple(sorted(rates, key=lambda rate: rate.mb_s)))
