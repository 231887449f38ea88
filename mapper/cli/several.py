"""What compare, plan and zoo share: flags that take several values, and their tables."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated, Any

import typer

from mapper.cli.console import print_text, printable
from mapper.errors import MapperError
from mapper.options.declaration import flag_of
from mapper.options.table import OPTIONS

if TYPE_CHECKING:
    from mapper.tools.markup import Table

Texts = list[str] | None


def several(*names: str, metavar: str, text: str) -> Any:
    """A flag that may be repeated."""
    return typer.Option(*names, metavar=metavar, help=text, show_default=False)


IpsFlag = Annotated[Texts, several("--ip", "--ips", metavar="NAME,...", text="IPs, or devices' .toml files.")]
BatchesFlag = Annotated[Texts, several("--batch", "--batches", metavar="N|native,...", text="Batches.")]


def values_of(option: str, texts: Iterable[str] | None) -> tuple[Any, ...]:
    """The distinct values of a flag that is repeated or has commas, each parsed as compile parses it."""
    flag = flag_of(option)
    words = [word.strip() for text in texts or () for word in text.split(",") if word.strip()]
    if texts and not words:
        raise MapperError(f"{flag} is empty. Give values with commas between them, or leave it out.")
    return tuple(dict.fromkeys(OPTIONS[option].value_of(word, flag) for word in words))


def print_study_table(table: "Table") -> None:
    """A line a row however narrow the terminal, so that no figure is cut in two."""
    from rich.cells import cell_len

    lines = [[heading.text for heading in table.headings], *([printable(cell) for cell in row] for row in table.rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        gaps = (" " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True))
        cells = zip(table.headings, line, gaps, strict=True)
        print_text("  ".join(gap + cell if heading.is_number else cell + gap for heading, cell, gap in cells).rstrip())
    if table.notes:
        print_text("\n" + "\n".join(table.notes))
