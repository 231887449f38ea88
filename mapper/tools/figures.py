"""How the commands show a summary's figures."""

import math
from collections.abc import Iterable
from typing import Final

from mapper.target.exchange_savings import exchange_savings
from snapshot_format.summary import HostTime, Summary

MB: Final = 1 << 20
CSV_FIELDS: Final = (
    *("network", "ip", "batch", "precision", "strategy", "latency_ms", "samples_per_s", "lower_bound_ms"),
    *("bound_ratio", "data_parallel_ms", "ddr_traffic_bytes", "spill_traffic_bytes", "l2_peak_bytes"),
    *("macs_total", "macs_npu", "cpu_subgraphs", "calibration", "timing_model"),
)
RANGE_CSV_FIELDS: Final = ("latency_low_ms", "latency_high_ms", "latency_range_reason", "profile", "extrapolated")
HOST_CSV_FIELDS: Final = ("exchange", "end_to_end_ms", "end_to_end_samples_per_s", "host_ms")
"""These two end a row, in this order, since users' programs count on the places of the other columns."""

_CPU_MARK: Final = " +CPU"
_UNSIZED_MARK: Final = "+"


def csv_values(summary: Summary) -> dict[str, object]:
    traffic = summary.l3_traffic_bytes
    low_ms, high_ms = summary.latency_range_ms or (None, None)
    derived = {
        "ddr_traffic_bytes": traffic.total,
        "spill_traffic_bytes": traffic.spill,
        "latency_low_ms": low_ms,
        "latency_high_ms": high_ms,
        "end_to_end_ms": summary.judged_ms,
        "end_to_end_samples_per_s": summary.judged_samples_per_s,
        "host_ms": summary.host and summary.host.times[summary.exchange].total_ms,
    }
    names = (*CSV_FIELDS, *RANGE_CSV_FIELDS, *HOST_CSV_FIELDS)
    return {name: derived[name] if name in derived else getattr(summary, name) for name in names}


def number(value: float | None, digits: int = 3) -> str:
    """At least `digits` significant digits, and never an exponent."""
    if not value:
        return "" if value is None else "0"
    return f"{value:,.{max(0, digits - 1 - math.floor(math.log10(abs(value))))}f}"


def apart(first: float, second: float, digits: int) -> tuple[str, str]:
    """Two numbers, with as many more digits as tell them apart."""
    counts = (count for count in range(digits, 18) if float(f"{first:.{count}g}") != float(f"{second:.{count}g}"))
    count = next(counts, digits)
    return number(first, count), number(second, count)


def latency(latency_ms: float, cpu_subgraphs: int) -> str:
    return number(latency_ms, 4) + (_CPU_MARK if cpu_subgraphs else "")


def end_to_end(end_to_end_ms: float | None, unsized_nodes: int) -> str:
    return number(end_to_end_ms, 4) + (_UNSIZED_MARK if unsized_nodes else "")


def unsized_notes(unsized_nodes: Iterable[int]) -> tuple[str, ...]:
    note = f"{_UNSIZED_MARK}: the model has CPU nodes whose work depends on the data, and is counted only in part."
    return (note,) if any(unsized_nodes) else ()


def host_text(name: str, cores: int, is_extrapolated: bool) -> str:
    return f"the {cores}-core {name}{', extrapolated' * is_extrapolated}"


def host_parts(time: HostTime) -> str:
    """Where the host's time goes, in ms."""
    parts = {"inputs": time.input_ms, "outputs": time.output_ms, "CPU subgraphs": time.cpu_subgraphs_ms}
    return ", ".join(f"{what} {number(ms)}" for what, ms in (parts | {"calls": time.calls_ms}).items() if ms) or "free"


def latency_range(range_ms: tuple[float, float] | None) -> str:
    """Empty for a file of format 1, and for a model with nothing on the NPU."""
    return " to ".join(map(number, range_ms)) if range_ms else ""


def range_fields(summary: Summary) -> list[tuple[str, str]]:
    """The labelled lines that follow a single latency."""
    if not (span := latency_range(summary.latency_range_ms)):
        return []
    device = ", on an extrapolated device" if summary.extrapolated else ""
    return [
        ("Range", f"{span} ms, estimated, with the profile {summary.profile}{device}"),
        ("Why that wide", summary.latency_range_reason or ""),
    ]


