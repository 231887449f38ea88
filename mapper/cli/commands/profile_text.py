"""What `mapper profile` prints for a reader."""

import textwrap
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Final

import msgspec

from mapper.cli.console import counted, print_aligned, print_text, printable
from mapper.report.profile.measured_records import MeasuredProfile
from mapper.report.profile.metrics import metric_rows
from mapper.report.profile.views import Row
from mapper.report.profile.wording import channel_text, share_text, size_text, time_text
from mapper.tools.figures import host_fields, range_fields
from snapshot_format.details import Details
from snapshot_format.details.profile import ChannelProfile, ChannelStatistics, Finding, LayerProfile, Lowest, Profile

_MOST_FINDINGS: Final = 6
_MOST_LAYERS: Final = 10
_NEARLY_IDLE_SHARE: Final = 0.995
_TEXT_WIDTH: Final = 110
_CAUSES: Final = {
    "compute": "computing",
    "overhead": "overheads",
    "streams": "L1 streams",
    "moves": "L2 to L2",
    "ddr": "DDR",
    "control": "control",
}
_VERDICTS: Final = {
    "shared_bottleneck": "a shared bottleneck",
    "load_balancing": "load balancing",
    "neutral": "neutral",
}


def print_simulated_title(details: Details) -> None:
    summary = details.summary
    print_text(f"{summary.network} on {summary.ip}, {summary.strategy}, batch {summary.batch}")
    left_out = f", not counting {counted(summary.cpu_subgraphs, 'CPU subgraph')}" if summary.cpu_subgraphs else ""
    print_text(f"Simulated latency: {time_text(summary.latency_ms)}{left_out}")
    for label, text in range_fields(summary):
        print_text(f"{label}: {text}")


def print_simulated(details: Details) -> None:
    for label, text in host_fields(details.summary):
        print_text(f"{label}: {text}")
    profile = details.profile
    causes: Counter[str] = Counter()
    for layer in profile.layers:
        causes.update(msgspec.structs.asdict(layer.critical))
    if profile.cycles:
        shares = (f"{_CAUSES[cause]} {share_text(cycles, profile.cycles)}" for cause, cycles in (+causes).most_common())
        print_text(f"Critical path: {', '.join(shares)}")
    _print_findings(profile.findings, "by time at stake")
    if not profile.layers:
        return
    slowest = sorted(profile.layers, key=lambda layer: -layer.latency_cycles)[:_MOST_LAYERS]
    _print_table(
        f"Slowest layers ({len(slowest)} of {len(profile.layers)}; all with --table layers)",
        [_layer_row(details, layer) for layer in slowest],
    )
    busy = [each for each in profile.channels if each.idle_cycles < _NEARLY_IDLE_SHARE * profile.cycles]
    _print_table(
        _channels_title(profile, len(busy), f"idle {_NEARLY_IDLE_SHARE:.1%} of the time or more"),
        [_channel_row(each) | _state_row(each, profile.cycles) for each in busy],
    )
    # The verdict is on rates alone, and small transfers are slow even where nothing waits for them.
    _print_verdict(profile, f"; DDR takes {share_text(causes['ddr'], profile.cycles)} of the critical path")


def print_metrics(details: Details, metrics: Sequence[str]) -> None:
    for name in metrics:
        print_rows(f"{name} (simulated)", metric_rows(details.profile, [name], details.target.device.clock_mhz))
    if metrics:
        print_text(f"\nNot modelled, and so left out: {', '.join(details.profile.not_modelled)}.")


def print_measured_title(profile: MeasuredProfile, ip: str) -> None:
    print_text(f"Measured on {ip}: {counted(profile.runs, 'run')}, after {counted(profile.warmup_runs, 'warm-up run')}")


def print_measured(profile: MeasuredProfile) -> None:
    _print_findings(profile.findings, "most severe first")
    layers = sorted(
        (each for each in profile.layers if each.lowest), key=lambda each: each.lowest.mb_s if each.lowest else 0
    )
    _print_table(
        f"Slowest layers ({len(layers[:_MOST_LAYERS])} of {len(profile.layers)}; all with --table layers)",
        [
            {"layer": each.name, "low runs": each.low_runs, "of": each.runs, **_lowest_row(each.lowest)}
            for each in layers[:_MOST_LAYERS]
        ],
    )
    busy = [each for each in profile.channels if each.layers]
    _print_table(
        _channels_title(profile, len(busy), "idle"),
        [
            _channel_row(each) | {"trend": trend.trend, "change %": round(trend.change_percent)}
            for each, trend in zip(busy, profile.trends, strict=True)
        ],
    )
    _print_verdict(profile)
    if slow := profile.always_slow_layers:
        more = f", and {len(slow) - _MOST_LAYERS} more" if len(slow) > _MOST_LAYERS else ""
        print_text(f"Slow in every run: {', '.join(slow[:_MOST_LAYERS])}{more}")


