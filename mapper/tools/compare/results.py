"""What a comparison finds, and its tables."""

from typing import Final

from mapper.io.csv_text import csv_text
from mapper.tools import figures
from mapper.tools.figures import MB, number
from mapper.tools.markup import Heading, TextTable, markdown_table, markdown_text
from snapshot_format.record import Record
from snapshot_format.summary import Summary

_FIGURES: Final = ("Latency ms", "Samples/s", "To bound", "DDR MB", "Spills MB", "Peak L2 KB", "Search s")
_HEADINGS: Final = (Heading("Strategy"), *(Heading(text, True) for text in (*_FIGURES, "Latency range ms")))
"""The range comes last, since the first headings are how mapper knows its own Markdown."""
_CSV_FIELDS: Final = (*figures.CSV_FIELDS, "search_s", *figures.RANGE_CSV_FIELDS)


class SearchStep(Record, frozen=True):
    """After `work` moves, the last of which was `move`, the search's own estimate of its best Plan."""

    work: int
    estimate_ms: float
    move: str


class CaseResult(Summary, frozen=True, kw_only=True):
    search_s: float
    """On this machine's clock: placing, generating the program and checking it."""
    search: tuple[SearchStep, ...]


class Refusal(Record, frozen=True):
    ip: str
    batch: int
    strategy: str
    error: str


class Comparison(Record, frozen=True):
    results: tuple[CaseResult, ...]
    refused: tuple[Refusal, ...]

    @property
    def settings(self) -> dict[tuple[str, int], list[CaseResult]]:
        """The results by IP and batch."""
        grouped: dict[tuple[str, int], list[CaseResult]] = {}
        for result in self.results:
            grouped.setdefault((result.ip, result.batch), []).append(result)
        return grouped

    @property
    def title(self) -> str:
        return f"{self.results[0].network}, {self.results[0].precision}"

    @property
    def notes(self) -> tuple[str, ...]:
        return (
            *figures.time_notes(result.cpu_subgraphs for result in self.results),
            *figures.profile_notes((result.ip, result.profile, result.extrapolated) for result in self.results),
            *dict.fromkeys(notice for result in self.results for notice in result.notices),
            *(f"No result for {it.strategy} on {it.ip} at batch {it.batch}: {it.error}" for it in self.refused),
        )


def strategy_table(results: list[CaseResult]) -> TextTable:
    reasons = ((each.strategy, each.latency_range_reason) for each in results)
    return TextTable(_HEADINGS, tuple(map(_row, results)), figures.reason_notes(reasons))


def comparison_markdown(comparison: Comparison) -> str:
    rows = tuple((result.ip, str(result.batch), *_row(result)) for result in comparison.results)
    reasons = figures.reason_notes(
        (f"{each.strategy} on {each.ip} at batch {each.batch}", each.latency_range_reason)
        for each in comparison.results
    )
    table = TextTable((Heading("IP"), Heading("Batch", True), *_HEADINGS), rows, (*comparison.notes, *reasons))
    return f"## {markdown_text(comparison.title)}\n\n{markdown_table(table)}"


def comparison_csv(comparison: Comparison) -> str:
    rows = (figures.csv_values(result) | {"search_s": result.search_s} for result in comparison.results)
    return csv_text(_CSV_FIELDS, ([row[name] for name in _CSV_FIELDS] for row in rows))


def _row(result: CaseResult) -> tuple[str, ...]:
    return (
        result.strategy,
        figures.latency(result.latency_ms, result.cpu_subgraphs),
        number(result.samples_per_s),
        figures.ratio(result.bound_ratio),
        number(result.l3_traffic_bytes.total / MB),
        number(result.l3_traffic_bytes.spill / MB),
        number(result.l2_peak_bytes / 1024),
        f"{result.search_s:.2f}",
        figures.latency_range(result.latency_range_ms),
    )
