"""What quantization gives back."""

from dataclasses import dataclass

from mapper.ir.network import Network
from snapshot_format.manifest import Calibration
from snapshot_format.summary import MixedPrecision, PromotedLayer


@dataclass(frozen=True)
class Accuracy:
    """The worst output's SQNR against the float model."""

    sqnr_db: float
    executions: int
    held_out: int
    """How many of those executions set no scale."""


@dataclass(frozen=True, eq=False)
class Quantized:
    network: Network
    calibration: Calibration
    accuracy: Accuracy | None = None
    """None without data."""
    promoted: tuple[PromotedLayer, ...] = ()
    mixed: MixedPrecision | None = None
