"""A zoo's results as a table, CSV, Markdown and JUnit XML."""

import math
from typing import Final
from xml.etree import ElementTree

from mapper.report.csv_text import csv_text
from mapper.studies import figures
from mapper.studies.figures import number
from mapper.studies.markup import Heading, Table, element, markdown_table, markdown_text
from mapper.studies.zoo.results import Change, Failed, Passed, Result, Results

_HEADINGS: Final = (
    *(Heading("Model"), Heading("IP"), Heading("Batch", True), Heading("Precision"), Heading("Strategy")),
    Heading("Status"),
    *(Heading(text, True) for text in ("Latency ms", "Samples/s", "To bound", "On NPU", "SQNR dB")),
)
_CSV_FIELDS: Final = ("job", "status", *figures.CSV_FIELDS, "sqnr_db", "error", "regressions")


def headline(results: Results) -> str:
    total, failed = len(results.results), len(results.failed)
    text = f"{total - failed} of {total} jobs compiled" + (f", {failed} failed" if failed else "")
    if results.changes is not None:
        text += f", {len(_regressions_by_job(results)) or 'none'} worse than the baseline"
    return text + (f" (shard {results.shard.index}/{results.shard.count})" if results.shard else "")


def remarks(results: Results) -> dict[str, list[tuple[str, str]]]:
    """The sections that are not empty, each with its jobs and what is said of them."""
    changes = results.changes or ()
    sections = {
        "Failed": [(each.job, each.error) for each in results.failed],
        "Regressions": [(each.job, each.message) for each in changes if each.regression],
        "Other changes": [(each.job, each.message) for each in changes if not each.regression],
    }
    return {title: lines for title, lines in sections.items() if lines}


def results_table(results: Results) -> Table:
    worse = _regressions_by_job(results)
    passed = [each for each in results.results if isinstance(each, Passed)]
    notes = list(figures.time_notes(each.cpu_subgraphs for each in passed))
    if synthetic := dict.fromkeys(each.network for each in passed if each.calibration == "synthetic"):
        notes.append(
            f"Calibrated on synthetic data, so the timings hold but the accuracy does not: {', '.join(synthetic)}."
        )
    return Table(_HEADINGS, tuple(_row(each, each.job in worse) for each in results.results), tuple(notes))


def results_csv(results: Results) -> str:
    worse = _regressions_by_job(results)
    rows = []
    for each in results.results:
        if isinstance(each, Passed):
            values = {"status": "ok", "sqnr_db": each.sqnr_db, **figures.csv_values(each)}
        else:
            values = {"status": "failed", **{name: getattr(each, name) for name in each.__struct_fields__}}
        values |= {"job": each.job, "regressions": " ".join(change.kind for change in worse.get(each.job, ()))}
        rows.append([values.get(name) for name in _CSV_FIELDS])
    return csv_text(_CSV_FIELDS, rows)


def results_markdown(results: Results) -> str:
    parts = [f"## Model zoo: {headline(results)}\n"]
    for title, lines in remarks(results).items():
        items = "".join(f"- **{markdown_text(job)}**: {markdown_text(text)}\n" for job, text in lines)
        parts.append(f"### {title}\n\n{items}")
    return "\n".join([*parts, f"### Results\n\n{markdown_table(results_table(results))}"])


def results_junit(results: Results) -> str:
    """A test case a job. Failing to compile and being worse than the baseline are both failures."""
    worse = _regressions_by_job(results)
    tests, failures = len(results.results), len(results.failed) + len(worse)
    root = element(None, "testsuites", name="mapper zoo", tests=tests, failures=failures, errors=0)
    suite = element(root, "testsuite", name="mapper zoo", tests=tests, failures=failures, errors=0, skipped=0)
    for result in results.results:
        case = element(suite, "testcase", classname=result.network, name=result.job)
        if isinstance(result, Failed):
            element(case, "failure", result.error, message=result.error, type="failed")
            continue
        if result.job in worse:
            text = "\n".join(change.message for change in worse[result.job])
            element(case, "failure", text, message=worse[result.job][0].message, type="regression")
        caveat = ", not counting CPU subgraphs" if result.cpu_subgraphs else ""
        lines = [f"{number(result.latency_ms, 4)} ms a batch, simulated{caveat}", *result.warnings]
        element(case, "system-out", "\n".join(lines))
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, encoding="unicode")}\n'


def _regressions_by_job(results: Results) -> dict[str, list[Change]]:
    by_job: dict[str, list[Change]] = {}
    for change in results.regressions:
        by_job.setdefault(change.job, []).append(change)
    return by_job


def _row(result: Result, is_worse: bool) -> tuple[str, ...]:
    case = (result.network, result.ip, str(result.batch or ""), result.precision, result.strategy)
    if isinstance(result, Failed):
        return (*case, "FAILED", "", "", "", "", "")
    return (
        *(*case, "WORSE" if is_worse else "ok"),
        figures.latency(result.latency_ms, result.cpu_subgraphs),
        number(result.samples_per_s),
        figures.ratio(result.bound_ratio),
        # Rounded down, so that 100% means all.
        f"{math.floor(1000 * result.npu_share) / 10:g}%",
        "" if result.sqnr_db is None else f"{result.sqnr_db:.1f}",
    )
