"""A comparison as one SVG picture: for each IP and batch, bars of every figure, then the searches' progress."""

import math
import textwrap
from collections.abc import Callable, Mapping, Sequence
from typing import Final, NamedTuple
from xml.etree.ElementTree import Element, tostring

from mapper.tools import figures
from mapper.tools.compare.results import CaseResult, Comparison
from mapper.tools.figures import MB, number
from mapper.tools.markup import element, html_page

_COLOURS: Final = ("#8a8f98", "#56b4e9", "#e69f00", "#009e73", "#0072b2", "#cc79a7", "#d55e00")
"""Grey, then colours of Okabe and Ito, which colour-blind readers can tell apart."""
_INK, _FAINT, _GRID = "#1f2328", "#59636e", "#e1e4e8"
_WIDTH, _MARGIN, _NAMES_WIDTH = 1240, 24, 116
_ROW_HEIGHT, _VALUE_WIDTH, _CURVE_HEIGHT = 22, 58, 170
_LONGEST_NAME, _NOTE_LETTERS = 18, 190


class _Panel(NamedTuple):
    title: str
    hint: str
    value: Callable[[CaseResult], float | None]
    limit: Callable[[CaseResult], float] | None = None
    """Drawn as a dashed line."""
    width: int = 138


_PANELS: Final = (
    _Panel("Latency, ms", "dashed: the lower bound", lambda it: it.latency_ms, lambda it: it.lower_bound_ms, 248),
    _Panel("Samples/s", "more is better", lambda it: it.samples_per_s),
    _Panel("To the bound", "latency over bound", lambda it: it.bound_ratio, lambda _: 1.0),
    _Panel("DDR traffic, MB", "for a batch", lambda it: it.l3_traffic_bytes.total / MB),
    _Panel("Spills, MB", "part of that traffic", lambda it: it.l3_traffic_bytes.spill / MB),
    _Panel("Peak L2, KB", "dashed: capacity", lambda it: it.l2_peak_bytes / 1024, lambda it: it.l2_column_bytes / 1024),
    _Panel("Search, s", "on this machine", lambda it: it.search_s),
)


def chart_svg(comparison: Comparison) -> str:
    return tostring(_picture(comparison), encoding="unicode") + "\n"


def chart_html(comparison: Comparison) -> str:
    style = "body { margin: 0 } svg { display: block; margin: auto; max-width: 100%; height: auto }"
    return html_page(comparison.title, style, [_picture(comparison)])


def _picture(comparison: Comparison) -> Element:
    svg = element(None, "svg", xmlns="http://www.w3.org/2000/svg", role="img", width=_WIDTH)
    element(svg, "title", comparison.title)
    element(svg, "rect", width="100%", height="100%", fill="white")
    page = element(svg, "g", font_family="system-ui, sans-serif", font_size=12, fill=_INK)
    element(page, "text", comparison.title, x=_MARGIN, y=36, font_size=20, font_weight=600)
    strategies = dict.fromkeys(result.strategy for result in comparison.results)
    colours = {name: _COLOURS[index % len(_COLOURS)] for index, name in enumerate(strategies)}
    top = 56
    for (ip, batch), results in comparison.settings.items():
        element(page, "line", x1=_MARGIN, x2=_WIDTH - _MARGIN, y1=top, y2=top, stroke=_GRID)
        element(page, "text", f"{ip}, batch {batch}", x=_MARGIN, y=top + 26, font_size=15, font_weight=600)
        top = _draw_panels(page, results, colours, top + 52)
        if any(result.search for result in results):
            top = _draw_searches(page, results, colours, top + 14)
    for line in (line for note in comparison.notes for line in textwrap.wrap(note, _NOTE_LETTERS)):
        top += 17
        element(page, "text", line, x=_MARGIN, y=top, fill=_FAINT)
    svg.attrib |= {"height": str(top + _MARGIN), "viewBox": f"0 0 {_WIDTH} {top + _MARGIN}"}
    return svg


def _draw_panels(page: Element, results: Sequence[CaseResult], colours: Mapping[str, str], top: int) -> int:
    """Returns where the panels end."""
    rows = [top + 24 + index * _ROW_HEIGHT for index in range(len(results))]
    for result, y in zip(results, rows, strict=True):
        element(page, "text", _short(result.strategy), x=_MARGIN, y=y + 12)
    left, bottom = _MARGIN + _NAMES_WIDTH, rows[-1] + _ROW_HEIGHT
    for panel in _PANELS:
        element(page, "text", panel.title, x=left, y=top, font_weight=600)
        element(page, "text", panel.hint, x=left, y=top + 14, font_size=11, fill=_FAINT)
        values = [panel.value(result) for result in results]
        limit = panel.limit(results[0]) if panel.limit else 0.0
        is_latency = panel is _PANELS[0]
        room = panel.width - _VALUE_WIDTH * (1.6 if is_latency else 1)
        scale = room / (max(limit, *(value or 0.0 for value in values)) or 1)
        for result, value, y in zip(results, values, rows, strict=True):
            length = (value or 0.0) * scale
            element(page, "rect", x=left, y=y, width=length, height=16, rx=2, fill=colours[result.strategy])
            label = figures.latency(result.latency_ms, result.cpu_subgraphs) if is_latency else number(value)
            element(page, "text", label, x=left + max(length, limit * scale) + 5, y=y + 12, font_size=11)
        if limit:
            x = left + limit * scale
            element(page, "line", x1=x, x2=x, y1=rows[0] - 3, y2=bottom - 3, stroke=_INK, stroke_dasharray="3 2")
        left += panel.width
    return bottom + 12


