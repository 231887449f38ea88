"""How compare, plan and zoo show a summary's figures."""

import math
from collections.abc import Iterable
from typing import Final

from snapshot_format.summary import Summary

MB: Final = 1 << 20
CSV_FIELDS: Final = (
    *("network", "ip", "batch", "precision", "strategy", "latency_ms", "samples_per_s", "lower_bound_ms"),
    *("bound_ratio", "data_parallel_ms", "ddr_traffic_bytes", "spill_traffic_bytes", "l2_peak_bytes"),
    *("macs_total", "macs_npu", "cpu_subgraphs", "calibration", "timing_model"),
)

_CPU_MARK: Final = " +CPU"


def csv_values(summary: Summary) -> dict[str, object]:
    traffic = summary.l3_traffic_bytes
    derived = {"ddr_traffic_bytes": traffic.total, "spill_traffic_bytes": traffic.spill}
    return {name: derived[name] if name in derived else getattr(summary, name) for name in CSV_FIELDS}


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


def ratio(value: float | None) -> str:
    return "" if value is None else f"{value:.2f}x"


def time_notes(cpu_subgraphs: Iterable[int]) -> tuple[str, ...]:
    """What stands under a table of latencies."""
    simulated = "NPU times are simulated, for one batch."
    if any(cpu_subgraphs):
        return simulated, f"{_CPU_MARK.strip()}: the model has CPU subgraphs, which its latency and rate do not count."
    return (simulated,)
