"""Bars and falling curves, on axes that start at zero and have titles."""

import math
from collections.abc import Iterator, Sequence
from typing import Final, NamedTuple

from mapper.tools.compare.chart.shapes import FAINT, GRID, Box, Line, Shape, Text

ROW_HEIGHT: Final = 22
AXIS_HEIGHT: Final = 48
"""Under a plot, for the ticks and two lines of title."""
LETTER_WIDTH: Final = 6.8
"""Enough for text of size 11 in a wide font."""

_BAR_HEIGHT: Final = 16


class Bar(NamedTuple):
    value: float
    least: float
    most: float
    """The ends of its whisker."""
    label: str
    colour: str


class Step(NamedTuple):
    x: float
    y: float
    tip: str


class Axis(NamedTuple):
    title: str
    hint: str
    most: float
    """The largest value that it must reach."""


def bars(rows: Sequence[Bar], axis: Axis, limit: float, left: float, top: float, width: float) -> Iterator[Shape]:
    """`limit` is a dashed line, unless it is 0. The labels end within `width`."""
    room = width - 14 - LETTER_WIDTH * max(4, *(len(bar.label) for bar in rows))
    most = max(axis.most, limit, *(bar.most for bar in rows)) or 1.0
    bottom, scale = top + len(rows) * ROW_HEIGHT, room / most
    yield from _x_axis(axis._replace(most=most), left, top, room, bottom)
    for index, bar in enumerate(rows):
        y = top + (index + 0.5) * ROW_HEIGHT
        yield Box(left, y - _BAR_HEIGHT / 2, bar.value * scale, _BAR_HEIGHT, bar.colour)
        if bar.least < bar.most:
            low, high = left + bar.least * scale, left + bar.most * scale
            yield Line(((low, y - 4), (low, y + 4), (low, y), (high, y), (high, y - 4), (high, y + 4)))
        yield Text(bar.label, left + max(bar.most, limit) * scale + 5, y + 4)
    if limit:
        yield Line(((left + limit * scale, top), (left + limit * scale, bottom)), is_dashed=True)


def curves(lines: Sequence[Sequence[Step]], x_axis: Axis, y_axis: Axis, area: Box) -> Iterator[Shape]:
    """Each holds its value until its next step. They take the colour of `area`."""
    left, top, width, height, colour, _ = area
    bottom, y_scale = top + height, height / (y_axis.most or 1.0)
    yield from _x_axis(x_axis, left, top, width, bottom)
    for tick in _ticks(y_axis.most or 1.0, 5):
        y = bottom - tick * y_scale
        yield Line(((left, y), (left + width, y)), GRID if tick else FAINT)
        yield Text(_tick_text(tick), left - 6, y + 4, 10, FAINT, "end")
    yield Text(y_axis.title, left - 48, top + height / 2, anchor="middle", is_bold=True, is_turned=True)
    for steps in lines:
        points = [(left + width * step.x / x_axis.most, bottom - step.y * y_scale) for step in steps]
        ends = [x for x, _ in (*points[1:], points[-1])]
        yield Line(
            tuple(each for (x, y), end in zip(points, ends, strict=True) for each in ((x, y), (end, y))), colour, 1.5
        )
        yield from (Box(x - 1.5, y - 1.5, 3, 3, colour, step.tip) for step, (x, y) in zip(steps, points, strict=True))


def _x_axis(axis: Axis, left: float, top: float, width: float, bottom: float) -> Iterator[Shape]:
    for tick in _ticks(axis.most, max(2, int(width // 40))):
        x = left + width * tick / axis.most
        yield Line(((x, top), (x, bottom + 3)), GRID if tick else FAINT)
        yield Text(_tick_text(tick), x, bottom + 14, 10, FAINT, "middle")
    yield Line(((left, bottom), (left + width, bottom)), FAINT)
    yield Text(axis.title, left, bottom + 30, is_bold=True)
    yield Text(axis.hint, left, bottom + 43, 10, FAINT)


def _ticks(most: float, gaps: int) -> list[float]:
    """Round numbers from zero, none past `most`, and no closer than `most / gaps`."""
    rough = most / gaps
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough * (1 - 1e-9))
    step = step if step <= most else step / 2
    return [index * step for index in range(math.floor(most / step + 1e-9) + 1)]


def _tick_text(tick: float) -> str:
    return f"{tick:,.9f}".rstrip("0").rstrip(".")
