"""Reading text and TOML as people save them, and suggesting what a misspelt word meant."""

import codecs
import difflib
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Final, TypeVar

import msgspec

from mapper.errors import MapperError

MAX_TEXT_BYTES: Final = 64 << 20

_Record = TypeVar("_Record", bound=msgspec.Struct)


def suggestion(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest choice, with a space before it; empty if none is near."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    nearest = difflib.get_close_matches(word.lower()[:200], by_lower_case, n=1)
    return f" Did you mean {by_lower_case[nearest[0]]}?" if nearest else ""


def choose(word: str, choices: Iterable[str], what: str) -> str:
    """The choice that `word` spells in any letter case, with `-` for `_`."""
    choices = tuple(choices)
    for choice in choices:
        if plain_spelling(choice) == plain_spelling(word):
            return choice
    raise MapperError(f"unknown {what} {word!r}.{suggestion(word, choices)} Choose from: {', '.join(choices)}.")


def read_text(path: Path) -> str:
    """A file's text without its byte order mark, with every line ending as a newline."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_TEXT_BYTES + 1)
    except OSError as error:
        raise MapperError(f"cannot read {path}: {error.strerror}. Check the path.") from None
    if len(data) > MAX_TEXT_BYTES:
        raise MapperError(f"{path} is over {MAX_TEXT_BYTES >> 20} MB. Check that it is the text file you meant.")
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise MapperError(f"{path} is not UTF-8 text (line {line}). Save it as UTF-8.") from None
    if "\0" in text:
        raise MapperError(f"{path} is not UTF-8 text: it holds zero bytes. Save it as UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise MapperError(f"{path} is not valid TOML: {error}. Correct that line.") from None


def match_keys(table: dict[str, Any], record: type[msgspec.Struct], where: str, prefix: str = "") -> dict[str, Any]:
    """`table` with its keys, and those of the records inside it, spelt as `record` spells them."""
    fields = {plain_spelling(field.encode_name): field for field in msgspec.structs.fields(record)}
    matched: dict[str, Any] = {}
    for key, value in table.items():
        field = fields.get(plain_spelling(key))
        if field is None:
            names = [each.encode_name for each in fields.values()]
            cure = suggestion(key, names) or f" The keys there are: {', '.join(names)}."
            raise MapperError(f"{where}: unknown key {prefix + key!r}.{cure}")
        if field.encode_name in matched:
            raise MapperError(f"{where}: the key {prefix + field.encode_name!r} is given twice. Remove one.")
        if isinstance(value, dict) and isinstance(field.type, type) and issubclass(field.type, msgspec.Struct):
            value = match_keys(value, field.type, where, f"{prefix}{key}.")
        matched[field.encode_name] = value
    return matched


def convert(table: dict[str, Any], record: type[_Record], where: str) -> _Record:
    try:
        return msgspec.convert(match_keys(table, record, where), record)
    except msgspec.ValidationError as error:
        raise MapperError(f"{where}: {str(error).replace('$.', '')}. Correct that key.") from None


def plain_spelling(word: str) -> str:
    return word.strip().lower().replace("-", "_")
