"""The base of every stored record, and the bounds on its fields."""

from typing import Annotated

import msgspec

Natural = Annotated[int, msgspec.Meta(ge=0, le=1 << 40)]
Positive = Annotated[int, msgspec.Meta(ge=1, le=1 << 40)]
Signed = Annotated[int, msgspec.Meta(ge=-(1 << 40), le=1 << 40)]
PositiveFloat = Annotated[float, msgspec.Meta(gt=0, le=1e300)]
Share = Annotated[float, msgspec.Meta(gt=0, le=1)]


class Record(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """An immutable value that is validated when it is read."""


class Compact(Record, frozen=True, array_like=True, gc=False):
    """A record that occurs by the thousand, stored without its field names."""
