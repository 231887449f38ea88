"""Which layers are slow on a DDR channel, and whether they are so in every inference."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Final, Literal

from mapper.analyzer.library import Library
from mapper.analyzer.queries.compiles import Compile, matches
from mapper.analyzer.queries.query import Answer, LayerName, RatesQuery, Rows, rates_note
from mapper.analyzer.queries.rates import Channel, Rate, Rates
from mapper.analyzer.queries.text import Link, Text, counted, duration, lines, listing, percent, sentences
from mapper.report.profile.wording import share_text, size_text
from snapshot_format.record import Record

Pace = Literal["slow", "fast", "typical", "erratic"]

_APART_SHARE: Final = 0.1
"""A fast or a slow layer lies at least this far from its channel's mean."""
_STEADY_PERCENT: Final = 15.0
_DETERMINISTIC: Final = (
    "The simulator has no noise and no other users of DDR, so every inference repeats these rates exactly. "
    "Only a board's samples, saved beside the snapshots as NAME.measured.csv, can show whether a board does."
)


class MinimumRow(Record, frozen=True, omit_defaults=True):
    channel: Link
    layer: Link
    min_mb_s: float
    every_time: bool
    next_layer: Link | None
    next_mb_s: float | None
    runs: int | None = None
    runs_as_minimum: int | None = None
    """Of a board's runs that use the channel, those in which no layer is slower on it."""
    why: str | None = None
    """Samples hold rates alone, so they have none."""


class MinimumAnswer(Answer, frozen=True, kw_only=True):
    channels: Rows[MinimumRow]


class ChannelMinimum(RatesQuery, frozen=True, kw_only=True):
    """Which layer causes each DDR channel's least bandwidth, why, and whether it does so in every inference.

    The slowest channel comes first. Simulated inferences are all alike; `samples` shows a board's.
    """

    def ask(self, library: Library) -> MinimumAnswer:
        compile, rates = library.compile(self.compile), self.rates(library)
        busy = sorted(
            (each for each in rates.find_channels(self.channel) if each.rates), key=lambda each: each.rates[0].mb_s
        )
        rows = [_minimum_row(compile, rates, each) for each in busy]
        text = _minimum_text(compile, busy[0].rates[0], rows) if busy else Text("No layer uses these channels.")
        return MinimumAnswer(answer=text, source=rates.source, note=rates_note(rates), channels=self.page(rows))


def _minimum_row(compile: Compile, rates: Rates, channel: Channel) -> MinimumRow:
    slowest, following = channel.rates[0], next(iter(channel.rates[1:]), None)
    least: dict[int, float] = {}
    for rate in channel.rates:
        for run, mb_s in rate.runs_mb_s.items():
            least[run] = min(least.get(run, math.inf), mb_s)
    own = sum(mb_s == least[run] for run, mb_s in slowest.runs_mb_s.items())
    return MinimumRow(
        channel=channel.link,
        layer=slowest.link,
        min_mb_s=slowest.mb_s,
        every_time=own == len(least),
        next_layer=following.link if following else None,
        next_mb_s=following.mb_s if following else None,
        runs=len(least) if rates.runs else None,
        runs_as_minimum=own if rates.runs else None,
        why=None if slowest.row is None else _why_slow(compile, slowest.row),
    )


def _why_slow(compile: Compile, row: int) -> str:
    table = compile.profile.layer_channels
    starved, blocked = table.starvation_cycles[row], table.backpressure_cycles[row]
    total = table.running_cycles[row] + starved + blocked
    reads = compile.profile.channels[table.channel[row]].direction == "read"
    on_ddr, on_array = (starved, blocked) if reads else (blocked, starved)
    moved = f"It moves {size_text(table.bytes[row])} there"
    if not on_ddr + on_array:
        return f"{moved}, at the channel's full rate."
    fault = "DDR: starting transfers, short runs or a shared memory" if on_ddr >= on_array else "a busy channel of L2"
    return f"{moved}, and {share_text(max(on_ddr, on_array), total)} of that time is lost to {fault}."


def _minimum_text(compile: Compile, rate: Rate, rows: Sequence[MinimumRow]) -> Text:
    top = rows[0]
    same = sum(row.layer is top.layer for row in rows)
    which = "lowest minimum" if len(rows) > 1 else "minimum"
    found = Text(top.layer, f" causes the {which}, {top.min_mb_s:,.0f} MB/s on ", top.channel, ".")
    elsewhere = f"It is the slowest layer on {same} of the {len(rows)} channels in use." if len(rows) > 1 else ""
    if top.runs is None:
        waited_us = compile.microseconds(rate.layer.profile.critical.ddr if rate.layer else 0)
        cost = f"The latency waits {duration(waited_us)} for all of its DDR transfers."
        cost = cost if waited_us else "That costs no latency: other work hides its transfers."
        return lines(sentences(found, top.why or "", cost, elsewhere), f"It does so every time. {_DETERMINISTIC}")
    runs = counted(top.runs, "run")
    often = f"every time: in all {runs}" if top.every_time else f"in {top.runs_as_minimum} of {runs}, so not every time"
    steady = sum(row.every_time for row in rows)
    overall = f"On {steady} of them, one layer is the slowest in every run." if len(rows) > 1 else ""
    return sentences(found, f"It is the slowest there {often}.", elsewhere, overall)


