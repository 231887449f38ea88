"""A comparison as text, Markdown and CSV."""

from collections.abc import Iterator, Sequence
from typing import Final

from mapper.io.csv_text import csv_text
from mapper.tools import figures
from mapper.tools.compare import captions
from mapper.tools.compare.results import CaseResult, Comparison, Means, StrategyMeans, by_case
from mapper.tools.figures import MB, number, ratio
from mapper.tools.markup import Heading, TextTable, markdown_table, markdown_text

_FIGURES: Final = (
    *("Latency ms", "End to end ms", "Samples/s", "To bound", "DDR MB", "Spills MB", "Peak L2 KB", "Search s"),
    "Latency range ms",
)
_MEANS: Final = (
    *("Latency ms", "To bound", "Speedup", "Its range"),
    *("End to end ms", "End-to-end speedup", "Its range", "Wins"),
)
_CSV_FIELDS: Final = (*figures.CSV_FIELDS, "search_s", *figures.RANGE_CSV_FIELDS, *figures.HOST_CSV_FIELDS, "seed")
_MEANS_CSV_FIELDS: Final = (
    *("strategy", "reference", "ip", "batch", "cases", "latency_ms", "bound_ratio", "speedup", "speedup_low"),
    *("speedup_high", "end_to_end_ms", "end_to_end_speedup", "end_to_end_speedup_low", "end_to_end_speedup_high"),
    *("wins", "seed_spread", "exchange", "seeds"),
)
_RUN_CSV_FIELDS: Final = ("effort", "search_options", "compiler_version")


def titled_tables(comparison: Comparison) -> Iterator[tuple[str, TextTable]]:
    """For the terminal: one for each case, and then the means."""
    for case, by_strategy in by_case(comparison.results).items():
        results = [each for runs in by_strategy.values() for each in runs]
        title = f"{captions.model_title(results[0])}, batch {case.batch} on {case.ip}"
        reasons = figures.reason_notes((each.strategy, each.latency_range_reason) for each in results)
        table = _results_table(comparison, results)._replace(notes=reasons)
        yield f"{title}: the lower bound is {number(results[0].lower_bound_ms, 4)} ms", table
    yield from _means_tables(comparison)


def comparison_markdown(comparison: Comparison) -> str:
    """A table for each model, and then the means."""
    sections = []
    for network in comparison.networks:
        results = [each for each in comparison.results if each.network == network]
        table = _results_table(comparison, results)
        rows = tuple((each.ip, str(each.batch), *row) for each, row in zip(results, table.rows, strict=True))
        reasons = figures.reason_notes((captions.result_label(each), each.latency_range_reason) for each in results)
        headings = (Heading("IP"), Heading("Batch", True), *table.headings)
        sections.append((captions.model_title(results[0]), TextTable(headings, rows, reasons)))
    sections += _means_tables(comparison)
    parts = [f"## {markdown_text(title)}\n\n{markdown_table(table)}" for title, table in sections]
    parts += [f"{markdown_text(note)}\n" for note in (*captions.notes(comparison), captions.provenance(comparison))]
    return "\n".join(parts)


def comparison_csv(comparison: Comparison) -> str:
    values = (figures.csv_values(each) | {"search_s": each.search_s, "seed": each.seed} for each in comparison.results)
    rows = ((*(row[name] for name in _CSV_FIELDS), *_run_cells(comparison)) for row in values)
    return csv_text((*_CSV_FIELDS, *_RUN_CSV_FIELDS), rows)


def means_csv(comparison: Comparison) -> str:
    run = (comparison.results[0].exchange, " ".join(map(str, comparison.seeds)), *_run_cells(comparison))
    rows = (
        (
            *(each.strategy, means.strategies[0].strategy, means.ip, means.batch, means.cases),
            *(each.latency_ms, each.bound_ratio, each.speedup, *each.speedup_range),
            *(each.end_to_end_ms, each.end_to_end_speedup, *each.end_to_end_speedup_range),
            *(each.wins, each.seed_spread, *run),
        )
        for means in comparison.means
        for each in means.strategies
    )
    return csv_text((*_MEANS_CSV_FIELDS, *_RUN_CSV_FIELDS), rows)


def _run_cells(comparison: Comparison) -> tuple[str, ...]:
    others = " ".join(f"{name}={value}" for name, value in comparison.search_options.items())
    return comparison.effort, others, comparison.compiler_version


def _results_table(comparison: Comparison, results: Sequence[CaseResult]) -> TextTable:
    is_seeded = len(comparison.seeds) > 1
    headings = (Heading("Strategy"), *(Heading(text, True) for text in ("Seed",) * is_seeded + _FIGURES))
    return TextTable(headings, tuple((it.strategy, *(str(it.seed),) * is_seeded, *_figures(it)) for it in results))


def _figures(result: CaseResult) -> tuple[str, ...]:
    return (
        figures.latency(result.latency_ms, result.cpu_subgraphs),
        *figures.end_to_end_cells(result),
        ratio(result.bound_ratio),
        number(result.l3_traffic_bytes.total / MB),
        number(result.l3_traffic_bytes.spill / MB),
        number(result.l2_peak_bytes / 1024),
        f"{result.search_s:.2f}",
        figures.latency_range(result.latency_range_ms),
    )


def _means_tables(comparison: Comparison) -> Iterator[tuple[str, TextTable]]:
    is_seeded, shown = len(comparison.seeds) > 1, captions.shown_means(comparison)
    headings = (Heading("Strategy"), *(Heading(text, True) for text in _MEANS + ("Seed spread",) * is_seeded))
    for means in shown:
        rows = tuple(_means_row(each)[: len(headings)] for each in means.strategies)
        legend = (_legend(means, is_seeded),) if means is shown[-1] else ()
        yield captions.means_title(comparison, means), TextTable(headings, rows, legend)


def _means_row(means: StrategyMeans) -> tuple[str, ...]:
    return (
        *(means.strategy, number(means.latency_ms, 4), ratio(means.bound_ratio)),
        *(ratio(means.speedup), " to ".join(map(ratio, means.speedup_range))),
        *(number(means.end_to_end_ms, 4), ratio(means.end_to_end_speedup)),
        *(" to ".join(map(ratio, means.end_to_end_speedup_range)), str(means.wins), ratio(means.seed_spread)),
    )


def _legend(means: Means, is_seeded: bool) -> str:
    return (
        f"A case is a model on one IP at one batch. Speedups are over {means.strategies[0].strategy}, and range from "
        "the worst case to the best. A win is a case in which no strategy is faster, end to end."
    ) + " The seed spread is the worst seed's latency over the best's, in the case where that is largest." * is_seeded