def host_fields(summary: Summary) -> list[tuple[str, str]]:
    """The labelled lines that give a single model's end-to-end time."""
    host, own = summary.host, summary.exchange
    if not (host and summary.end_to_end_ms and summary.end_to_end_range_ms):
        return [("End to end", "not recorded by the release that compiled this. Compile it again")]
    least = "at least " * bool(host.unsized_nodes)
    others = ", ".join(f"{name} {number(ms, 4)} ms" for name, ms in summary.end_to_end_ms.items() if name != own)
    exchange_matters = len(set(summary.end_to_end_ms.values())) > 1
    return [
        (
            "End to end",
            f"{least}{number(summary.judged_ms, 4)} ms a batch with {own} tensors, estimated "
            f"({latency_range(summary.end_to_end_range_ms[own])}); {number(summary.judged_samples_per_s)} samples/s",
        ),
        *([("By --exchange", others)] if exchange_matters else []),
        (
            "Host",
            f"{least}{number(host.times[own].total_ms)} ms ({host_parts(host.times[own])}), "
            f"on a core of {host_text(host.name, host.cores, host.extrapolated)}",
        ),
    ]


def host_advice(summary: Summary) -> str | None:
    """If the host takes longer than the NPU: how much, and what would help."""
    if not (summary.host and summary.end_to_end_ms and summary.judged_ms and summary.npu_subgraphs):
        return None
    time = summary.host.times[summary.exchange]
    if time.total_ms <= summary.latency_ms:
        return None
    if savings := exchange_savings(summary.end_to_end_ms, summary.exchange):
        cure = f"{savings}."
    elif time.calls_ms > time.total_ms / 2:
        cure = "Most of it is calls, which a larger --batch spreads."
    else:
        cure = "No --exchange helps: it goes to CPU subgraphs and their tensors."
    return f"The host takes {time.total_ms / summary.judged_ms:.0%} of the end-to-end time. {cure}"


def host_notes(labelled: Iterable[tuple[str, Summary]]) -> tuple[str, ...]:
    """What stands under a table of end-to-end times, from the rows' labels and summaries."""
    rows = list(labelled)
    hosts = dict.fromkeys(
        f"--exchange {each.exchange} on {host_text(each.host.name, each.host.cores, each.host.extrapolated)}"
        for _, each in rows
        if each.host
    )
    notes = [f"End-to-end times and samples/s add the host's estimate: {'; '.join(hosts)}."] if hosts else []
    if any(each.host is None for _, each in rows):
        notes.append("A row with no end-to-end time is from an older release, and its samples/s leave out the host.")
    notes += unsized_notes(each.host.unsized_nodes for _, each in rows if each.host)
    if bound := [(label, each) for label, each in rows if host_advice(each)]:
        label, worst = min(bound, key=lambda row: row[1].latency_ms / (row[1].judged_ms or 1))
        where = f"in {len(bound)} rows, most in {label}" if len(bound) > 1 else f"in {label}"
        notes.append(f"The host dominates {where}. {host_advice(worst)}")
    return tuple(notes)


def end_to_end_cells(summary: Summary) -> tuple[str, str]:
    """A row's end-to-end time and samples a second."""
    unsized_nodes = summary.host.unsized_nodes if summary.host else 0
    return end_to_end(summary.judged_ms, unsized_nodes), number(summary.judged_samples_per_s or summary.samples_per_s)


def reason_notes(reasons: Iterable[tuple[str, str | None]]) -> tuple[str, ...]:
    """From the rows' labels and reasons, a line for each distinct reason."""
    labels = _grouped(reasons)
    if len(labels) == 1:
        return tuple(f"Why each range is that wide: {reason}" for reason in labels)
    return tuple(f"Why that range for {own}: {reason}" for reason, own in labels.items())


def profile_notes(devices: Iterable[tuple[str, str | None, bool | None]]) -> tuple[str, ...]:
    """From the rows' IPs or devices, each with its profile and whether it is extrapolated."""
    devices = list(devices)
    profiles = _grouped((name, profile) for name, profile, _ in devices)
    named = "; ".join(profile if len(profiles) == 1 else f"{profile} on {own}" for profile, own in profiles.items())
    extrapolated = ", ".join(dict.fromkeys(name for name, _, is_extrapolated in devices if is_extrapolated))
    return (f"Profile: {named}." + (f" Extrapolated: {extrapolated}." if extrapolated else ""),) if named else ()


def ratio(value: float | None) -> str:
    return "" if value is None else f"{value:.2f}x"


def time_notes(cpu_subgraphs: Iterable[int]) -> tuple[str, ...]:
    """What stands under a table of latencies."""
    simulated = "NPU times are simulated, for one batch."
    if any(cpu_subgraphs):
        return simulated, f"{_CPU_MARK.strip()}: the model has CPU subgraphs, which its latency does not count."
    return (simulated,)


def _grouped(labelled: Iterable[tuple[str, str | None]]) -> dict[str, str]:
    """Each text, with the labels that have it."""
    labels: dict[str, list[str]] = {}
    for label, text in dict.fromkeys(labelled):
        if text:
            labels.setdefault(text, []).append(label)
    return {text: ", ".join(own) for text, own in labels.items()}
