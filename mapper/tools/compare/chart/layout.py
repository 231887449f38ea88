"""What the chart shows, and where: the means, then each case's figures and its searches' progress."""

import itertools
import textwrap
from collections.abc import Callable, Mapping, Sequence
from typing import Final, NamedTuple

from mapper.tools import figures
from mapper.tools.compare import captions
from mapper.tools.compare.chart.plots import AXIS_HEIGHT, LETTER_WIDTH, ROW_HEIGHT, Axis, Bar, Step, bars, curves
from mapper.tools.compare.chart.shapes import FAINT, GRID, INK, Box, Line, Picture, Shape, Text
from mapper.tools.compare.means import central
from mapper.tools.compare.results import ByStrategy, CaseResult, Comparison, Means, by_case
from mapper.tools.figures import MB, number, ratio
from mapper.tools.markup import visible

_COLOURS: Final = ("#8a8f98", "#56b4e9", "#e69f00", "#009e73", "#cc79a7", "#0072b2", "#d55e00")
"""Grey, then colours of Okabe and Ito, which colour-blind readers can tell apart."""
_MARGIN, _PLOTS_WIDTH = 24, 1200
_CURVES_ACROSS, _CURVE_HEIGHT, _Y_AXIS_WIDTH = 3, 150, 64
_LONGEST_NAME: Final = 44


class _Panel(NamedTuple):
    """A figure of each case."""

    title: str
    hint: str
    width: int
    value: Callable[[CaseResult], float | None]
    label: Callable[[float, CaseResult], str] = lambda value, _: number(value)
    limit: Callable[[CaseResult], float] = lambda _: 0.0


_PANELS: Final = (
    _Panel(
        "NPU latency, ms",
        "simulated; dashed: the lower bound",
        240,
        lambda it: it.latency_ms,
        lambda value, it: figures.latency(value, it.cpu_subgraphs),
        lambda it: it.lower_bound_ms,
    ),
    _Panel(
        "End to end, ms",
        "with the host's estimate",
        160,
        lambda it: it.judged_ms,
        lambda value, it: figures.end_to_end(value, it.host.unsized_nodes if it.host else 0),
    ),
    _Panel("Samples/s", "end to end", 140, lambda it: it.judged_samples_per_s),
    _Panel("Latency / bound", "dashed: 1", 130, lambda it: it.bound_ratio, limit=lambda _: 1.0),
    _Panel("DDR traffic, MB", "for a batch", 135, lambda it: it.l3_traffic_bytes.total / MB),
    _Panel("Spills, MB", "part of that traffic", 135, lambda it: it.l3_traffic_bytes.spill / MB),
    _Panel(
        "Peak L2, KB",
        "dashed: capacity",
        135,
        lambda it: it.l2_peak_bytes / 1024,
        limit=lambda it: it.l2_column_bytes / 1024,
    ),
    _Panel("Search time, s", "on this machine", 125, lambda it: it.search_s),
)


def picture_of(comparison: Comparison) -> Picture:
    page, title, provenance = _Page(comparison.strategies), captions.title(comparison), captions.provenance(comparison)
    page.write(title, 20, is_bold=True)
    page.write(provenance)
    for means in captions.shown_means(comparison):
        page.start_section(captions.means_title(comparison, means))
        _draw_means(page, means)
    has_one_model, seeds = len(comparison.networks) == 1, len(comparison.seeds)
    for case, by_strategy in by_case(comparison.results).items():
        page.start_section(("" if has_one_model else f"{case.network}, ") + f"{case.ip}, batch {case.batch}")
        _draw_case(page, by_strategy)
        if has_one_model:
            _draw_searches(page, {name: runs for name, runs in by_strategy.items() if any(it.search for it in runs)})
    page.start_section("")
    if seeds > 1:
        page.write("In a case, a bar is the geometric mean of the seeds, and its whisker spans them.")
    for note in (*page.full_names, *captions.notes(comparison)):
        page.write(note)
    return Picture(title, provenance, page.width, round(page.top) + _MARGIN, tuple(page.shapes))


