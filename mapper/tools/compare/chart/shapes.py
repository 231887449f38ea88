"""What a picture is made of. Lengths are pixels, from the top left corner."""

from typing import Final, Literal, NamedTuple

INK: Final = "#1f2328"
FAINT: Final = "#59636e"
GRID: Final = "#e1e4e8"

Point = tuple[float, float]


class Box(NamedTuple):
    x: float
    y: float
    width: float
    height: float
    colour: str
    tip: str = ""
    """Shown under the pointer, where the format can."""


class Line(NamedTuple):
    points: tuple[Point, ...]
    colour: str = INK
    width: float = 1
    is_dashed: bool = False


class Text(NamedTuple):
    text: str
    x: float
    y: float
    """Of the baseline."""
    size: int = 11
    colour: str = INK
    anchor: Literal["start", "middle", "end"] = "start"
    is_bold: bool = False
    is_turned: bool = False
    """It reads upwards."""


Shape = Box | Line | Text


class Picture(NamedTuple):
    title: str
    description: str
    width: int
    height: int
    shapes: tuple[Shape, ...]
    """Each lies over those before it."""