def print_rows(title: str, rows: Sequence[Row]) -> None:
    _print_table(
        title, [{key.replace("_", " ").replace("mb s", "MB/s"): cell for key, cell in row.items()} for row in rows]
    )


def _print_table(title: str, rows: Sequence[Row]) -> None:
    print_text(f"\n{title}")
    if not rows:
        print_text("  none")
        return
    headings = list(rows[0])
    are_numbers = [not any(isinstance(row[heading], str | bool) for row in rows) for heading in headings]
    print_aligned([headings, *([_cell(row[heading]) for heading in headings] for row in rows)], are_numbers, "  ")


def _cell(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:,.{0 if abs(value) >= 100 or not value else 1 if abs(value) >= 10 else 3}f}"
    if isinstance(value, int):
        return f"{value:,}"
    return "-" if value is None else printable(str(value)).replace("\n", " ")


def _print_findings(findings: Sequence[Finding], order: str) -> None:
    more = (
        f" ({_MOST_FINDINGS} of {len(findings)}; all with --table findings)" if len(findings) > _MOST_FINDINGS else ""
    )
    print_text(f"\nFindings, {order}{more}" if findings else "\nNo findings.")
    first_advised: dict[str, int] = {}
    for number, finding in enumerate(findings[:_MOST_FINDINGS], 1):
        first = first_advised.setdefault(finding.advice, number)
        advice = finding.advice if first == number else f"Try the same as for {first}."
        for lead, text in ((f"  {number}. ", f"[{finding.limit}] {finding.message}"), ("     ", advice)):
            print_text(
                textwrap.fill(
                    text,
                    _TEXT_WIDTH,
                    initial_indent=lead,
                    subsequent_indent=" " * len(lead),
                    break_long_words=False,
                    break_on_hyphens=False,
                )
            )


def _layer_row(details: Details, layer: LayerProfile) -> Row:
    return {
        "layer": layer.name,
        "kernel": layer.operator,
        "columns": layer.columns,
        "us": 1e3 * details.target.milliseconds(layer.latency_cycles),
        "limit": layer.limit,
        "ops/L3 B": layer.operations_per_l3_byte,
        "ops/cycle": round(layer.operations_per_cycle),
        "roofline": round(layer.roofline_operations_per_cycle),
        "eff. %": round(100 * layer.efficiency),
        "bound": layer.bound,
        **_lowest_row(layer.lowest),
    }


def _lowest_row(lowest: Lowest | None) -> Row:
    if lowest is None:
        return {"lowest MB/s": None, "at": None}
    return {"lowest MB/s": round(lowest.mb_s), "at": channel_text(lowest) + (" (low)" if lowest.low else "")}


def _channels_title(profile: Profile | MeasuredProfile, shown: int, why_not: str) -> str:
    hidden = f"; {len(profile.channels) - shown} more are {why_not}" if shown < len(profile.channels) else ""
    return f"DDR channels (peak {profile.channel_peak_mb_s:,.0f} MB/s{hidden}; by layer with --table ddr)"


def _channel_row(channel: ChannelStatistics) -> Row:
    return {
        "channel": channel_text(channel),
        "grade": channel.grade,
        "mean MB/s": round(channel.mean_mb_s),
        "min": round(channel.min_mb_s),
        "max": round(channel.max_mb_s),
        "dev.": round(channel.deviation_mb_s),
        "variation": f"{channel.variation_percent:2.0f}% {channel.variation}",
    }


def _state_row(channel: ChannelProfile, cycles: int) -> Row:
    states = {
        "running %": channel.running_cycles,
        "starved %": channel.starvation_cycles,
        "backpressure %": channel.backpressure_cycles,
    }
    return {"moved": size_text(channel.bytes)} | {
        name: round(100 * own / max(cycles, 1)) for name, own in states.items()
    }


def _print_verdict(profile: Profile | MeasuredProfile, stake: str = "") -> None:
    print_text(f"\nDDR verdict: {_VERDICTS[profile.verdict]}{stake}")
    for each in profile.directions:
        print_text(
            f"  {each.direction}s: of {counted(each.layers, 'layer')}, {each.all_low_layers} low on all their channels "
            f"and {each.complementary_layers} complementary; imbalance {each.imbalance_percent:.0f}%"
        )
    if profile.correlations:
        strongest = max(profile.correlations, key=lambda each: abs(each.r))
        pair = " and ".join(channel_text(profile.channels[index]) for index in (strongest.first, strongest.second))
        print_text(
            f"  correlation of channel pairs: {_tally(each.strength for each in profile.correlations)}; "
            f"strongest {pair} (r = {strongest.r:+.2f})"
        )


def _tally(words: Iterable[str]) -> str:
    return ", ".join(f"{count} {word}" for word, count in Counter(words).most_common())
