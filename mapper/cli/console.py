"""Printing: results to standard output; progress, warnings and errors to standard error."""

import itertools
import json
import os
import re
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Final, Self

import msgspec

from mapper.progress import Progress

if TYPE_CHECKING:
    import rich.progress

_CONTROL_CHARACTERS: Final = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")
_PAST_ASCII: Final = re.compile(r"[^\x00-\x7f]+")
_PIPE_WIDTH: Final = 200
_LINES_A_WRITE: Final = 256


def printable(text: str) -> str:
    """Text from a model or a file, with whatever could steer a terminal spelt out."""
    return _CONTROL_CHARACTERS.sub(lambda found: f"\\x{ord(found[0]):02x}", text)


def print_text(text: str) -> None:
    sys.stdout.write(printable(text) + "\n")


def print_json(value: object) -> None:
    sys.stdout.write(json.dumps(msgspec.json.decode(msgspec.json.encode(value)), indent=2) + "\n")


def print_json_lines(values: Iterable[object]) -> None:
    """A document a line, in ASCII as `print_json`'s is. Stops quietly once nobody reads them, as behind `head`."""
    encoder, remaining = msgspec.json.Encoder(), iter(values)
    try:
        while text := encoder.encode_lines(itertools.islice(remaining, _LINES_A_WRITE)).decode():
            sys.stdout.write(text if text.isascii() else _PAST_ASCII.sub(lambda run: json.dumps(run[0])[1:-1], text))
        sys.stdout.flush()
    except BrokenPipeError:
        # Python flushes once more on its way out, and would complain then.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def print_error(text: str) -> None:
    sys.stderr.write(printable(text) + "\n")


def print_fields(fields: Iterable[tuple[str, str]]) -> None:
    """Labels and their values, a pair a line."""
    fields = list(fields)
    width = max(len(label) for label, _ in fields)
    for label, value in fields:
        print_text(f"  {label:<{width}}  {value}")


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A column of numbers is set to the right. Long text is folded, never cut."""
    from rich.console import Console
    from rich.table import Table

    rows = list(rows)
    table = Table(box=None, pad_edge=False)
    for index, heading in enumerate(headings):
        numeric = all(isinstance(row[index], int | float) for row in rows)
        table.add_column(heading, justify="right" if numeric else "left", overflow="fold")
    for row in rows:
        table.add_row(*(f"{cell:,.1f}" if isinstance(cell, float) else printable(str(cell)) for cell in row))
    width = None if sys.stdout.isatty() else _PIPE_WIDTH
    Console(markup=False, emoji=False, highlight=False, width=width).print(table)


def print_aligned(lines: Sequence[Sequence[str]], are_numbers: Sequence[bool], indent: str = "") -> None:
    """A line a row however narrow the terminal, so that no figure is cut in two and the text can be searched."""
    from rich.cells import cell_len

    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        gaps = (" " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True))
        cells = zip(line, gaps, are_numbers, strict=True)
        text = "  ".join(gap + cell if is_number else cell + gap for cell, gap, is_number in cells)
        print_text((indent + text).rstrip())


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


class ConsoleProgress(Progress):
    """One live line on a terminal, and a line a step in a log. Each warning is shown once."""

    def __init__(self) -> None:
        self._said: set[str] = set()
        self._title = ""
        self._live: rich.progress.Progress | None = None

    def __enter__(self) -> Self:
        if sys.stderr.isatty():
            from rich import progress as bars
            from rich.console import Console

            title = bars.TextColumn("{task.description}", markup=False)
            columns = (bars.SpinnerColumn(), title, bars.BarColumn(), bars.TimeElapsedColumn())
            self._live = bars.Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
            self._live.start()
        return self

    def __exit__(self, *error: object) -> None:
        if self._live is not None:
            self._live.stop()
            self._live = None

    def step(self, title: str, done: int = 0, total: int = 0) -> None:
        if self._live is None:
            self._say_once(f"{title}...")
            return
        if title != self._title:
            self._title = title
            for task in self._live.task_ids:
                self._live.remove_task(task)
            self._live.add_task(printable(title), total=None)
        self._live.update(self._live.task_ids[0], completed=done, total=total or None)

    def warn(self, message: str) -> None:
        self._say_once(f"warning: {message}")

    def _say_once(self, line: str) -> None:
        if line not in self._said:
            self._said.add(line)
            print_error(line)
