"""Reads a board's DDR throughput samples from a CSV file, as people and spreadsheets save it."""

import csv
import io
import itertools
import math
import re
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Final, NamedTuple

from mapper.errors import MapperError
from mapper.user_files import read_text, suggestion
from snapshot_format.details_profile import Direction
from snapshot_format.target import Device

FIELDS: Final = ("inference", "layer", "column", "channel", "direction", "MB/s")
_RATE_HEADINGS: Final = tuple(
    f"{name}{unit}" for name in ("", "throughput", "bandwidth") for unit in ("mbs", "mbps", "mbpers", "mbsec")
)
_HEADINGS: Final = {
    **{name: name for name in FIELDS[:-1]},
    **dict.fromkeys(("run", "inferenceid"), "inference"),
    **dict.fromkeys(("layername", "layerid"), "layer"),
    "col": "column",
    **dict.fromkeys(_RATE_HEADINGS, "MB/s"),
}
"""By their letters alone, in lower case."""
_DIRECTIONS: Final[dict[str, Direction]] = {"read": "read", "r": "read", "write": "write", "w": "write"}
_DELIMITERS: Final = ",;\t|"
_MOST_TITLE_ROWS: Final = 50
_MOST_MB_S: Final = 1e9
_WHOLE: Final = re.compile(r"\+?(\d{1,15})(?:[.,]0{1,2})?")
_COULD_BE_THOUSANDS: Final = re.compile(r"\+?[1-9]\d{0,2}[.,]\d{3}")
_SPACED_THOUSANDS: Final = re.compile(r"(?<=\d)[ '\u2019](?=\d{3}(?!\d))")
_UNIT: Final = re.compile(r"\s*MB/s$", re.IGNORECASE)


class Sample(NamedTuple):
    inference: int
    layer: str
    column: int
    channel: int
    direction: Direction
    mb_s: float


class _Row(NamedTuple):
    line: int
    cells: tuple[str, ...]
    """In the order of FIELDS."""


def read_samples(path: Path, device: Device) -> list[Sample]:
    text = read_text(path)
    try:
        delimiter, header_line, header = _find_header(text, path)
        rows = list(_data_rows(text, delimiter, header_line, header, path))
    except csv.Error as error:
        raise MapperError(f"{path} is not valid CSV: {error}. Check its quotes.") from None
    if not rows:
        raise MapperError(f"{path} has a header but no samples. Add a row for each inference, layer and channel.")
    decimal_mark = _decimal_mark(rows, delimiter, path)
    samples = []
    for row in rows:
        try:
            samples.append(_sample(row.cells, decimal_mark, device))
        except ValueError as error:
            raise MapperError(f"{path}, line {row.line}: {error}") from None
    return samples


def _rows(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    for cells in reader:
        if any(stripped := [cell.strip().strip("\ufeff\u200b") for cell in cells]):
            yield reader.line_num, stripped


def _field_of(heading: str) -> str | None:
    return _HEADINGS.get(re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", heading).lower()))


def _find_header(text: str, path: Path) -> tuple[str, int, list[str]]:
    """The delimiter, the line and the cells of the row that names the most fields."""
    candidates = [
        (delimiter, line, cells)
        for delimiter in _DELIMITERS
        for line, cells in itertools.islice(_rows(text[: 1 << 16], delimiter), _MOST_TITLE_ROWS)
    ]
    delimiter, line, cells = max(candidates, key=lambda row: len({*map(_field_of, row[2]), None}), default=("", 0, []))
    found = [field for field in map(_field_of, cells) if field]
    if len(found) < 2:
        raise MapperError(f"{path} has no header. Begin it with this line: {','.join(FIELDS)}")
    for field in FIELDS:
        if found.count(field) > 1:
            raise MapperError(f"{path}, line {line}: two columns are headed {field}. Remove one.")
        if field not in found:
            near = next((cell for cell in cells if not _field_of(cell) and suggestion(cell, [field])), None)
            hint = f" Is {near!r} meant to be it?" if near else ""
            raise MapperError(f"{path}, line {line}: no column is headed {field}.{hint} Use: {','.join(FIELDS)}")
    return delimiter, line, cells


def _data_rows(text: str, delimiter: str, header_line: int, header: list[str], path: Path) -> Iterator[_Row]:
    fields = [_field_of(cell) for cell in header]
    places = [fields.index(field) for field in FIELDS]
    for line, cells in _rows(text, delimiter):
        if line <= header_line or cells == header or (cells[0].startswith("#") and not any(cells[1:])):
            continue
        if len(cells) <= max(places) or any(cells[len(header) :]):
            raise MapperError(
                f"{path}, line {line}: it has {len(cells)} cells, and the header has {len(header)}. "
                f"Give every cell, put one that holds {delimiter!r} in quotes, and remove rows that are no samples."
            )
        yield _Row(line, tuple(cells[place] for place in places))


def _plain_rate(cell: str) -> str:
    return _SPACED_THOUSANDS.sub("", _UNIT.sub("", unicodedata.normalize("NFKC", cell)))


def _decimal_mark(rows: Sequence[_Row], delimiter: str, path: Path) -> str:
    """That of the first rate which leaves no doubt. 1.234 and 1,234 could each be read two ways."""
    doubtful = None
    for row in rows:
        rate = _plain_rate(row.cells[-1])
        marks = re.findall("[.,]", rate)
        if _COULD_BE_THOUSANDS.fullmatch(rate):
            doubtful = doubtful or row
        elif marks and marks.count(marks[-1]) == 1:
            return str(marks[-1])
    if doubtful and ("," in doubtful.cells[-1] or delimiter == ";"):
        raise MapperError(
            f"{path}, line {doubtful.line}: {doubtful.cells[-1]!r} could have decimals or a thousands separator. "
            "Save the rates without thousands separators, and with other than three decimals."
        )
    return "."


def _sample(cells: tuple[str, ...], decimal_mark: str, device: Device) -> Sample:
    inference, layer, column, channel, direction, rate = cells
    if not layer:
        raise ValueError("the layer is empty. Give its name or number.")
    if direction.lower() not in _DIRECTIONS:
        raise ValueError(f"the direction is {direction!r}. Write read or write.")
    sample = Sample(
        _whole(inference, "inference"),
        unicodedata.normalize("NFC", layer),
        _whole(column, "column"),
        _whole(channel, "channel"),
        _DIRECTIONS[direction.lower()],
        _rate(rate, decimal_mark),
    )
    if sample.column >= device.columns or sample.channel >= device.interface_dma.channels:
        raise ValueError(
            f"the {device.name} has no channel {sample.column}:{sample.channel}. Its columns are 0 to "
            f"{device.columns - 1} and their channels 0 to {device.interface_dma.channels - 1}. Check the IP."
        )
    return sample


def _whole(cell: str, field: str) -> int:
    if found := _WHOLE.fullmatch(cell):
        return int(found[1])
    raise ValueError(f"the {field} is {cell!r}. Write a whole number from 0.")


def _rate(cell: str, decimal_mark: str) -> float:
    mark, separator = re.escape(decimal_mark), re.escape("," if decimal_mark == "." else ".")
    plain, value = _plain_rate(cell), math.inf
    if re.fullmatch(rf"\+?(?={mark}?\d)(\d*|[1-9]\d{{0,2}}({separator}\d{{3}})+)({mark}\d*)?([eE][+-]?\d+)?", plain):
        value = float(re.sub(separator, "", plain).replace(",", "."))
    if value > _MOST_MB_S:
        raise ValueError(f"the MB/s is {cell!r}. Write a number such as 1234{decimal_mark}5, or 0 for an idle channel.")
    return value
