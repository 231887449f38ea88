"""What a user may ask of quantization, and what it gives back."""

import math
from dataclasses import dataclass
from typing import Literal

from mapper.errors import MapperError
from mapper.ir.network import Network
from snapshot_format.manifest import Calibration, Precision

MixedSelection = Literal["sensitivity", "before_last_conv", "tail"]


@dataclass(frozen=True)
class QuantizeSettings:
    precision: Precision = "int8"
    power_of_two_scales: bool = False
    bf16_layers: tuple[str, ...] = ()
    """Layers or ONNX nodes that run in BF16, by name or by a pattern with * and ?."""
    min_sqnr_db: float = 25.0
    """What `mixed` must reach on every output when it selects by sensitivity."""
    mixed_selection: MixedSelection = "sensitivity"
    mixed_ratio: float | None = None
    """If given, `mixed` runs this last share of the layers, from 0 to 1, in BF16."""

    def __post_init__(self) -> None:
        if self.mixed_ratio is not None and not 0 <= self.mixed_ratio <= 1:
            raise MapperError(f"the mixed ratio is {self.mixed_ratio}. Give a share of the layers, from 0 to 1.")
        if not math.isfinite(self.min_sqnr_db):
            raise MapperError(f"the least SQNR is {self.min_sqnr_db}. Give a number of decibels, such as 25.")


@dataclass(frozen=True)
class MixedOutcome:
    """What `mixed` chose. The SQNRs are the worst output's, on the calibration data."""

    bf16_layers: tuple[str, ...]
    int8_sqnr_db: float
    sqnr_db: float
    min_sqnr_db: float | None
    """None where a rule chose the layers."""

    @property
    def reached(self) -> bool:
        return self.min_sqnr_db is None or self.sqnr_db >= self.min_sqnr_db


@dataclass(frozen=True, eq=False)
class Quantized:
    network: Network
    calibration: Calibration
    mixed: MixedOutcome | None = None
