"""The errors of the compiler."""

from snapshot_format.errors import MapperError

__all__ = ["MapperError", "PlacementError"]


class PlacementError(MapperError):
    """Layers whose smallest tile does not fit the target, each with the reason."""

    def __init__(self, reasons: dict[str, str]) -> None:
        super().__init__("; ".join(f"layer {name!r} cannot be placed: {why}" for name, why in reasons.items()))
        self.reasons = reasons
