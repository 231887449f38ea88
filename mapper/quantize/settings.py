"""What a user may ask of quantization, and what it gives back."""

import math
from dataclasses import dataclass
from typing import Literal

from mapper.errors import MapperError
from mapper.ir.network import Network
from snapshot_format.manifest import Calibration, Precision
from snapshot_format.summary import MixedPrecision, PromotedLayer

MixedSelection = Literal["sensitivity", "before_last_conv", "tail"]
DEFAULT_MIN_SQNR_DB = 25.0


@dataclass(frozen=True)
class QuantizeSettings:
    precision: Precision = "auto"
    power_of_two_scales: bool = False
    bf16_layers: tuple[str, ...] = ()
    """Layers or ONNX nodes that run in BF16, by name or by a pattern with * and ?."""
    min_sqnr_db: float = DEFAULT_MIN_SQNR_DB
    """What every output should reach. `auto` and `mixed` promote layers until it does."""
    mixed_selection: MixedSelection = "sensitivity"
    mixed_ratio: float | None = None
    """If given, `mixed` runs this last share of the operations, from 0 to 1, in BF16."""

    def __post_init__(self) -> None:
        if self.mixed_ratio is not None and not 0 <= self.mixed_ratio <= 1:
            raise MapperError(f"the mixed ratio is {self.mixed_ratio}. Give a share, from 0 to 1.")
        if not math.isfinite(self.min_sqnr_db):
            raise MapperError(f"the least SQNR is {self.min_sqnr_db}. Give a number of decibels, such as 25.")

    @property
    def searches(self) -> bool:
        """Measurements choose the BF16 layers, not a rule."""
        by_rule = self.mixed_selection != "sensitivity" or self.mixed_ratio is not None
        return self.precision == "auto" or (self.precision == "mixed" and not by_rule)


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
