"""The DDR analysis of a board's samples, with what only repeated runs can show."""

from collections.abc import Iterator, Sequence
from typing import Final, Literal

import numpy as np

from mapper.errors import MapperError
from mapper.report.profile.measured_findings import measured_findings
from mapper.report.profile.measured_records import MeasuredLayer, MeasuredProfile, MeasuredRate, Trend
from mapper.report.profile.samples import Sample
from mapper.report.profile.throughput import LOW_SHARE, Reals, Throughput, analyze, channel_peak_mb_s
from mapper.report.runs import Integers, integers
from snapshot_format.details.profile import (
    ChannelStatistics,
)
from snapshot_format.target import Target

ENOUGH_RUNS: Final = 10
_WARM_SHARE: Final = 0.8
"""A leading run below this share of the later runs' throughput is still warming up."""
_TREND_PERCENT: Final = 5.0
_TREND_R: Final = 0.5


def measured_profile(samples: Sequence[Sample], target: Target, warmup_runs: int | None = None) -> MeasuredProfile:
    """A rate of 0 is an idle channel, and enters no mean. Without `warmup_runs`, they are found from the rates."""
    peak = channel_peak_mb_s(target)
    names = list(dict.fromkeys(each.layer for each in samples))
    channels = sorted({(each.column, each.channel, each.direction) for each in samples}, key=lambda key: (key[2], key))
    layer_indexes, channel_indexes = ({key: index for index, key in enumerate(keys)} for keys in (names, channels))
    inferences, run = np.unique(integers(each.inference for each in samples), return_inverse=True)
    layer = integers(layer_indexes[each.layer] for each in samples)
    channel = integers(channel_indexes[each.column, each.channel, each.direction] for each in samples)
    rate, cell, cells = (
        np.array([each.mb_s for each in samples]),
        layer * len(channels) + channel,
        len(names) * len(channels),
    )

    busy = rate > 0
    if warmup_runs is None:
        relative = rate[busy] / _means(cell[busy], rate[busy], cells)[cell[busy]]
        warmup_runs = _warmup_runs(_means(run[busy], relative, len(inferences)))
    runs = len(inferences) - warmup_runs
    if runs < 1:
        raise MapperError(f"--warmup {warmup_runs} leaves none of the file's {len(inferences)} runs. Lower it.")
    kept = busy & (run >= warmup_runs)
    run, layer, channel, cell, rate = run[kept] - warmup_runs, layer[kept], channel[kept], cell[kept], rate[kept]

    means = _means(cell, rate, cells)
    mb_s = means.reshape(len(names), len(channels))
    throughput = analyze(mb_s, channels, peak)
    layers = tuple(_layers(names, throughput, run * cells + cell, rate, cells, LOW_SHARE * peak))
    # Each rate is taken against its layer's own mean, so that a run which lacks a layer shows no false trend.
    relative = rate / means[cell]
    trends = tuple(
        _trend(each, run[channel == index], relative[channel == index])
        for index, each in enumerate(throughput.channels)
        if each.layers
    )
    always_slow = [index for index, each in enumerate(layers) if each.low_runs == each.runs > 0]
    return MeasuredProfile(
        runs=runs,
        warmup_runs=warmup_runs,
        warnings=tuple(_warnings(runs, warmup_runs, rate, peak, target)),
        channel_peak_mb_s=peak,
        findings=measured_findings(throughput, mb_s, layers, always_slow, trends, peak),
        verdict=throughput.verdict,
        directions=throughput.directions,
        channels=throughput.channels,
        correlations=throughput.correlations,
        layers=layers,
        layer_channels=tuple(
            MeasuredRate(names[row], *channels[index], mb_s=round(float(mb_s[row, index]), 2))
            for row, index in np.argwhere(mb_s).tolist()
        ),
        trends=trends,
        always_slow_layers=tuple(names[index] for index in always_slow),
    )


def _means(groups: Integers, values: Reals, count: int) -> Reals:
    means: Reals = np.bincount(groups, values, count) / np.maximum(np.bincount(groups, minlength=count), 1)
    return means


def _warmup_runs(run_rates: Reals) -> int:
    """The first run, and those after it that are clearly slower than the second half; never more than half."""
    half = len(run_rates) // 2
    count = min(1, half)
    while count < half and run_rates[count] < _WARM_SHARE * np.median(run_rates[half:]):
        count += 1
    return count


def _layers(
    names: Sequence[str], throughput: Throughput, run_cell: Integers, rate: Reals, cells: int, low_mb_s: float
) -> Iterator[MeasuredLayer]:
    distinct, group = np.unique(run_cell, return_inverse=True)
    run_layer = distinct // (cells // len(names))
    low = _means(group, rate, len(distinct)) < low_mb_s
    runs, low_runs = (
        np.bincount(np.unique(each) % len(names), minlength=len(names)) for each in (run_layer, run_layer[low])
    )
    for index, name in enumerate(names):
        yield MeasuredLayer(name, throughput.lowest[index], int(runs[index]), int(low_runs[index]))


def _trend(channel: ChannelStatistics, run: Integers, relative: Reals) -> Trend:
    runs, group = np.unique(run, return_inverse=True)
    rates = _means(group, relative, len(runs))
    change = r = 0.0
    if len(runs) > 2 and np.ptp(rates) > 1e-9:
        change = 100 * float(np.polyfit(runs, rates, 1)[0] * np.ptp(runs))
        r = float(np.corrcoef(runs, rates)[0, 1])
    moving = abs(change) > _TREND_PERCENT and abs(r) > _TREND_R
    trend: Literal["rising", "falling", "steady"] = "steady" if not moving else "rising" if change > 0 else "falling"
    return Trend(channel.column, channel.channel, channel.direction, round(change, 2), round(r, 3), trend)


def _warnings(runs: int, warmup_runs: int, rate: Reals, peak: float, target: Target) -> Iterator[str]:
    if runs < ENOUGH_RUNS:
        yield (
            f"only {runs} of {runs + warmup_runs} runs follow the warm-up. "
            f"Measure at least {ENOUGH_RUNS} after it, or the statistics and trends may mislead."
        )
    if not len(rate):
        yield "every channel is idle in the runs analysed. Check the measurement."
    elif rate.max() > peak:
        yield (
            f"a sample of {rate.max():,.0f} MB/s is above the {peak:,.0f} MB/s that a channel of "
            f"{target.ip} can carry. Check the unit and the IP."
        )