def _draw_searches(page: Element, results: Sequence[CaseResult], colours: Mapping[str, str], top: int) -> int:
    """Each search's estimate as it falls, over the bound and the best that needs no search. Returns where it ends."""
    left, right = _MARGIN + _NAMES_WIDTH, _WIDTH - _MARGIN - 260
    element(page, "text", "The search's progress", x=left, y=top, font_weight=600)
    hint = "its estimate of the best Plan so far, in ms, by moves tried; the ring is the result's simulated latency"
    element(page, "text", hint, x=left, y=top + 14, font_size=11, fill=_FAINT)
    searches = [result for result in results if result.search]
    levels = [("lower bound", results[0].lower_bound_ms, _INK)]
    if baseline := min((each for each in results if not each.search), key=lambda it: it.latency_ms, default=None):
        levels.append((_short(baseline.strategy), baseline.latency_ms, colours[baseline.strategy]))
    times_ms = [step.estimate_ms for each in searches for step in each.search]
    times_ms += [each.latency_ms for each in searches] + [time_ms for _, time_ms, _ in levels]
    time_ticks = _ticks(min(times_ms), max(times_ms))
    work_ticks = _ticks(0, max(5, *(each.search[-1].work for each in searches)))
    bottom = top + 28 + _CURVE_HEIGHT

    def x_of(work: float) -> float:
        return left + (right - left) * work / work_ticks[-1]

    def y_of(time_ms: float) -> float:
        return bottom - _CURVE_HEIGHT * (time_ms - time_ticks[0]) / (time_ticks[-1] - time_ticks[0])

    for tick in time_ticks:
        element(page, "line", x1=left, x2=right, y1=y_of(tick), y2=y_of(tick), stroke=_GRID)
        element(page, "text", f"{tick:g}", x=left - 8, y=y_of(tick) + 4, text_anchor="end", fill=_FAINT)
    for tick in work_ticks:
        element(page, "text", f"{tick:g}", x=x_of(tick), y=bottom + 16, text_anchor="middle", fill=_FAINT)
    for _, time_ms, colour in levels:
        y = y_of(time_ms)
        element(page, "line", x1=left, x2=right, y1=y, y2=y, stroke=colour, stroke_dasharray="5 3")
    for result in searches:
        _draw_curve(page, result, colours[result.strategy], x_of, y_of)
    labels = levels + [(_short(each.strategy), each.latency_ms, colours[each.strategy]) for each in searches]
    label_y = -math.inf
    for name, time_ms, colour in sorted(labels, key=lambda label: -label[1]):
        label_y = max(y_of(time_ms) + 4, label_y + 14)
        element(page, "rect", x=right + 12, y=label_y - 9, width=10, height=10, rx=2, fill=colour)
        element(page, "text", f"{name}, {number(time_ms, 4)} ms", x=right + 27, y=label_y)
    return bottom + 36


def _draw_curve(
    page: Element, result: CaseResult, colour: str, x_of: Callable[[float], float], y_of: Callable[[float], float]
) -> None:
    points = [(x_of(step.work), y_of(step.estimate_ms)) for step in result.search]
    path = f"M{points[0][0]:.1f} {points[0][1]:.1f}" + "".join(f"H{x:.1f}V{y:.1f}" for x, y in points[1:])
    element(page, "path", d=path, fill="none", stroke=colour, stroke_width=2)
    for step, (x, y) in zip(result.search, points, strict=True):
        dot = element(page, "circle", cx=x, cy=y, r=2.5, fill=colour)
        element(dot, "title", f"move {step.work}, {step.move}: {number(step.estimate_ms, 4)} ms")
    element(
        page, "circle", cx=points[-1][0], cy=y_of(result.latency_ms), r=5, fill="none", stroke=colour, stroke_width=2
    )


def _ticks(least: float, most: float) -> list[float]:
    """About five round numbers that span the range."""
    rough = (most - least or most or 1) / 5
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
    first = math.floor(least / step)
    return [index * step for index in range(first, max(first + 1, math.ceil(most / step)) + 1)]


def _short(name: str) -> str:
    return name if len(name) <= _LONGEST_NAME else name[: _LONGEST_NAME - 1] + "…"
