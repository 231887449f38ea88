"""Tables and pages in which a user's text stays text."""

import re
from collections.abc import Iterable, Sequence
from typing import Final, NamedTuple
from xml.etree import ElementTree

_NOT_IN_XML: Final = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")
_MARKDOWN_SYNTAX: Final = re.compile(r"[\\`*\[\]|~$@#]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")
"""An underscore inside a word does not mark emphasis. The last two would start a link."""


class Heading(NamedTuple):
    text: str
    is_number: bool = False


class TextTable(NamedTuple):
    """Text ready to show, with the sentences that belong under it."""

    headings: tuple[Heading, ...]
    rows: tuple[tuple[str, ...], ...]
    notes: tuple[str, ...] = ()


def visible(text: str) -> str:
    """`text` with the characters that XML forbids spelt out."""
    return _NOT_IN_XML.sub(lambda found: ascii(found[0])[1:-1], text)


def element(parent: ElementTree.Element | None, tag: str, text: str = "", **attributes: object) -> ElementTree.Element:
    """A new last child. In an attribute's name `_` stands for `-`, and a trailing one is dropped."""
    values = {
        name.rstrip("_").replace("_", "-"): f"{value:.1f}" if isinstance(value, float) else visible(str(value))
        for name, value in attributes.items()
    }
    child = ElementTree.Element(tag, values) if parent is None else ElementTree.SubElement(parent, tag, values)
    child.text = visible(text) or None
    return child


def html_page(title: str, style: str, content: Iterable[ElementTree.Element]) -> str:
    page = element(None, "html", lang="en")
    head = element(page, "head")
    element(head, "meta", charset="utf-8")
    element(head, "meta", name="viewport", content="width=device-width, initial-scale=1")
    element(head, "title", title)
    element(head, "style", style)
    element(page, "body").extend(content)
    return f"<!doctype html>\n{ElementTree.tostring(page, encoding='unicode', method='html')}\n"


def markdown_text(text: str) -> str:
    """One line."""
    escaped = _MARKDOWN_SYNTAX.sub(r"\\\g<0>", " ".join(visible(text).split()))
    return escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def markdown_table(table: TextTable) -> str:
    lines = [
        _markdown_row([markdown_text(heading.text) for heading in table.headings]),
        _markdown_row(["---:" if heading.is_number else "---" for heading in table.headings]),
        *(_markdown_row([markdown_text(cell) for cell in row]) for row in table.rows),
        *(f"\n{markdown_text(note)}" for note in table.notes),
    ]
    return "\n".join(lines) + "\n"


def _markdown_row(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |"
