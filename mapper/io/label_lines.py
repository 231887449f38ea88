"""The lines of a label or gold file, whether it was typed, dumped from Python or saved by a spreadsheet."""

import ast
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Final

from mapper.errors import MapperError
from mapper.io.user_files import read_text
from mapper.io.user_tables import find_table

_FILE_WORDS: Final = "file|image|path"
_NUMBER_WORDS: Final = "index|idx|id|no|number|sample"
_CLASS_WORDS: Final = "label|name|class|category|gold|target|truth"


@dataclass(frozen=True)
class LabelLine:
    number: int
    text: str


def read_lines(path: Path) -> list[LabelLine]:
    """The lines that hold something. A table under a header becomes lines of a key, a tab and a class."""
    text = read_text(path)
    if (lines := _listed(text)) is not None:
        return lines
    text = re.sub(r"(?m)^(# |sep=).*", "", text)
    table = find_table(text, path, lambda cells: bool(_columns(cells)))
    if table is None:
        return [LabelLine(number, bare(each)) for number, each in enumerate(text.split("\n"), 1) if bare(each)]
    columns = _columns(table.header.cells)
    rows = [(line, cells + [""] * len(table.header.cells)) for line, cells in table.rows]
    if rows and not any(cells[columns[1]] for _, cells in rows):
        raise MapperError(f"{path} has nothing under {table.header.cells[columns[1]]!r}. Give each row's class there.")
    return [
        LabelLine(line, "\t".join(bare(cells[each]).replace("\n", " ") for each in columns)) for line, cells in rows
    ]


def is_header(text: str) -> bool:
    words = f"{_FILE_WORDS}|{_NUMBER_WORDS}|{_CLASS_WORDS}"
    return bool(re.fullmatch(rf"[\W_]*(({words})(e?s)?[\W_]*)+", text, re.IGNORECASE))


def bare(text: str) -> str:
    """Without the quotes and the empty cells that a spreadsheet adds."""
    text = text.replace("\xa0", " ").strip(" \t,;")
    quoted = re.fullmatch(r"""(["'])((?:(?!\1).)*)\1""", text)
    return quoted[2].strip() if quoted else text


def _listed(text: str) -> list[LabelLine] | None:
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
    return [LabelLine(number, each) for number, each in enumerate(texts, 1)]


def _joined(value: object) -> str:
    return " ".join(map(str, value)) if isinstance(value, list) else str(value)


def _columns(header: list[str]) -> tuple[int, ...]:
    """That of the keys and that of the classes. Empty unless the header names both."""
    named = [column for column, cell in enumerate(header) if is_header(cell)]

    def holding(words: str) -> list[int]:
        return [column for column in named if re.search(words, header[column], re.IGNORECASE)]

    keys = holding(_FILE_WORDS) or holding(_NUMBER_WORDS)
    classes = [column for column in holding(_CLASS_WORDS) if column not in keys[:1]]
    return (keys[0], classes[0]) if keys and classes else ()
