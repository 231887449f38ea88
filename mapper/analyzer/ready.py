"""The Ask pane's ready questions, and answers in the form that the page draws."""

import sys
from typing import Final

import msgspec

from mapper.analyzer.library import Library
from mapper.analyzer.queries.advice import Advice, Bounds
from mapper.analyzer.queries.bandwidth import ChannelStatistics, Correlations
from mapper.analyzer.queries.comparison import Compare
from mapper.analyzer.queries.ddr import DdrLimit
from mapper.analyzer.queries.fallbacks import CpuFallbacks
from mapper.analyzer.queries.layers import Layers
from mapper.analyzer.queries.query import CompileQuery, RatesQuery
from mapper.analyzer.queries.recurrence import ChannelMinimum, Repeatability
from mapper.analyzer.queries.text import Link, Text
from mapper.errors import MapperError
from snapshot_format.record import Record

_QUESTIONS: Final[dict[type[CompileQuery], str]] = {
    Advice: "What should I try first?",
    Layers: "Which layers take the most time?",
    Bounds: "Which layers are bound by memory, and which by compute?",
    CpuFallbacks: "Why did a node fall to the CPU?",
    Compare: "What changed since another compile, and why is one faster?",
    DdrLimit: "Does DDR limit this model?",
    ChannelStatistics: "What is the bandwidth on each column and channel?",
    ChannelMinimum: "Which layer causes a channel's minimum, and every time?",
    Repeatability: "Are layers that share a channel repeatably fast or slow?",
    Correlations: "Which channels are slow together?",
}
_BY_NAME: Final = {query.name(): query for query in _QUESTIONS}


class Question(Record, frozen=True):
    query: str
    text: str
    takes: str | None
    """The argument that names another file: `other`, which it needs, or `samples`, which it may have."""


QUESTIONS: Final = {
    query.name(): Question(
        query.name(), text, "other" if query is Compare else "samples" if issubclass(query, RatesQuery) else None
    )
    for query, text in _QUESTIONS.items()
}


def ready_answer(library: Library, question: Question, compile: str, file: str | None) -> bytes:
    """With all its rows. A fault is the answer's `error`, so that one bad file does not stop an export."""
    arguments = {question.takes: file} if question.takes else {}
    try:
        return page_json(_BY_NAME[question.query](compile=compile, limit=sys.maxsize, **arguments).ask(library))  # type: ignore[arg-type]
    except MapperError as error:
        return page_json({"error": str(error)})


def page_json(value: object) -> bytes:
    return msgspec.json.encode(value, enc_hook=_linked)


def _linked(value: Link | Text) -> object:
    if isinstance(value, Text):
        return {"parts": value.parts}
    return {"name": value.name, "key": value.key, "digest": value.digest}
