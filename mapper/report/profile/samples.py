"""Reads a board's DDR throughput samples from a CSV file, as people and spreadsheets save it."""

import math
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Final, NamedTuple

from mapper.errors import MapperError
from mapper.io.user_tables import COULD_BE_THOUSANDS, Row, read_table, whole_number
from snapshot_format.details.profile import Direction
from snapshot_format.target import Device

FIELDS: Final = ("inference", "layer", "column", "channel", "direction", "MB/s")
_RATE_HEADINGS: Final = tuple(
    f"{name}{unit}" for name in ("", "throughput", "bandwidth") for unit in ("mbs", "mbps", "mbpers", "mbsec")
)
_HEADINGS: Final = {
    **{name: name for name in FIELDS[:-1]},
    **dict.fromkeys(("run", "inferenceid"), "inference"),
    **dict.fromkeys(("layername", "layerid"), "layer"),
    "col": "column",
    **dict.fromkeys(_RATE_HEADINGS, "MB/s"),
}
"""By their letters alone, in lower case."""
_DIRECTIONS: Final[dict[str, Direction]] = {"read": "read", "r": "read", "write": "write", "w": "write"}
_MOST_MB_S: Final = 1e9
_SPACED_THOUSANDS: Final = re.compile(r"(?<=\d)[ '\u2019](?=\d{3}(?!\d))")
_UNIT: Final = re.compile(r"\s*MB/s$", re.IGNORECASE)


class Sample(NamedTuple):
    inference: int
    layer: str
    column: int
    channel: int
    direction: Direction
    mb_s: float


def read_samples(path: Path, device: Device) -> list[Sample]:
    delimiter, rows = read_table(path, FIELDS, _HEADINGS)
    if not rows:
        raise MapperError(f"{path} has a header but no samples. Add a row for each inference, layer and channel.")
    decimal_mark = _decimal_mark(rows, delimiter, path)
    samples = []
    for row in rows:
        try:
            samples.append(_sample(row.cells, decimal_mark, device))
        except ValueError as error:
            raise MapperError(f"{path}, line {row.line}: {error}") from None
    return samples


def _plain_rate(cell: str) -> str:
    return _SPACED_THOUSANDS.sub("", _UNIT.sub("", unicodedata.normalize("NFKC", cell)))


def _decimal_mark(rows: Sequence[Row], delimiter: str, path: Path) -> str:
    """That of the first rate which leaves no doubt. 1.234 and 1,234 could each be read two ways."""
    doubtful = None
    for row in rows:
        rate = _plain_rate(row.cells[-1])
        marks = re.findall("[.,]", rate)
        if COULD_BE_THOUSANDS.fullmatch(rate):
            doubtful = doubtful or row
        elif marks and marks.count(marks[-1]) == 1:
            return str(marks[-1])
    if doubtful and ("," in doubtful.cells[-1] or delimiter == ";"):
        raise MapperError(
            f"{path}, line {doubtful.line}: {doubtful.cells[-1]!r} could have decimals or a thousands separator. "
            "Save the rates without thousands separators, and with other than three decimals."
        )
    return "."


def _sample(cells: tuple[str, ...], decimal_mark: str, device: Device) -> Sample:
    inference, layer, column, channel, direction, rate = cells
    if not layer:
        raise ValueError("the layer is empty. Give its name or number.")
    if direction.lower() not in _DIRECTIONS:
        raise ValueError(f"the direction is {direction!r}. Write read or write.")
    sample = Sample(
        whole_number(inference, "inference"),
        unicodedata.normalize("NFC", layer),
        whole_number(column, "column"),
        whole_number(channel, "channel"),
        _DIRECTIONS[direction.lower()],
        _rate(rate, decimal_mark),
    )
    if sample.column >= device.columns or sample.channel >= device.interface_dma.channels:
        raise ValueError(
            f"the {device.name} has no channel {sample.column}:{sample.channel}. Its columns are 0 to "
            f"{device.columns - 1} and their channels 0 to {device.interface_dma.channels - 1}. Check the IP."
        )
    return sample


def _rate(cell: str, decimal_mark: str) -> float:
    mark, separator = re.escape(decimal_mark), re.escape("," if decimal_mark == "." else ".")
    plain, value = _plain_rate(cell), math.inf
    if re.fullmatch(rf"\+?(?={mark}?\d)(\d*|[1-9]\d{{0,2}}({separator}\d{{3}})+)({mark}\d*)?([eE][+-]?\d+)?", plain):
        value = float(re.sub(separator, "", plain).replace(",", "."))
    if value > _MOST_MB_S:
        raise ValueError(f"the MB/s is {cell!r}. Write a number such as 1234{decimal_mark}5, or 0 for an idle channel.")
    return value
