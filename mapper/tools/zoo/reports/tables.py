"""A zoo's results as a table, CSV and Markdown."""

import math
from typing import Final, Literal, NamedTuple

from mapper.io.csv_text import csv_text
from mapper.tools import figures
from mapper.tools.markup import Heading, TextTable, markdown_table, markdown_text
from mapper.tools.zoo.results import Failed, Passed, Result, Results

_HEADINGS: Final = (
    *(Heading("Model"), Heading("IP"), Heading("Batch", True), Heading("Precision"), Heading("Strategy")),
    Heading("Status"),
    *(
        Heading(text, True)
        for text in ("Latency ms", "Range ms", "End to end ms", "Samples/s", "To bound", "On NPU", "SQNR dB", "Top-1")
    ),
)
_CSV_FIELDS: Final = (
    *("job", "status", *figures.CSV_FIELDS, "sqnr_db", "error", "regressions", "top1", "missed_limits"),
    *figures.RANGE_CSV_FIELDS,
    *figures.HOST_CSV_FIELDS,
)

HOW_TO_ACCEPT: Final = "If these changes are meant, accept them: copy a whole run's results.json over the baseline."


class FailureReason(NamedTuple):
    """Why a job fails the run."""

    kind: Literal["failed", "limit", "regression"]
    message: str


def reasons_by_job(results: Results) -> dict[str, list[FailureReason]]:
    """A job that has vanished is among them."""
    reasons: dict[str, list[FailureReason]] = {
        each.job: [FailureReason("failed", each.error)] for each in results.failed
    }
    for job, miss in results.misses:
        reasons.setdefault(job, []).append(FailureReason("limit", miss.message))
    for change in results.regressions:
        reasons.setdefault(change.job, []).append(FailureReason("regression", change.message))
    return reasons


def headline(results: Results) -> str:
    total, failed = len(results.results), len(results.failed)
    text = f"{total - failed} of {total} jobs compiled" + (f", {failed} failed" if failed else "")
    if results.misses:
        text += f", {len(dict(results.misses))} missed a limit"
    if results.changes is not None:
        text += f", {len({each.job for each in results.regressions}) or 'none'} worse than the baseline"
    return text + (f" (shard {results.shard.index}/{results.shard.count})" if results.shard else "")


def remarks(results: Results) -> dict[str, list[tuple[str, str]]]:
    """The sections that are not empty, each with its jobs and what is said of them."""
    changes = results.changes or ()
    sections = {
        "Failed": [(each.job, each.error) for each in results.failed],
        "Missed limits": [(job, miss.message) for job, miss in results.misses],
        "Regressions": [(each.job, each.message) for each in changes if each.regression],
        "Other changes": [(each.job, each.message) for each in changes if not each.regression],
    }
    return {title: lines for title, lines in sections.items() if lines}


def results_table(results: Results, *, is_brief: bool = False) -> TextTable:
    """A brief one explains only the widest range."""
    reasons = reasons_by_job(results)
    passed = [each for each in results.results if isinstance(each, Passed)]
    notes = list(figures.time_notes(each.cpu_subgraphs for each in passed))
    notes += figures.host_notes((each.job, each) for each in passed)
    if synthetic := dict.fromkeys(each.network for each in passed if each.calibration == "synthetic"):
        notes.append(
            f"Calibrated on synthetic data, so the timings hold but the accuracy does not: {', '.join(synthetic)}."
        )
    notes += figures.profile_notes((each.ip, each.profile, each.extrapolated) for each in passed)
    notes += _range_notes(passed, is_brief)
    headings = _HEADINGS if any(each.top1 is not None for each in passed) else _HEADINGS[:-1]
    rows = tuple(_row(each, reasons.get(each.job, []))[: len(headings)] for each in results.results)
    return TextTable(headings, rows, tuple(notes))


def results_csv(results: Results) -> str:
    worse: dict[str, list[str]] = {}
    for change in results.regressions:
        worse.setdefault(change.job, []).append(change.kind)
    rows = []
    for each in results.results:
        if isinstance(each, Passed):
            values = {"status": "ok", "sqnr_db": each.sqnr_db, "top1": each.top1, **figures.csv_values(each)}
            values["missed_limits"] = " ".join(miss.limit for miss in each.missed_limits)
        else:
            values = {"status": "failed", **{name: getattr(each, name) for name in each.__struct_fields__}}
        values |= {"job": each.job, "regressions": " ".join(worse.get(each.job, ()))}
        rows.append([values.get(name) for name in _CSV_FIELDS])
    return csv_text(_CSV_FIELDS, rows)


def results_markdown(results: Results) -> str:
    parts = [f"## Model zoo: {headline(results)}\n"]
    for title, lines in remarks(results).items():
        items = "".join(f"- **{markdown_text(job)}**: {markdown_text(text)}\n" for job, text in lines)
        parts.append(f"### {title}\n\n{items}")
    if results.regressions:
        parts.append(f"{HOW_TO_ACCEPT}\n")
    return "\n".join([*parts, f"### Results\n\n{markdown_table(results_table(results))}"])


def _range_notes(passed: list[Passed], is_brief: bool) -> tuple[str, ...]:
    notes = figures.reason_notes((each.job, each.latency_range_reason) for each in passed)
    if not is_brief or len(notes) < 2:
        return notes
    widest = max(passed, key=_range_ratio)
    return (f"Why the widest range, that of {widest.job}, is that wide: {widest.latency_range_reason}",)


def _range_ratio(result: Passed) -> float:
    low_ms, high_ms = result.latency_range_ms or (0.0, 0.0)
    return high_ms / low_ms if low_ms else 0.0


def _row(result: Result, reasons: list[FailureReason]) -> tuple[str, ...]:
    case = (result.network, result.ip, str(result.batch or ""), result.precision, result.strategy)
    if isinstance(result, Failed):
        return (*case, "FAILED", *[""] * (len(_HEADINGS) - len(case) - 1))
    return (
        *(*case, "ok" if not reasons else "MISSED" if reasons[0].kind == "limit" else "WORSE"),
        figures.latency(result.latency_ms, result.cpu_subgraphs),
        figures.latency_range(result.latency_range_ms),
        *figures.end_to_end_cells(result),
        figures.ratio(result.bound_ratio),
        # Rounded down, so that 100% means all.
        "unknown" if result.uncounted_nodes else f"{math.floor(1000 * result.npu_share) / 10:g}%",
        "" if result.sqnr_db is None else f"{result.sqnr_db:.1f}",
        "" if result.top1 is None else f"{result.top1:.2%}",
    )
