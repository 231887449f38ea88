"""Reads a board's DDR throughput samples from a CSV file, as people and spreadsheets save it."""

import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Final, NamedTuple

from mapper.errors import MapperError
from mapper.io.user_tables import decimal_number, read_table, whole_number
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


class Sample(NamedTuple):
    inference: int
    layer: str
    column: int
    channel: int
    direction: Direction
    mb_s: float


def read_samples(path: Path, device: Device) -> list[Sample]:
    table = read_table(path, FIELDS, _HEADINGS)
    if not table.rows:
        raise MapperError(f"{path} has a header but no samples. Add a row for each inference, layer and channel.")
    decimal_mark = table.decimal_mark(FIELDS.index("MB/s"), "MB/s")
    return table.records(lambda cells: _sample(cells, decimal_mark, device))


def _sample(cells: Sequence[str], decimal_mark: str, device: Device) -> Sample:
    inference, layer, column, channel, direction, rate = cells
    if not layer:
        raise MapperError("the layer is empty. Give its name or number.")
    if direction.lower() not in _DIRECTIONS:
        raise MapperError(f"the direction is {direction!r}. Write read or write.")
    sample = Sample(
        whole_number(inference, "inference"),
        unicodedata.normalize("NFC", layer),
        whole_number(column, "column"),
        whole_number(channel, "channel"),
        _DIRECTIONS[direction.lower()],
        _rate(rate, decimal_mark),
    )
    if sample.column >= device.columns or sample.channel >= device.interface_dma.channels:
        raise MapperError(
            f"the {device.name} has no channel {sample.column}:{sample.channel}. Its columns are 0 to "
            f"{device.columns - 1} and their channels 0 to {device.interface_dma.channels - 1}. Check the IP."
        )
    return sample


def _rate(cell: str, decimal_mark: str) -> float:
    if not (value := decimal_number(cell, "MB/s", decimal_mark)) <= _MOST_MB_S:
        raise MapperError(
            f"the MB/s is {cell!r}. Write a number such as 1234{decimal_mark}5, or 0 for an idle channel."
        )
    return value
