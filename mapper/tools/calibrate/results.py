"""What a calibration found. An error is the simulated time over the measured one, less 1."""

import statistics
from collections.abc import Iterable
from typing import Literal

from snapshot_format.manifest import Exchange
from snapshot_format.record import Record


class ConstantResult(Record, frozen=True):
    key: str
    before: float
    after: float
    state: Literal["fitted", "not_fixed", "kept"]
    """The rows could not fix a constant that is `not_fixed`, and `--keep` names one that is `kept`."""
    standard_error: float | None


class RowResult(Record, frozen=True):
    model: str
    ip: str
    batch: int
    strategy: str
    family: str
    fitted: bool
    measured_ms: float
    """Less the host's part."""
    before_ms: float
    after_ms: float
    left_out_ms: float
    """Under a fit that saw no row of its family."""
    left_out_range_ms: tuple[float, float]
    error_before: float
    error_after: float
    error_left_out: float


class Errors(Record, frozen=True):
    """Of the fitted rows, without their signs."""

    median: float
    worst: float

    @classmethod
    def of(cls, errors: Iterable[float]) -> "Errors":
        sizes = [abs(error) for error in errors]
        return cls(statistics.median(sizes), max(sizes))


class HostRowResult(Record, frozen=True, kw_only=True):
    """Its figures are for the longest of the row's times, which is `host_ms` if it has that."""

    model: str
    batch: int
    exchange: Exchange
    family: str
    fitted: bool
    measured_ms: float
    after_ms: float
    error_before: float
    error_after: float
    error_left_out: float


class HostCalibration(Record, frozen=True):
    constants: tuple[ConstantResult, ...]
    rows: tuple[HostRowResult, ...]
    error_factor: float


class Calibration(Record, frozen=True):
    """Without rows of the NPU, the fields between `base` and `host` are empty or null."""

    device: str
    base: str
    constants: tuple[ConstantResult, ...] = ()
    rows: tuple[RowResult, ...] = ()
    before: Errors | None = None
    after: Errors | None = None
    left_out: Errors | None = None
    left_out_in_range: float | None = None
    """The share of all rows whose measured time lies in their `left_out_range_ms`."""
    median_range_ratio: float | None = None
    """High over low."""
    host: HostCalibration | None = None
