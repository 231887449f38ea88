"""Tables stored by column, for what occurs by the thousand in details.json."""

from typing import Annotated

import msgspec

from snapshot_format.record import Record

Count = Annotated[int, msgspec.Meta(ge=0, le=1 << 62)]
Counts = tuple[Count, ...]


class Table(Record, frozen=True):
    """Every field is an array of one length, and row i is entry i of each."""

    def __post_init__(self) -> None:
        if len({len(column) for column in msgspec.structs.astuple(self)}) > 1:
            raise ValueError("the columns of a table differ in length")

    def __len__(self) -> int:
        return len(getattr(self, self.__struct_fields__[0]))
