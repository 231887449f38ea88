"""Reads CSV files as people and spreadsheets save them."""

import csv
import io
import itertools
import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Final, NamedTuple

from mapper.errors import MapperError
from mapper.io.user_files import read_text, suggestion

_DELIMITERS: Final = ",;\t|"
_MOST_TITLE_ROWS: Final = 50
_WHOLE: Final = re.compile(r"\+?(\d{1,15})(?:[.,]0{1,2})?")
COULD_BE_THOUSANDS: Final = re.compile(r"\+?[1-9]\d{0,2}[.,]\d{3}")

_FieldOf = Callable[[str], str | None]


class Row(NamedTuple):
    line: int
    cells: tuple[str, ...]
    """In the order in which the fields were asked for."""


def read_table(path: Path, wanted: Sequence[str], headings: Mapping[str, str]) -> tuple[str, list[Row]]:
    """The delimiter and the rows. `headings` maps a heading's letters, in lower case, to its field."""

    def field_of(heading: str) -> str | None:
        return headings.get(re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", heading).lower()))

    text = read_text(path)
    try:
        delimiter, header_line, header = _find_header(text, path, wanted, field_of)
        places = [list(map(field_of, header)).index(field) for field in wanted]
        return delimiter, list(_data_rows(text, delimiter, header_line, header, places, path))
    except csv.Error as error:
        raise MapperError(f"{path} is not valid CSV: {error}. Check its quotes.") from None


def whole_number(cell: str, field: str) -> int:
    if found := _WHOLE.fullmatch(cell):
        return int(found[1])
    raise ValueError(f"the {field} is {cell!r}. Write a whole number from 0.")


def _rows(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    for cells in reader:
        if any(stripped := [cell.strip().strip("\ufeff\u200b") for cell in cells]):
            yield reader.line_num, stripped


def _find_header(text: str, path: Path, wanted: Sequence[str], field_of: _FieldOf) -> tuple[str, int, list[str]]:
    """The delimiter, the line and the cells of the row that names the most fields."""
    candidates = [
        (delimiter, line, cells)
        for delimiter in _DELIMITERS
        for line, cells in itertools.islice(_rows(text[: 1 << 16], delimiter), _MOST_TITLE_ROWS)
    ]
    delimiter, line, cells = max(candidates, key=lambda row: len({*map(field_of, row[2]), None}), default=("", 0, []))
    found = [field for field in map(field_of, cells) if field]
    if len(found) < 2:
        raise MapperError(f"{path} has no header. Begin it with this line: {','.join(wanted)}")
    for field in wanted:
        if found.count(field) > 1:
            raise MapperError(f"{path}, line {line}: two columns are headed {field}. Remove one.")
        if field not in found:
            near = next((cell for cell in cells if not field_of(cell) and suggestion(cell, [field])), None)
            hint = f" Is {near!r} meant to be it?" if near else ""
            raise MapperError(f"{path}, line {line}: no column is headed {field}.{hint} Use: {','.join(wanted)}")
    return delimiter, line, cells


def _data_rows(
    text: str, delimiter: str, header_line: int, header: list[str], places: list[int], path: Path
) -> Iterator[Row]:
    for line, cells in _rows(text, delimiter):
        if line <= header_line or cells == header or (cells[0].startswith("#") and not any(cells[1:])):
            continue
        if len(cells) <= max(places) or any(cells[len(header) :]):
            raise MapperError(
                f"{path}, line {line}: it has {len(cells)} cells, and the header has {len(header)}. "
                f"Give every cell, put one that holds {delimiter!r} in quotes, and remove rows that are no data."
            )
        yield Row(line, tuple(cells[place] for place in places))
