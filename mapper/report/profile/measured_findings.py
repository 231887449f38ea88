"""Findings on a board's samples."""

from collections.abc import Sequence
from typing import Final

import numpy as np

from mapper.report.profile.measured_records import MeasuredLayer, Trend
from mapper.report.profile.throughput import LOW_SHARE, Reals, Throughput, slow_channels
from mapper.report.profile.wording import channel_text, slow_channel_text
from snapshot_format.details.profile import Finding

_MOST_LAYER_FINDINGS: Final = 10


def measured_findings(
    throughput: Throughput,
    mb_s: Reals,
    layers: Sequence[MeasuredLayer],
    always_slow: Sequence[int],
    trends: Sequence[Trend],
    peak: float,
) -> tuple[Finding, ...]:
    """Samples carry no bytes, so findings rank by the time lost if every layer moved as much on every channel."""
    lost = np.where(mb_s > 0, np.maximum(peak / np.where(mb_s > 0, mb_s, 1) - 1, 0), 0)
    ranked: list[tuple[float, Finding]] = []

    def add(kind: str, by_layer: Reals, message: str, advice: str, channel: int | None = None) -> None:
        worst_first = [index for index in np.argsort(-by_layer, kind="stable").tolist() if by_layer[index] > 0]
        finding = Finding(
            kind=kind,
            limit="ddr",
            layer=layers[worst_first[0]].name if worst_first else None,
            layers=tuple(worst_first),
            channel=channel,
            stake_ms=None,
            message=message,
            advice=advice,
        )
        ranked.append((float(by_layer.sum()), finding))

    for each in throughput.directions:
        if each.verdict == "shared_bottleneck":
            own = [index for index, channel in enumerate(throughput.channels) if channel.direction == each.direction]
            all_low = mb_s[:, own].max(axis=1) < LOW_SHARE * peak
            message = (
                f"{each.all_low_layers} of {each.layers} layers {each.direction} slowly on all their channels at once."
            )
            advice = "Try stopping other users of DDR, or an IP with more DDR memories: the cause is shared."
            add("shared_bottleneck", lost[:, own].sum(axis=1) * all_low, message, advice)
    for index, others in slow_channels(throughput.channels).items():
        channel = throughput.channels[index]
        message = slow_channel_text(channel, others) + "."
        add(
            "slow_channel",
            lost[:, index],
            message,
            "Try moving its transfers to other channels or DDR memories.",
            index,
        )
    for index in sorted(always_slow, key=lambda layer: -lost[layer].max())[:_MOST_LAYER_FINDINGS]:
        if lowest := layers[index].lowest:
            message = (
                f"{layers[index].name} is slow in every one of its {layers[index].runs} runs: "
                f"{lowest.mb_s:,.0f} MB/s on {channel_text(lowest)}."
            )
            advice = "Try larger transfers for it: what recurs in every run lies in the mapping, not in other traffic."
            add("always_slow_layer", np.where(np.arange(len(layers)) == index, lost[index].max(), 0), message, advice)
    busy = (index for index, channel in enumerate(throughput.channels) if channel.layers)
    for index, trend in zip(busy, trends, strict=True):
        if trend.trend == "falling":
            name = channel_text(throughput.channels[index])
            message = f"Channel {name} slows by {-trend.change_percent:.0f}% over the runs."
            advice = "Try watching the board's temperature and its other users of DDR."
            add(
                "falling_trend",
                (lost[:, index] + (mb_s[:, index] > 0)) * -trend.change_percent / 200,
                message,
                advice,
                index,
            )
    return tuple(finding for _, finding in sorted(ranked, key=lambda entry: -entry[0]))
