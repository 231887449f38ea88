"""Writes a picture as SVG or HTML, or with matplotlib as PDF or PNG."""

import importlib.util
import io
import math
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Final
from xml.etree.ElementTree import Element, tostring

from mapper.errors import MapperError
from mapper.io.output_kinds import CHART_MARK
from mapper.progress import Progress
from mapper.tools.compare.chart.shapes import Box, Line, Picture, Text
from mapper.tools.markup import element, html_page, visible

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_OWN_FORMATS: Final = (".svg", ".html")
_MATPLOTLIB_FORMATS: Final = (".pdf", ".png")
_DASHES: Final = (3, 2)
_POINTS_AN_INCH: Final = 72
"""A pixel of the picture is one point."""
_PNG_SCALE, _MOST_PNG_PIXELS, _LONGEST_PNG_SIDE = 2.0, 50e6, 60_000


def check_format(path: Path) -> None:
    suffix = path.suffix.lower()
    if suffix not in (*_OWN_FORMATS, *_MATPLOTLIB_FORMATS):
        raise MapperError(f"--chart {path} names no format that is drawn. End it with .svg, .html, .pdf or .png.")
    if suffix in _MATPLOTLIB_FORMATS and not importlib.util.find_spec("matplotlib"):
        raise MapperError(f"--chart {path} needs an extra. Install it: pip install 'mapper[plot]'. Or draw an .svg.")


def encode(picture: Picture, suffix: str, progress: Progress) -> bytes:
    match suffix.lower():
        case ".svg":
            return f"{tostring(_svg(picture), encoding='unicode')}\n".encode()
        case ".html":
            style = "body { margin: 0 } svg { display: block; margin: auto; max-width: 100%; height: auto }"
            return html_page(picture.title, style, [_svg(picture)]).encode()
    return _by_matplotlib(picture, suffix.lower(), progress)


def _svg(picture: Picture) -> Element:
    size = {"width": picture.width, "height": picture.height, "viewBox": f"0 0 {picture.width} {picture.height}"}
    svg = element(None, "svg", "", xmlns="http://www.w3.org/2000/svg", role="img", **size)
    element(svg, "title", picture.title)
    element(svg, "rect", width="100%", height="100%", fill="white")
    page = element(svg, "g", font_family="system-ui, sans-serif")
    for shape in picture.shapes:
        match shape:
            case Box(x, y, width, height, colour, tip):
                box = element(page, "rect", x=x, y=y, width=width, height=height, fill=colour)
                if tip:
                    element(box, "title", tip)
            case Line(points, colour, width, is_dashed):
                places = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
                line = element(page, "polyline", points=places, fill="none", stroke=colour, stroke_width=width)
                if is_dashed:
                    line.set("stroke-dasharray", " ".join(map(str, _DASHES)))
            case Text(text, x, y, font_size, colour, anchor, is_bold, is_turned):
                label = element(page, "text", text, x=x, y=y, font_size=font_size, fill=colour, text_anchor=anchor)
                if is_bold:
                    label.set("font-weight", "600")
                if is_turned:
                    label.set("transform", f"rotate(-90 {x:.1f} {y:.1f})")
    return svg


def _by_matplotlib(picture: Picture, suffix: str, progress: Progress) -> bytes:
    import matplotlib.style

    about = {"Title": visible(picture.title), "Subject" if suffix == ".pdf" else "Description": picture.description}
    metadata = {"Creator": CHART_MARK, "CreationDate": None} if suffix == ".pdf" else {"Software": CHART_MARK}
    scale = min(
        _PNG_SCALE, math.sqrt(_MOST_PNG_PIXELS / picture.width / picture.height), _LONGEST_PNG_SIDE / picture.height
    )
    file = io.BytesIO()
    # A user's matplotlibrc could send the names through TeX. Publishers refuse the default Type 3 fonts.
    with (
        matplotlib.style.context(["default", {"pdf.fonttype": 42, "text.parse_math": False}]),
        warnings.catch_warnings(record=True) as caught,
    ):
        warnings.simplefilter("always")
        _figure(picture).savefig(file, format=suffix[1:], dpi=_POINTS_AN_INCH * scale, metadata=metadata | about)
    if any("Glyph" in str(each.message) for each in caught):
        progress.warn("the chart's font lacks some letters of a name, and shows boxes for them. An .svg shows them.")
    return file.getvalue()


def _figure(picture: Picture) -> "Figure":
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D
    from matplotlib.patches import Rectangle
    from matplotlib.text import Text as Label
    from matplotlib.transforms import Affine2D

    figure = Figure(figsize=(picture.width / _POINTS_AN_INCH, picture.height / _POINTS_AN_INCH))
    from_top = Affine2D().scale(1 / picture.width, -1 / picture.height).translate(0, 1) + figure.transFigure
    for shape in picture.shapes:
        match shape:
            case Box(x, y, width, height, colour):
                artist = figure.add_artist(Rectangle((x, y), width, height, facecolor=colour))
            case Line(points, colour, width, is_dashed):
                xs, ys = zip(*points, strict=True)
                dashes = _DASHES if is_dashed else ()
                artist = figure.add_artist(Line2D(xs, ys, color=colour, linewidth=width, linestyle=(0, dashes)))
            case Text(text, x, y, size, colour, anchor, is_bold, is_turned):
                side = {"start": "left", "middle": "center", "end": "right"}[anchor]
                artist = figure.add_artist(Label(x, y, text, color=colour, size=size))
                artist.set(horizontalalignment=side)
                artist.set(weight="bold" if is_bold else "normal", rotation=90 * is_turned, rotation_mode="anchor")
        artist.set(transform=from_top, zorder=0)
    return figure
