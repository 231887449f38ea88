"""What compare, plan and zoo share: flags that take several values, and their tables."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from mapper.cli.console import print_aligned, print_text, printable
from mapper.errors import MapperError
from mapper.options.declaration import flag_of
from mapper.options.strategy_call import split_strategies
from mapper.options.table import OPTIONS

if TYPE_CHECKING:
    from mapper.tools.markup import TextTable

Texts = list[str] | None


IpsFlag = Annotated[Texts, Option("--ip", "--ips", metavar="NAME,...", help="IPs, or devices' .toml files.")]
BatchesFlag = Annotated[Texts, Option("--batch", "--batches", metavar="N|native,...", help="Batches.")]


def values_of(option: str, texts: Iterable[str] | None) -> tuple[Any, ...]:
    """The distinct values of a flag that is repeated or has commas, each parsed as compile parses it."""
    flag = flag_of(option)
    lists = (split_strategies(text) if option == "strategy" else text.split(",") for text in texts or ())
    words = [word.strip() for each in lists for word in each if word.strip()]
    if texts and not words:
        raise MapperError(f"{flag} is empty. Give values with commas between them, or leave it out.")
    return tuple(dict.fromkeys(OPTIONS[option].value_of(word, flag) for word in words))


def print_text_table(table: "TextTable") -> None:
    lines = [[heading.text for heading in table.headings], *([printable(cell) for cell in row] for row in table.rows)]
    print_aligned(lines, [heading.is_number for heading in table.headings])
    if table.notes:
        print_text("\n" + "\n".join(table.notes))
