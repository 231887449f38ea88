"""What a model carries from one call to the next, and what makes it a decoder of tokens."""

from typing import Literal

from snapshot_format.record import Natural, Positive, Record

StateKind = Literal["held", "replaced", "appended", "scattered"]


class State(Record, frozen=True):
    """An input that the runner keeps between calls. `output` is the model's name for its next value.

    The steps make the value `update` in that output's place. It is all of the next value if that is `replaced`, and
    else new rows along `axis`. Rows are `appended` as the oldest drop out, or `scattered` to the value `positions`.
    Only the application changes a state that is `held`.
    """

    input: str
    kind: StateKind = "held"
    output: str | None = None
    update: str | None = None
    axis: Natural = 0
    positions: str | None = None

    @property
    def takes_rows(self) -> bool:
        return self.kind in ("appended", "scattered")

    @property
    def needs(self) -> tuple[str, ...]:
        """The values from which its next one follows."""
        return tuple(name for name in (self.update, self.positions) if name is not None)


class Decoder(Record, frozen=True):
    """Which inputs and which output have the usual roles. A step attends to at most `context` tokens."""

    context: Positive
    tokens: str
    logits: str
    mask: str
    positions: str | None = None
    """Of the new tokens in the sequence."""
    slots: str | None = None
    """Of the new tokens in the mask."""

    @property
    def inputs(self) -> tuple[str, ...]:
        return tuple(name for name in (self.tokens, self.mask, self.positions, self.slots) if name is not None)
