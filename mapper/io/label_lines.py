"""The lines of a label or gold file, whether it was typed, dumped from Python or saved by a spreadsheet."""

import ast
import csv
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Final

from mapper.errors import MapperError
from mapper.io.user_files import read_text

_FILE_WORDS: Final = "file|image|path"
_NUMBER_WORDS: Final = "index|idx|id|no|number|sample"
_CLASS_WORDS: Final = "label|name|class|category|gold|target|truth"


@dataclass(frozen=True)
class Line:
    number: int
    text: str


def read_lines(path: Path) -> list[Line]:
    """The lines that hold something. A table under a header becomes lines of a key, a tab and a class."""
    text = read_text(path)
    lines = _listed(text)
    if lines is not None:
        return lines
    lines = [Line(number, each) for number, each in enumerate(text.split("\n"), 1)]
    lines = [line for line in lines if bare(line.text) and not re.match(r"# |sep=", line.text)]
    try:
        return _table(lines) or [Line(line.number, bare(line.text)) for line in lines]
    except csv.Error as error:
        raise MapperError(f"{path} cannot be read as a table: {error}. Give one class a line.") from None


def is_header(text: str) -> bool:
    return _is_made_of(f"{_FILE_WORDS}|{_NUMBER_WORDS}|{_CLASS_WORDS}", text)


def bare(text: str) -> str:
    """Without the quotes and the empty cells that a spreadsheet adds."""
    text = text.replace("\xa0", " ").strip(" \t,;")
    quoted = re.fullmatch(r"""(["'])((?:(?!\1).)*)\1""", text)
    return quoted[2].strip() if quoted else text


def _is_made_of(words: str, text: str) -> bool:
    return bool(re.fullmatch(rf"[\W_]*(({words})(e?s)?[\W_]*)+", text, re.IGNORECASE))


def _listed(text: str) -> list[Line] | None:
    """A JSON or Python list of classes, or such a mapping from keys to classes."""
    try:
        listed = ast.literal_eval(text.strip())
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        return None
    if isinstance(listed, dict):
        texts = [f"{key}\t{_joined(value)}" for key, value in listed.items()]
    elif isinstance(listed, list):
        texts = [_joined(value) for value in listed]
    else:
        return None
    return [Line(number, each) for number, each in enumerate(texts, 1)]


def _joined(value: object) -> str:
    return " ".join(map(str, value)) if isinstance(value, list) else str(value)


def _table(lines: list[Line]) -> list[Line] | None:
    """None unless the first line names a column of keys and one of classes."""
    if not lines:
        return None
    delimiter = max(",;\t", key=lines[0].text.count)
    header = _cells(lines[0], delimiter)
    named = [column for column, cell in enumerate(header) if is_header(cell)]

    def holding(words: str) -> list[int]:
        return [column for column in named if re.search(words, header[column], re.IGNORECASE)]

    keys = holding(_FILE_WORDS) or holding(_NUMBER_WORDS)
    classes = [column for column in holding(_CLASS_WORDS) if column not in keys[:1]]
    if not keys or not classes:
        return None
    rows = ((line.number, _cells(line, delimiter) + [""] * len(header)) for line in lines[1:])
    return [Line(number, f"{cells[keys[0]]}\t{cells[classes[0]]}") for number, cells in rows]


def _cells(line: Line, delimiter: str) -> list[str]:
    return [bare(cell) for cell in next(csv.reader([line.text], delimiter=delimiter, skipinitialspace=True))]
