"""Filling the tables of details.json."""

from collections.abc import Iterable
from typing import TypeVar

from snapshot_format.table import Table

_Table = TypeVar("_Table", bound=Table)


def table_of(table: type[_Table], rows: Iterable[tuple[float, ...]]) -> _Table:
    """Each row has a value for each of the table's fields, in their order."""
    return table(*(list(zip(*rows, strict=True)) or [()] * len(table.__struct_fields__)))


class Vectors(dict[tuple[int, ...], int]):
    """Numbers each list of integers when it is first looked up."""

    def __missing__(self, vector: tuple[int, ...]) -> int:
        self[vector] = len(self)
        return len(self) - 1
