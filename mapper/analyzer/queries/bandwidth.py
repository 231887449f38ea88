"""The statistics of the DDR channels, and how they move together."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from mapper.analyzer.library import Library
from mapper.analyzer.queries.query import Answer, RatesQuery, Rows, rates_note
from mapper.analyzer.queries.rates import Channel
from mapper.analyzer.queries.text import Link, Text, counted, listing, sentences
from mapper.report.profile.throughput import analyze
from snapshot_format.details.profile import Direction, Grade
from snapshot_format.record import Record


class ChannelRow(Record, frozen=True):
    channel: Link
    layers: int
    mean_mb_s: float
    min_mb_s: float
    max_mb_s: float
    deviation_mb_s: float
    variation_percent: float
    variation: str
    grade: Grade


class ColumnRow(Record, frozen=True):
    """Over every layer's rate on each of the column's channels."""

    column: Link
    direction: Direction
    rates: int
    mean_mb_s: float
    min_mb_s: float
    max_mb_s: float
    deviation_mb_s: float
    variation_percent: float


class StatisticsAnswer(Answer, frozen=True, kw_only=True):
    peak_mb_s: float
    channels: Rows[ChannelRow]
    columns: Rows[ColumnRow]


class ChannelStatistics(RatesQuery, frozen=True, kw_only=True):
    """The mean, least, greatest, standard deviation and variation of DDR bandwidth, on each channel and each column.

    They are taken over the layers that use the channel, each counting once. An idle channel has zeros, and is not slow.
    """

    def ask(self, library: Library) -> StatisticsAnswer:
        compile, rates = library.compile(self.compile), self.rates(library)
        channels = rates.find_channels(self.channel)
        own = {
            each.column: Link(str(each.column), f"column:{each.column}", compile.digest)
            for each in compile.profile.columns
        }
        return StatisticsAnswer(
            answer=_statistics_text(channels, rates.peak_mb_s),
            source=rates.source,
            note=rates_note(rates),
            peak_mb_s=rates.peak_mb_s,
            channels=self.page([_channel_row(each) for each in channels]),
            columns=self.page(list(_column_rows(channels, own, rates.peak_mb_s))),
        )


def _channel_row(channel: Channel) -> ChannelRow:
    return ChannelRow(channel.link, *(getattr(channel.statistics, name) for name in ChannelRow.__struct_fields__[1:]))


def _column_rows(channels: Sequence[Channel], links: dict[int, Link], peak_mb_s: float) -> Iterator[ColumnRow]:
    pooled: dict[tuple[Direction, int], list[float]] = defaultdict(list)
    for each in channels:
        pooled[each.statistics.direction, each.statistics.column] += (rate.mb_s for rate in each.rates)
    for (direction, column), mb_s in pooled.items():
        (figures,) = analyze(np.array(mb_s).reshape(-1, 1), [(column, 0, direction)], peak_mb_s).channels
        shared = (getattr(figures, name) for name in ColumnRow.__struct_fields__[3:])
        yield ColumnRow(links.get(column, Link(str(column))), direction, figures.layers, *shared)


def _statistics_text(channels: Sequence[Channel], peak_mb_s: float) -> Text:
    busy = sorted((each for each in channels if each.rates), key=lambda each: each.statistics.mean_mb_s)
    if not busy:
        return Text("No layer uses these channels.")
    slowest, fastest = busy[0], busy[-1]
    uneven = max(busy, key=lambda each: each.statistics.variation_percent)
    figures = uneven.statistics
    spread = (
        f"from {figures.min_mb_s:,.0f} to {figures.max_mb_s:,.0f} MB/s, with a deviation of "
        f"{figures.deviation_mb_s:,.0f} and a {figures.variation} variation of {figures.variation_percent:.0f}%."
    )
    peak = f"of a peak of {peak_mb_s:,.0f}."
    if len(busy) == 1:
        return Text(uneven.link, f" averages {figures.mean_mb_s:,.0f} MB/s, {peak} Its layers go {spread}")
    return sentences(
        f"{len(busy)} of {counted(len(channels), 'channel')} are in use.",
        Text(f"Their means go from {slowest.statistics.mean_mb_s:,.0f} MB/s on ", slowest.link),
        Text(f"to {fastest.statistics.mean_mb_s:,.0f} on ", fastest.link, f", {peak}"),
        Text("Layers differ most on ", uneven.link, f": {spread}"),
    )


class CorrelationRow(Record, frozen=True):
    first: Link
    second: Link
    layers: int
    r: float
    strength: str


class CorrelationsAnswer(Answer, frozen=True, kw_only=True):
    pairs: Rows[CorrelationRow]


class Correlations(RatesQuery, frozen=True, kw_only=True):
    """Which DDR channels are fast and slow together: Pearson's r over the layers that use both, the strongest first."""

    def ask(self, library: Library) -> CorrelationsAnswer:
        rates = self.rates(library)
        wanted = set(rates.find_channels(self.channel))
        rows = [
            CorrelationRow(first.link, second.link, pair.layers, pair.r, pair.strength)
            for pair in sorted(rates.correlations, key=lambda pair: -abs(pair.r))
            for first, second in [(rates.channels[pair.first], rates.channels[pair.second])]
            if first in wanted or second in wanted
        ]
        return CorrelationsAnswer(
            answer=_correlations_text(rows), source=rates.source, note=rates_note(rates), pairs=self.page(rows)
        )


def _correlations_text(rows: Sequence[CorrelationRow]) -> Text:
    if not rows:
        return Text("No two channels of one direction vary over three or more shared layers, so none correlate.")
    tally = listing([f"{count:,} {word}" for word, count in Counter(row.strength for row in rows).most_common()])
    top = rows[0]
    meaning = (
        "are fast and slow in the same layers" if top.r > 0 else "take turns: where one is fast, the other is slow"
    )
    return sentences(
        Text(f"The correlation is known for {counted(len(rows), 'pair')} of channels: ", tally, "."),
        Text(
            "The strongest is that of ", top.first, " and ", top.second, f", r = {top.r:+.2f} over {top.layers} layers."
        ),
        f"They {meaning}." if top.strength == "strong" else "",
    )
