"""How a strategy is written: `NAME` or `FILE.py:FUNCTION`, with any parameters after it as in a Python call."""

import ast
import os
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Final, Self

from mapper.errors import MapperError

_MOST_LETTERS: Final = 2000
_DEFAULT_FUNCTION: Final = "place"
FILE_FORM: Final = "FILE.py:FUNCTION, or with parameters 'FILE.py:FUNCTION(depth=8, order=\"wide\")'"
_IN_FILE: Final = re.compile(r"(.+?\.py)\s*(?::\s*(\w+))?\s*(\(.*\))?", re.DOTALL | re.IGNORECASE)
_BY_NAME: Final = re.compile(r"([^(]*)(\(.*)?", re.DOTALL)
_PIECE: Final = re.compile(r"""(?<!\w)(["'])(?:\\.|(?!\1)[^\\])*\1|.""", re.DOTALL)
"""A quoted text, or else one letter."""


@dataclass(frozen=True)
class StrategyCall:
    """Its `str` is the one spelling that options, summaries and tables hold."""

    name: str
    """Of a strategy, or of a function in `file`."""
    file: Path | None = None
    arguments: tuple[tuple[str, str], ...] = ()
    """Each parameter's name, and its value as a Python literal."""

    @classmethod
    def read(cls, text: str) -> Self:
        """It reads no file, and runs nothing."""
        text = text.strip()
        if len(text) > _MOST_LETTERS:
            raise MapperError(f"the strategy is over {_MOST_LETTERS} letters long. Put long values in its file.")
        if found := _IN_FILE.fullmatch(text):
            if not found[1].isprintable():
                raise MapperError(f"{found[1]!r} has letters that a table cannot show. Rename the file.")
            file = Path(os.path.expanduser(found[1]))  # noqa: PTH111 (it leaves an unknown ~user alone)
            return cls(found[2] or _DEFAULT_FUNCTION, file, _arguments(found[3]))
        found = _BY_NAME.fullmatch(text)
        assert found
        if ".py" in found[1].lower() or "=" in found[1]:
            raise MapperError(f"{text!r} is not a strategy. Write {FILE_FORM}.")
        return cls(found[1].strip(), None, _arguments(found[2]))

    def __str__(self) -> str:
        arguments = ", ".join(f"{name}={literal}" for name, literal in self.arguments)
        return (f"{self.file}:" if self.file else "") + self.name + (f"({arguments})" if arguments else "")

    def values(self) -> dict[str, object]:
        """New ones each time, since a strategy may change them."""
        return {name: ast.literal_eval(literal) for name, literal in self.arguments}

    def in_folder(self, folder: Path) -> Self:
        """With its file in another folder."""
        return replace(self, file=self.file and folder / self.file.name)


def require_bare_name(text: str, origin: str) -> None:
    """For a setting that mapper picks up by itself, which may be someone else's."""
    if ".py" in text.lower() or "(" in text:
        raise MapperError(
            f"{origin}: {text!r} is more than a strategy's name, and mapper runs no file and passes no parameter "
            "that it finds there. If you trust it, remove it there and give it with --strategy."
        )


def split_strategies(text: str) -> list[str]:
    """At the commas, except among parameters or in the name of a file that exists."""
    found = _IN_FILE.fullmatch(text) if len(text) <= _MOST_LETTERS else None
    if found and "," in found[1] and os.path.isfile(found[1]):  # noqa: PTH113 (it takes any name)
        return [text]
    words, depth = [""], 0
    for piece in (found[0] for found in _PIECE.finditer(text)):
        depth += (piece == "(") - (piece == ")")
        if piece == "," and depth <= 0:
            words.append("")
        else:
            words[-1] += piece
    return words


def _arguments(text: str | None) -> tuple[tuple[str, str], ...]:
    """Sorted, so that one call has one name."""
    if text is None:
        return ()
    try:
        call = ast.parse(f"place{text}", mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        call = None
    if not (
        isinstance(call, ast.Call)
        and isinstance(call.func, ast.Name)
        and not call.args
        and all(each.arg for each in call.keywords)
    ):
        raise MapperError(f'the parameters {text} cannot be read. Name each, as in (depth=8, order="wide").')
    literals: dict[str, str] = {}
    for each in call.keywords:
        name, literal = str(each.arg), ast.unparse(each.value)
        try:
            ast.literal_eval(each.value)
        except (ValueError, TypeError, RecursionError):
            raise MapperError(
                f"{name}={literal} is not a plain value. Write a number, True, False, None, a text in quotes, or a "
                "list of those; and put the whole strategy in quotes of the other kind, for the shell."
            ) from None
        if name in literals:
            raise MapperError(f"the parameter {name} is given twice. Remove one.")
        literals[name] = literal
    return tuple(sorted(literals.items()))
