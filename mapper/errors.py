"""The errors of the compiler."""

from snapshot_format.errors import MapperError

__all__ = ["L2OverflowError", "MapperError", "PlacementError"]


class PlacementError(MapperError):
    """Layers whose smallest tile does not fit the target, each with the reason."""

    def __init__(self, reasons: dict[str, str]) -> None:
        super().__init__("; ".join(f"layer {name!r} cannot be placed: {why}" for name, why in reasons.items()))
        self.reasons = reasons


class L2OverflowError(MapperError):
    """A Plan whose buffers do not fit in L2 while the named layers run."""

    def __init__(self, layers: tuple[str, ...], missing_bytes: int) -> None:
        self.layers, self.missing_bytes = tuple(dict.fromkeys(layers)), missing_bytes
        shown = ", ".join(map(repr, self.layers[:5]))
        super().__init__(
            f"the Plan does not fit in L2 at {shown}. Give those layers more tiles or stripes, "
            'or give tensors that are live there the home "l3".'
        )


class IllegalProgramError(MapperError):
    """The checker refused what the compiler made: a fault in mapper, not in its input."""

    def __init__(self, faults: list[str]) -> None:
        super().__init__(
            f"the compiled program fails the checker, so nothing was written: {faults[0]} ({len(faults)} in all). "
            "This is a fault in mapper: please report it, and try another --strategy meanwhile."
        )
