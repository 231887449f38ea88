"""One question in free text: the model calls queries until it can answer."""

from collections.abc import Callable, Iterator, Sequence
from typing import Annotated, Final

import msgspec
from msgspec import Meta

from mapper.analyzer.chat.endpoint import Endpoint, Function
from mapper.analyzer.chat.figures import unsupported_figures
from mapper.analyzer.library import Library
from mapper.analyzer.queries.catalogue import (
    INSTRUCTIONS,
    QUERIES,
    answer_briefly,
    arguments_schema,
    description,
    parse_query,
)
from mapper.analyzer.queries.query import Answer, CompileQuery
from mapper.analyzer.queries.text import Link, Text, with_links
from mapper.errors import MapperError
from snapshot_format.record import Record

MOST_REQUESTS: Final = 8
MOST_QUERIES: Final = 24
"""For one question."""
_EXCHANGES_SENT: Final = 4
_MANNER: Final = (
    "Answer briefly, in plain text without Markdown. Write the names of layers and channels exactly as the tools do. "
    "Do no arithmetic, and change no unit."
)

_Message = dict[str, object]


class Exchange(Record, frozen=True):
    question: str
    reply: str


class Asked(Record, frozen=True):
    compile: str
    digest: str
    question: Annotated[str, Meta(min_length=1, max_length=4000)]
    selected: str | None = None
    """The name of what is selected in the page, for a question about "this layer"."""
    earlier: tuple[Exchange, ...] = ()


class Step(Record, frozen=True):
    """A query that the model picked, with its `answer` or its `error`."""

    query: str
    arguments: str
    answer: Answer | None = None
    error: str | None = None


class Reply(Record, frozen=True):
    """The model's `text`, or the `error` that ended the conversation after these steps."""

    steps: tuple[Step, ...]
    text: Text | None = None
    unsupported_figures: tuple[str, ...] = ()
    error: str | None = None


def converse(endpoint: Endpoint, library: Library, asked: Asked, is_stopped: Callable[[], bool]) -> Reply:
    """Sends no further request once `is_stopped`."""
    if library.compile(asked.compile).digest != asked.digest:
        raise MapperError(f"{asked.compile} has changed since the page was opened. Reload the page.")
    messages, tools = _opening(asked), list(map(_tool, QUERIES))
    steps: list[Step] = []
    results: list[str] = []
    for _ in range(MOST_REQUESTS):
        if is_stopped():
            return Reply(tuple(steps), error="Stopped.")
        try:
            choice = endpoint.complete(messages, tools)
        except MapperError as error:
            return Reply(tuple(steps), error=str(error))
        if not choice.message.tool_calls:
            return _reply(choice.message.text.strip(), choice.finish_reason, steps, [asked.question, *results])
        if len(steps) + len(choice.message.tool_calls) > MOST_QUERIES:
            break
        calls: list[_Message] = []
        messages.append({"role": "assistant", "content": choice.message.text, "tool_calls": calls})
        for call in choice.message.tool_calls:
            step, result = _run(library, asked, call.function)
            call_id = call.id or f"call_{len(steps)}"
            # Some endpoints refuse a conversation that holds arguments which are not JSON, even their own.
            function = {"name": step.query, "arguments": step.arguments if step.answer else "{}"}
            calls.append({"id": call_id, "type": "function", "function": function})
            messages.append({"role": "tool", "tool_call_id": call_id, "content": result})
            steps.append(step)
            results += [result] if step.answer else []
    return Reply(tuple(steps), error="The model kept calling queries, and gave no answer. Ask a narrower question.")


def _opening(asked: Asked) -> list[_Message]:
    showing = msgspec.json.encode({"compile": asked.compile, "selected": asked.selected}).decode()
    context = f"The user is looking at {showing}. Tools use that compile unless you name another."
    messages: list[_Message] = [{"role": "system", "content": f"{INSTRUCTIONS} {_MANNER} {context}"}]
    for each in asked.earlier[-_EXCHANGES_SENT:]:
        messages += [{"role": "user", "content": each.question}, {"role": "assistant", "content": each.reply}]
    return [*messages, {"role": "user", "content": asked.question}]


def _tool(name: str) -> _Message:
    query = QUERIES[name]
    function = {"name": name, "description": description(query), "parameters": arguments_schema(query)}
    return {"type": "function", "function": function}


def _run(library: Library, asked: Asked, function: Function) -> tuple[Step, str]:
    """The step, and what the model is told. It may do better after an error."""
    given = function.arguments or {}
    arguments = given if isinstance(given, str) else msgspec.json.encode(given).decode()
    try:
        if isinstance(given, str):
            raise MapperError("the arguments are no JSON object.")
        query = parse_query(function.name, given)
        if isinstance(query, CompileQuery) and not query.compile:
            query = msgspec.structs.replace(query, compile=asked.compile)
        result = answer_briefly(library, query)
    except MapperError as error:
        return Step(function.name, arguments, error=str(error)), f"Error: {error}"
    return Step(function.name, arguments, result.answer), result.json


def _reply(text: str, finish_reason: str | None, steps: Sequence[Step], sources: Sequence[str]) -> Reply:
    if not text:
        return Reply(tuple(steps), error="The model's reply is empty. Ask again, or try another --chat-model.")
    linked = with_links(text, _links(tuple(step.answer for step in reversed(steps))))
    prose = "".join(part if isinstance(part, str) else "_ " for part in linked.parts)
    cut = "The endpoint cut the reply short, at its limit of tokens." if finish_reason == "length" else None
    return Reply(tuple(steps), linked, unsupported_figures(prose, sources), cut)


def _links(value: object) -> Iterator[Link]:
    if isinstance(value, Link):
        yield value
    elif isinstance(value, Text):
        yield from _links(value.parts)
    elif isinstance(value, msgspec.Struct):
        yield from _links(msgspec.structs.astuple(value))
    elif isinstance(value, tuple):
        for each in value:
            yield from _links(each)
