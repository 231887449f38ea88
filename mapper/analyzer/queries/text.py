"""Sentences in which the names of layers, channels and nodes stay apart, so that the page can link them."""

import re
from collections.abc import Iterable, Sequence
from typing import Final

from mapper.report.profile.wording import time_text

_NAMED_IN_A_SENTENCE: Final = 3


class Link:
    """A name, with the page's selection key for it in the compile of that digest. A board's layer may have no key."""

    __slots__ = ("digest", "key", "name")

    def __init__(self, name: str, key: str | None = None, digest: str | None = None) -> None:
        self.name, self.key, self.digest = name, key, digest


class Text:
    """Its parts, one after another."""

    __slots__ = ("parts",)

    def __init__(self, *parts: "Phrase") -> None:
        self.parts: tuple[str | Link, ...] = tuple(
            each for part in parts for each in (part.parts if isinstance(part, Text) else [part]) if each
        )


Phrase = str | Link | Text


def joined(separator: str, phrases: Iterable[Phrase]) -> Text:
    filled = [text for text in map(Text, phrases) if text.parts]
    return Text(*(Text(separator if index else "", text) for index, text in enumerate(filled)))


def sentences(*phrases: Phrase) -> Text:
    """Empty ones are left out."""
    return joined(" ", phrases)


def lines(*phrases: Phrase) -> Text:
    return joined("\n", phrases)


def listing(phrases: Sequence[Phrase], most: int = _NAMED_IN_A_SENTENCE) -> Text:
    """`a, b and c`, or `a, b, c and 5 more`."""
    shown = [*phrases[:most], f"{len(phrases) - most:,} more"] if len(phrases) > most else phrases
    return joined(" and ", [joined(", ", shown[:-1]), *shown[-1:]])


def with_links(text: str, links: Iterable[Link]) -> Text:
    """Links each name where it stands as a whole. One of digits alone could be a figure, and is left."""
    by_name = {link.name: link for link in links if link.name in text and re.search(r"[^\d.,\s]", link.name)}
    if not by_name:
        return Text(text)
    names = "|".join(map(re.escape, sorted(by_name, key=len, reverse=True)))
    parts = re.split(rf"(?<![\w/])(?<!\w\.)({names})(?![\w/]|\.\w)", text)
    return Text(*(by_name[part] if index % 2 else part for index, part in enumerate(parts)))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def duration(time_us: float) -> str:
    size = abs(time_us)
    return time_text(size / 1000) if size >= 1000 else f"{size:.{2 if 0 < size < 1 else 1}f} µs"


def percent(part: float, whole: float) -> float:
    return round(100 * part / whole, 2) if whole else 0.0
