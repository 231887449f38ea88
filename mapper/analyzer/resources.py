"""What the page asks for by name. A server answers as it is asked, and an exported page holds every answer."""

from collections.abc import Callable, Iterator, Sequence
from typing import Final

import msgspec

from mapper.analyzer.diagrams import STAGES, diagram
from mapper.analyzer.dumps import Dump
from mapper.analyzer.layout import lay_out
from mapper.analyzer.libraries import plotly_path
from mapper.analyzer.library import Entry, Library
from mapper.analyzer.ready import QUESTIONS, ready_answer
from snapshot_format.details import encode_details

_INDEX: Final = "index.json"
_QUESTIONS: Final = "questions.json"
CHAT: Final = "chat.json"
"""Says where free text goes. A server that has an endpoint answers it; here it is null."""
PLOTLY: Final = "plotly.js"
_DUMP_PARTS: Final = {"details.json": None} | {f"{stage}.json": stage for stage in STAGES}
_COMPARISONS_EXPORTED: Final = 8
"""For each dump. All pairs would grow with the square of their number."""


class Resources:
    """An answer is `DIGEST/ask/QUERY.json`. With another dump or a board's samples, QUERY ends in `-DIGEST`."""

    def __init__(self, find: Callable[[], Sequence[Dump]]) -> None:
        self.library = Library(find)

    def entries(self) -> list[Entry]:
        """Looks again each time, so that reloading the page shows a new compile."""
        return self.library.refresh()

    def names(self) -> list[str]:
        entries = [entry for entry in self.entries() if entry.digest]
        parts = (f"{entry.digest}/{part}" for entry in entries for part in _DUMP_PARTS)
        answers = (f"{entry.digest}/ask/{name}.json" for entry in entries for name in _answer_names(entry, entries))
        return [_INDEX, PLOTLY, _QUESTIONS, CHAT, *dict.fromkeys([*parts, *answers])]

    def read(self, name: str) -> bytes | None:
        """None if nothing has that name. A name is never used as a path."""
        if name == _INDEX:
            return msgspec.json.encode(self.entries())
        if name == PLOTLY:
            return plotly_path().read_bytes()
        if name in (_QUESTIONS, CHAT):
            return msgspec.json.encode(None if name == CHAT else list(QUESTIONS.values()))
        digest, _, part = name.partition("/")
        dumps = {entry.digest: entry.name for entry in self.library.entries}
        if digest not in dumps:
            return None
        if part.startswith("ask/") and part.endswith(".json"):
            return self._answer(dumps[digest], part.removeprefix("ask/").removesuffix(".json"))
        if part not in _DUMP_PARTS:
            return None
        details, stage = self.library.details(dumps[digest]), _DUMP_PARTS[part]
        return msgspec.json.encode(lay_out(diagram(details, stage))) if stage else encode_details(details)

    def _answer(self, dump: str, name: str) -> bytes | None:
        query, _, digest = name.partition("-")
        if (question := QUESTIONS.get(query)) is None:
            return None
        entries = self.library.entries
        files: dict[str | None, str | None] = {entry.digest: entry.name for entry in entries}
        if question.takes != "other":
            files = {"": None, **{each.digest: each.name for entry in entries for each in entry.samples}}
        return ready_answer(self.library, question, dump, files[digest]) if digest in files else None


def _answer_names(entry: Entry, entries: Sequence[Entry]) -> Iterator[str]:
    def unlikeness(other: Entry) -> list[bool]:
        return [getattr(other.summary, key) != getattr(entry.summary, key) for key in ("network", "ip")]

    others = dict.fromkeys(each.digest for each in sorted(entries, key=unlikeness) if each.digest != entry.digest)
    for question in QUESTIONS.values():
        if question.takes == "other":
            yield from (f"{question.query}-{digest}" for digest in list(others)[:_COMPARISONS_EXPORTED])
            continue
        yield question.query
        if question.takes == "samples":
            yield from (f"{question.query}-{each.digest}" for each in entry.samples)