class _Page:
    """It is filled from the top down."""

    def __init__(self, strategies: Sequence[str]) -> None:
        self.shapes: list[Shape] = []
        self.top = _MARGIN / 2
        self.colours = dict(zip(strategies, itertools.cycle(_COLOURS)))
        self.names = {name: _short(visible(name), index) for index, name in enumerate(strategies, 1)}
        self.full_names = [f"{short} is {name}" for name, short in self.names.items() if short != visible(name)]
        self.left = _MARGIN + round(LETTER_WIDTH * max(10, *map(len, self.names.values()))) + 12
        self.width = self.left + _PLOTS_WIDTH + _MARGIN

    def write(self, text: str, size: int = 11, is_bold: bool = False) -> None:
        letters = int((self.width - 2 * _MARGIN) / (LETTER_WIDTH * size / 11 * (1.1 if is_bold else 0.92)))
        for line in textwrap.wrap(visible(text), letters):
            self.top += size + 6
            self.shapes.append(Text(line, _MARGIN, self.top, size, INK if is_bold else FAINT, is_bold=is_bold))

    def start_section(self, title: str) -> None:
        self.top += 14
        self.shapes.append(Line(((_MARGIN, self.top), (self.width - _MARGIN, self.top)), GRID))
        self.top += 4
        self.write(title, 15, is_bold=True)

    def draw_bars(self, strategies: Sequence[str], panels: Sequence[tuple[Axis, float, float, Sequence[Bar]]]) -> None:
        """Each panel is its axis, limit, width and bars."""
        self.top += 10
        for index, name in enumerate(strategies):
            self.shapes.append(Text(self.names[name], self.left - 8, self.top + index * ROW_HEIGHT + 15, anchor="end"))
        left = float(self.left)
        for axis, limit, width, rows in panels:
            self.shapes += bars(rows, axis, limit, left, self.top, width)
            left += width
        self.top += len(strategies) * ROW_HEIGHT + AXIS_HEIGHT


def _draw_means(page: _Page, means: Means) -> None:
    columns = []
    for each in means.strategies:
        spans = (
            (each.speedup, *each.speedup_range, ratio(each.speedup)),
            (each.end_to_end_speedup, *each.end_to_end_speedup_range, ratio(each.end_to_end_speedup)),
            (each.latency_ms, each.latency_ms, each.latency_ms, number(each.latency_ms, 4)),
            (each.bound_ratio, each.bound_ratio, each.bound_ratio, ratio(each.bound_ratio)),
        )
        columns.append([Bar(*span, page.colours[each.strategy]) for span in spans])
    speedups, judged, latencies, bounds = zip(*columns, strict=True)
    first, whiskers = page.names[means.strategies[0].strategy], "; whiskers: the worst and the best case"
    most = max(bar.most for bar in (*speedups, *judged))
    panels = (
        (Axis(f"NPU speedup over {first}", f"simulated{whiskers}", most), 1.0, 400, speedups),
        (Axis("End-to-end speedup", f"with the host's estimate{whiskers}", most), 1.0, 400, judged),
        (Axis("NPU latency, ms", "simulated", 0), 0.0, 220, latencies),
        (Axis("Latency / bound", "dashed: 1", 0), 1.0, 180, bounds),
    )
    page.draw_bars([each.strategy for each in means.strategies], panels)


def _draw_case(page: _Page, by_strategy: ByStrategy) -> None:
    def bar(panel: _Panel, runs: Sequence[CaseResult]) -> Bar:
        values = [panel.value(each) or 0.0 for each in runs]
        label = "" if panel.value(runs[0]) is None else panel.label(central(values), runs[0])
        return Bar(central(values), min(values), max(values), label, page.colours[runs[0].strategy])

    first = next(iter(by_strategy.values()))[0]
    panels = [
        (Axis(it.title, it.hint, 0), it.limit(first), it.width, [bar(it, runs) for runs in by_strategy.values()])
        for it in _PANELS
    ]
    page.draw_bars(list(by_strategy), panels)


def _draw_searches(page: _Page, searches: Mapping[str, Sequence[CaseResult]]) -> None:
    """Estimates only, so no simulated time stands on their axis. Each strategy counts moves in its own way."""
    if not searches:
        return
    page.top += 8
    page.write("The search's progress", 12, is_bold=True)
    page.write("Its own estimate of its best Plan so far, a line a seed. These are not simulated times.")
    most_ms = max(step.estimate_ms for runs in searches.values() for each in runs for step in each.search)
    y_axis, width = Axis("Estimated latency, ms", "", 1.05 * most_ms), _PLOTS_WIDTH / _CURVES_ACROSS
    for index, (name, runs) in enumerate(searches.items()):
        row, column = divmod(index, _CURVES_ACROSS)
        top = page.top + 16 + row * (_CURVE_HEIGHT + AXIS_HEIGHT + 16)
        area = Box(page.left + column * width, top, width - _Y_AXIS_WIDTH - 24, _CURVE_HEIGHT, page.colours[name])
        lines = [
            [
                Step(
                    it.work,
                    it.estimate_ms,
                    f"seed {run.seed}, move {it.work}, {it.move}: {number(it.estimate_ms, 4)} ms",
                )
                for it in run.search
            ]
            for run in runs
            if run.search
        ]
        x_axis = Axis("Moves tried", page.names[name], max(10, *(steps[-1].x for steps in lines)))
        page.shapes += curves(lines, x_axis, y_axis, area)
    page.top = top + _CURVE_HEIGHT + AXIS_HEIGHT


def _short(name: str, index: int) -> str:
    """Long names often differ only in a folder or a parameter, so a number keeps them apart."""
    return name if len(name) <= _LONGEST_NAME else f"{name[:16]}…{name[-22:]} [{index}]"
