"""The host's rows of a table of timings: those that name an exchange."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Final

from mapper.errors import MapperError
from mapper.io.user_files import choose
from mapper.io.user_tables import CsvRow, decimal_number, read_table
from mapper.progress import Progress
from mapper.tools.calibrate.timings import HEADINGS, NEEDED, SUBJECT_COLUMNS, Subject, subject_reader
from snapshot_format.manifest import EXCHANGES, Exchange
from snapshot_format.summary import HostTime

FIGURES: Final = {
    "host_ms": "total_ms",
    **{name: name for name in ("input_ms", "output_ms", *HostTime.__struct_fields__) if name != "calls_ms"},
}
"""The columns that hold a host's times, each with its attribute of `HostTime`."""
_COLUMNS: Final = (*SUBJECT_COLUMNS, "exchange", "first_cpu_nodes", *FIGURES)
_HEADINGS: Final = (
    HEADINGS
    | {name.replace("_", ""): name for name in _COLUMNS}
    | {"outputunquantizems": "output_dequantize_ms", "cpusubgraphms": "cpu_subgraphs_ms"}
)


@dataclass(frozen=True)
class HostTiming(Subject):
    exchange: Exchange
    first_cpu_nodes: tuple[str, ...]
    """Patterns of names or operators. The board ran these nodes on the CPU, and all that follow from them."""
    measured_ms: Mapping[str, float]
    """By column."""


def read_host_timings(path: Path, progress: Progress) -> list[HostTiming]:
    # A table with no host row may use these headings for notes of its own.
    if not any(row.cells[-1] for row in read_table(path, NEEDED, HEADINGS, ("exchange",)).rows):
        return []
    table, names = read_table(path, NEEDED, _HEADINGS, _COLUMNS), (*NEEDED, *_COLUMNS)
    # A side's times are few, and often have three decimals, so all of them together show the decimal mark.
    times = [CsvRow(row.line, [row.cells[names.index(name)]]) for row in table.rows for name in ("ms", *FIGURES)]
    mark = replace(table, rows=times).decimal_mark(0, "ms")
    subject_of = subject_reader(path, progress)

    def timing(values: list[str]) -> HostTiming | None:
        cells = dict(zip(names, values, strict=True))
        measured_ms = {name: _milliseconds(name, cells[name], mark) for name in FIGURES if cells[name]}
        if not cells["exchange"]:
            if steps := measured_ms.keys() - {"host_ms"}:
                raise MapperError(f"it has {min(steps)}, but no exchange. Give one of {', '.join(EXCHANGES)}.")
            return None
        if not any(measured_ms.values()):
            raise MapperError("it has an exchange, but no time of the host. Give host_ms, or leave exchange empty.")
        if max(measured_ms.values()) > measured_ms.get("host_ms", math.inf):
            raise MapperError("a part of the host's time is longer than host_ms. Give the whole of it there.")
        exchange = choose(cells["exchange"].replace(" ", "-"), EXCHANGES, "exchange")
        return HostTiming(
            **vars(subject_of(cells)),
            exchange=next(each for each in EXCHANGES if each == exchange),
            first_cpu_nodes=tuple(cells["first_cpu_nodes"].split()),
            measured_ms=measured_ms,
        )

    return [each for each in table.records(timing) if each]


def _milliseconds(column: str, cell: str, decimal_mark: str) -> float:
    if not math.isfinite(ms := decimal_number(cell, "ms", decimal_mark)):
        raise MapperError(f"{column} is {cell!r}. Write milliseconds, such as 1{decimal_mark}06, or leave it empty.")
    return ms
