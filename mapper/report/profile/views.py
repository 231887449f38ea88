"""A profile as flat tables and as one JSON document."""

from collections.abc import Iterable, Sequence
from typing import Final

import msgspec

from mapper.io.csv_text import csv_text
from mapper.report.profile.measured_records import MeasuredProfile
from mapper.report.profile.metrics import METRICS, metric_rows
from mapper.report.profile.throughput import LOW_SHARE, grade
from mapper.report.profile.wording import channel_text
from snapshot_format.details import Details
from snapshot_format.details.profile import ChannelProfile, ChannelStatistics, Lowest, Profile

Row = dict[str, object]

TABLES: Final = ("ddr", "layers", "channels", "correlations", "findings", "columns")
MEASURED_TABLES: Final = (*TABLES[:-1], "trends")


def simulated_document(details: Details, metrics: Sequence[str]) -> Row:
    summary, profile, clock_mhz = details.summary, details.profile, details.target.device.clock_mhz
    about = (
        *("network", "ip", "strategy", "batch", "latency_ms", "latency_range_ms", "latency_range_reason"),
        *("profile", "extrapolated", "cpu_subgraphs", "timing_model", "notices"),
    )
    return {
        "source": "simulated",
        **{key: getattr(summary, key) for key in about},
        **msgspec.structs.asdict(profile),
        "layer_channels": _ddr_rows(profile),
        "metrics": {name: metric_rows(profile, [name], clock_mhz) for name in metrics},
    }


def measured_document(profile: MeasuredProfile, ip: str) -> Row:
    """Samples hold rates alone, so a channel's bytes and states are null."""
    unknown = dict.fromkeys(ChannelProfile.__struct_fields__[len(ChannelStatistics.__struct_fields__) :])
    return {
        "source": "measured",
        "ip": ip,
        **msgspec.structs.asdict(profile),
        "channels": [msgspec.structs.asdict(each) | unknown for each in profile.channels],
        "layer_channels": _ddr_rows(profile),
    }


def simulated_table(details: Details, table: str, metrics: Sequence[str]) -> list[Row]:
    if table == "columns":
        return metric_rows(details.profile, metrics or METRICS, details.target.device.clock_mhz)
    return _table(details.profile, table)


def measured_table(profile: MeasuredProfile, table: str) -> list[Row]:
    return _flat(profile.trends) if table == "trends" else _table(profile, table)


def table_csv(rows: Sequence[Row]) -> str:
    return csv_text(list(rows[0]), (list(row.values()) for row in rows)) if rows else ""


def _table(profile: Profile | MeasuredProfile, table: str) -> list[Row]:
    if table == "ddr":
        return _ddr_rows(profile)
    if table == "correlations":
        names = [channel_text(each) for each in profile.channels]
        return [
            msgspec.structs.asdict(each) | {"first": names[each.first], "second": names[each.second]}
            for each in profile.correlations
        ]
    if table == "findings":
        shown = ("kind", "limit", "layer", "stake_ms", "message", "advice")
        return [{key: getattr(each, key) for key in shown} for each in profile.findings]
    return _flat(profile.layers if table == "layers" else profile.channels)


def _ddr_rows(profile: Profile | MeasuredProfile) -> list[Row]:
    if isinstance(profile, MeasuredProfile):
        rows, rates = _flat(profile.layer_channels), [each.mb_s for each in profile.layer_channels]
    else:
        table, rows, rates = profile.layer_channels, [], list(profile.layer_channels.mb_s)
        for layer, index, *figures in zip(*msgspec.structs.astuple(table), strict=True):
            channel = profile.channels[index]
            place = {"column": channel.column, "channel": channel.channel, "direction": channel.direction}
            named_figures = dict(zip(table.__struct_fields__[2:], figures, strict=True))
            rows.append({"layer": profile.layers[layer].name, **place, **named_figures})
    peak = profile.channel_peak_mb_s
    return [
        row | {"grade": grade(rate, peak), "low": rate < LOW_SHARE * peak}
        for row, rate in zip(rows, rates, strict=True)
    ]


def _flat(records: Iterable[msgspec.Struct]) -> list[Row]:
    """A record inside a record becomes columns with its name before theirs."""
    rows = []
    for record in records:
        row: Row = {}
        for key, value in msgspec.structs.asdict(record).items():
            if isinstance(value, msgspec.Struct):
                row |= {f"{key}_{inner}": each for inner, each in msgspec.structs.asdict(value).items()}
            elif key == "lowest":
                row |= {f"{key}_{inner}": None for inner in Lowest.__struct_fields__}
            else:
                row[key] = value
        rows.append(row)
    return rows