class PaceRow(Record, frozen=True, omit_defaults=True):
    channel: Link
    layer: Link
    pace: Pace
    mb_s: float
    of_channel_mean_percent: float
    runs: int | None = None
    min_mb_s: float | None = None
    max_mb_s: float | None = None
    variation_percent: float | None = None
    """These four are over a board's runs."""


class LayerPaceRow(Record, frozen=True):
    """On how many of the channels that it shares the layer has each pace."""

    layer: Link
    operator: str | None
    channels: int
    slow_on: int
    fast_on: int
    erratic_on: int
    of_channel_mean_percent: float


class RepeatabilityAnswer(Answer, frozen=True, kw_only=True):
    layers: Rows[LayerPaceRow]
    by_channel: Rows[PaceRow]


class Repeatability(RatesQuery, frozen=True, kw_only=True):
    """Whether the layers (operators) that share a DDR channel are repeatably fast or slow on it, across inferences.

    `slow` or `fast`: 10% or more from the channel's mean, and on that side in every inference. Otherwise `erratic`
    if it varies by 15% or more between inferences, else `typical`. Simulated inferences are all alike; `samples`
    shows a board's.
    """

    layer: LayerName = None

    def ask(self, library: Library) -> RepeatabilityAnswer:
        rates = self.rates(library)
        shared = [
            (each, rate) for each in rates.find_channels(self.channel) if len(each.rates) > 1 for rate in each.rates
        ]
        if self.layer and shared:
            names = [(rate.link.name, *(rate.layer.nodes if rate.layer else ())) for _, rate in shared]
            shared = [shared[index] for index in matches(self.layer, names, "layer on a shared channel")]
        rows = [_pace_row(channel, rate, measured=rates.runs is not None) for channel, rate in shared]
        operators = {rate.link: rate.layer.profile.operator for _, rate in shared if rate.layer}
        layers = _layer_rows(rows, operators)
        return RepeatabilityAnswer(
            answer=_repeatability_text(rates, layers),
            source=rates.source,
            note=rates_note(rates),
            layers=self.page(layers),
            by_channel=self.page(sorted(rows, key=lambda row: row.of_channel_mean_percent)),
        )


def _pace_row(channel: Channel, rate: Rate, *, measured: bool) -> PaceRow:
    mean, runs = channel.statistics.mean_mb_s, list(rate.runs_mb_s.values())
    variation = percent(statistics.stdev(runs), statistics.fmean(runs)) if len(runs) > 1 else 0.0
    pace: Pace = "erratic" if variation >= _STEADY_PERCENT else "typical"
    if max(runs) < mean and rate.mb_s <= (1 - _APART_SHARE) * mean:
        pace = "slow"
    elif min(runs) > mean and rate.mb_s >= (1 + _APART_SHARE) * mean:
        pace = "fast"
    row = channel.link, rate.link, pace, rate.mb_s, percent(rate.mb_s, mean)
    return PaceRow(*row, len(runs), round(min(runs), 2), round(max(runs), 2), variation) if measured else PaceRow(*row)


def _layer_rows(rows: Sequence[PaceRow], operators: dict[Link, str]) -> list[LayerPaceRow]:
    by_layer: dict[Link, list[PaceRow]] = defaultdict(list)
    for row in rows:
        by_layer[row.layer].append(row)
    layers = []
    for link, own in by_layer.items():
        paces = Counter(row.pace for row in own)
        share = round(statistics.fmean(row.of_channel_mean_percent for row in own), 2)
        layers.append(
            LayerPaceRow(link, operators.get(link), len(own), paces["slow"], paces["fast"], paces["erratic"], share)
        )
    return sorted(layers, key=lambda row: row.of_channel_mean_percent)


def _repeatability_text(rates: Rates, layers: Sequence[LayerPaceRow]) -> Text:
    if not layers:
        return Text("No two layers share one of these channels.")

    def group(label: str, rows: Sequence[LayerPaceRow]) -> Text:
        return Text(f"{label}: ", listing([row.layer for row in rows]) if rows else "none", ".")

    slow = group("Always slow, on all their channels", [row for row in layers if row.slow_on == row.channels])
    fast = group("Always fast", [row for row in reversed(layers) if row.fast_on == row.channels])
    if rates.runs is None:
        return lines(slow, fast, _DETERMINISTIC)
    if rates.runs == 1:
        return Text("One run cannot show what repeats. Measure more.")
    erratic = [row for row in layers if row.erratic_on]
    steady = f"{len(layers) - len(erratic)} of {counted(len(layers), 'layer')} keep their pace over {rates.runs} runs."
    return lines(steady, slow, fast, group("Erratic on some channel", erratic))
