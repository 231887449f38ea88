"""What every query and every answer has. A query's docstring and descriptions are what a language model reads."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Final, Generic, TypeVar

from msgspec import Meta

from mapper.analyzer.queries.rates import Rates, Source
from mapper.analyzer.queries.text import Text, counted
from snapshot_format.record import Record

if TYPE_CHECKING:
    from mapper.analyzer.library import Library

SIMULATED: Final = "Times and rates are simulated, and the host's are estimates: no board ran this."
MOST_ROWS: Final = 50

_Row = TypeVar("_Row")

CompileName = Annotated[
    str | None, Meta(description="A name from list_compiles. It may be left out if there is only one.")
]
LayerName = Annotated[str | None, Meta(description="Only layers with this in their name, or in a fused ONNX node's.")]
ChannelName = Annotated[
    str | None,
    Meta(description="Only these channels: 'read 22:0' (direction column:channel), 'write', '22' or '22:0'."),
]
SamplesName = Annotated[
    str | None, Meta(description="A file of a board's samples from list_compiles, to use in place of simulated rates.")
]


class Rows(Record, Generic[_Row], frozen=True):
    """Some of a table's `total` rows, from `offset` on."""

    total: int
    offset: int
    rows: tuple[_Row, ...]


class Answer(Record, frozen=True, kw_only=True):
    answer: Text
    """The answer in a few sentences, over all rows. The other fields hold its figures."""
    source: Source = "simulated"
    note: str = SIMULATED


class Query(Record, frozen=True, kw_only=True):
    limit: Annotated[int, Meta(ge=1, le=MOST_ROWS, description="The most rows of each table.")] = 10
    offset: Annotated[int, Meta(ge=0, description="Rows of each table to skip, to get the next ones.")] = 0

    @classmethod
    def name(cls) -> str:
        return re.sub(r"(?<=.)(?=[A-Z])", "_", cls.__name__).lower()

    def ask(self, library: "Library") -> Answer:
        """Raises MapperError, with the cure, for a name that the library or the compile lacks."""
        raise NotImplementedError

    def page(self, rows: Sequence[_Row]) -> Rows[_Row]:
        return Rows(len(rows), self.offset, tuple(rows[self.offset : self.offset + self.limit]))


class CompileQuery(Query, frozen=True, kw_only=True):
    compile: CompileName = None


class RatesQuery(CompileQuery, frozen=True, kw_only=True):
    channel: ChannelName = None
    samples: SamplesName = None

    def rates(self, library: "Library") -> Rates:
        return library.rates(library.compile(self.compile), self.samples)


def rates_note(rates: Rates) -> str:
    if rates.runs is None:
        return SIMULATED
    runs = f"{counted(rates.runs, 'run')}, after {counted(rates.warmup_runs, 'warm-up run')}"
    return " ".join([f"Rates are from a board's samples: {runs}.", *(f"Warning: {each}" for each in rates.warnings)])
