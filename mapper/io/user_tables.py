"""The one reader of CSV, as people and spreadsheets save it: any delimiter, titles, empty rows, decimal commas."""

import csv
import io
import itertools
import math
import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Final, NamedTuple, TypeVar

from mapper.errors import MapperError
from mapper.io.user_files import read_text, suggestion

MOST_TITLE_ROWS: Final = 50
_DELIMITERS: Final = ",;\t|"
_WHOLE: Final = re.compile(r"\+?(\d{1,15})(?:[.,]0{1,2})?")
_COULD_BE_THOUSANDS: Final = re.compile(r"\+?[1-9]\d{0,2}[.,]\d{3}")
_SPACED_THOUSANDS: Final = re.compile(r"(?<=\d)[ '\u2019](?=\d{3}(?!\d))")

_Record = TypeVar("_Record")


class CsvRow(NamedTuple):
    line: int
    cells: list[str]


@dataclass(frozen=True)
class CsvTable:
    path: Path
    delimiter: str
    header: CsvRow
    rows: Sequence[CsvRow]

    def records(self, parse: Callable[[list[str]], _Record]) -> list[_Record]:
        """One for each row. An error of `parse` is given the row's line."""
        records = []
        for line, cells in self.rows:
            try:
                records.append(parse(cells))
            except MapperError as error:
                raise MapperError(f"{self.path}, line {line}: {error}") from None
        return records

    def decimal_mark(self, column: int, unit: str) -> str:
        """That of the column's first number which leaves no doubt. 1.234 and 1,234 could each be read two ways."""
        doubtful = None
        for row in self.rows:
            number = _plain_number(row.cells[column], unit)
            marks = re.findall("[.,]", number)
            if _COULD_BE_THOUSANDS.fullmatch(number):
                doubtful = doubtful or row
            elif marks and marks.count(marks[-1]) == 1:
                return str(marks[-1])
        if doubtful and ("," in doubtful.cells[column] or self.delimiter == ";"):
            raise MapperError(
                f"{self.path}, line {doubtful.line}: {doubtful.cells[column]!r} could have decimals or a thousands "
                "separator. Save the numbers without thousands separators, and with other than three decimals."
            )
        return "."


def find_table(text: str, path: Path, score: Callable[[list[str]], int]) -> CsvTable | None:
    """The rows under the header, which is the early row whose cells score highest. None if none scores above 0."""
    try:
        early_rows = [
            (delimiter, row)
            for delimiter in _DELIMITERS
            for row in itertools.islice(_rows(text[: 1 << 16], delimiter), MOST_TITLE_ROWS)
            if score(row.cells) > 0
        ]
        if not early_rows:
            return None
        delimiter, header = max(early_rows, key=lambda each: score(each[1].cells))
        rows = [row for row in _rows(text, delimiter) if _is_data(row, header)]
    except csv.Error as error:
        raise MapperError(f"{path} is not valid CSV: {error}. Check its quotes.") from None
    return CsvTable(path, delimiter, header, rows)


def read_table(
    path: Path, wanted: Sequence[str], headings: Mapping[str, str], optional: Sequence[str] = ()
) -> CsvTable:
    """Its rows hold the `wanted` fields and then the `optional` ones, which are empty if they have no column.

    `headings` maps a heading's letters, in lower case, to its field.
    """

    def field_of(heading: str) -> str | None:
        return headings.get(re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", heading).lower()))

    table = find_table(read_text(path), path, lambda cells: len(set(map(field_of, cells)) - {None}) - 1)
    if table is None:
        raise MapperError(f"{path} has no header. Begin it with this line: {','.join(wanted)}")
    line, header = table.header
    found = list(map(field_of, header))
    for field in (*wanted, *optional):
        if found.count(field) > 1:
            raise MapperError(f"{path}, line {line}: two columns are headed {field}. Remove one.")
        if field not in found:
            near = next((cell for cell in header if not field_of(cell) and suggestion(cell, [field])), None)
            if field in optional and not near:
                continue
            hint = f" Is {near!r} meant to be it?" if near else ""
            raise MapperError(f"{path}, line {line}: no column is headed {field}.{hint} Use: {','.join(wanted)}")
    columns = [found.index(field) if field in found else None for field in (*wanted, *optional)]
    for line, cells in table.rows:
        if len(cells) <= max(map(found.index, wanted)) or any(cells[len(header) :]):
            raise MapperError(
                f"{path}, line {line}: it has {len(cells)} cells, and the header has {len(header)}. "
                f"Give every cell, put one that holds {table.delimiter!r} in quotes, and remove rows that are not data."
            )
    rows = [
        CsvRow(line, [cells[at] if at is not None and at < len(cells) else "" for at in columns])
        for line, cells in table.rows
    ]
    return replace(table, rows=rows)


def whole_number(cell: str, field: str) -> int:
    if found := _WHOLE.fullmatch(cell):
        return int(found[1])
    raise MapperError(f"the {field} is {cell!r}. Write a whole number from 0.")


def decimal_number(cell: str, unit: str, decimal_mark: str) -> float:
    """NaN unless the cell holds a number from 0 up, with or without its unit."""
    mark, separator = re.escape(decimal_mark), re.escape("," if decimal_mark == "." else ".")
    plain = _plain_number(cell, unit)
    if re.fullmatch(rf"\+?(?={mark}?\d)(\d*|[1-9]\d{{0,2}}({separator}\d{{3}})+)({mark}\d*)?([eE][+-]?\d+)?", plain):
        return float(re.sub(separator, "", plain).replace(",", "."))
    return math.nan


def _plain_number(cell: str, unit: str) -> str:
    return _SPACED_THOUSANDS.sub("", unicodedata.normalize("NFKC", cell).lower().removesuffix(unit.lower()).rstrip())


def _rows(text: str, delimiter: str) -> Iterator[CsvRow]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    for cells in reader:
        if any(stripped := [cell.strip().strip("\ufeff\u200b") for cell in cells]):
            yield CsvRow(reader.line_num, stripped)


def _is_data(row: CsvRow, header: CsvRow) -> bool:
    is_comment = row.cells[0].startswith("#") and not any(row.cells[1:])
    return row.line > header.line and row.cells != header.cells and not is_comment
