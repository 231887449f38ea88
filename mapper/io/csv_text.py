"""CSV in which text stays text when a spreadsheet opens it."""

import csv
import io
from collections.abc import Iterable, Sequence
from typing import Final

_FORMULA_STARTS: Final = ("=", "+", "-", "@", "\uff1d", "\uff0b", "\uff0d", "\uff20")
"""Also in their full-width forms."""


def csv_text(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Numbers are written bare and None as empty. Text is quoted, after an apostrophe if it could be a formula.

    The quotes keep a spreadsheet that splits on semicolons or tabs from finding a formula inside a cell.
    """
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerow(map(_cell, header))
    csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC).writerows(map(_cell, row) for row in rows)
    return text.getvalue()


def _cell(value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    if value is None or isinstance(value, int | float):
        return value
    text = str(value).replace("\0", "\\x00")
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) or text.startswith(("\t", "\r", "\n")) else text
