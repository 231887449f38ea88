"""What `mapper plan` finds. The NPU's times are simulated, and the host's estimated."""

from typing import Literal

from snapshot_format.manifest import Exchange
from snapshot_format.record import Record

Resource = Literal["host", "npu", "ddr", "batch"]
"""What fails a demand. `batch` is the wait for one to fill."""


class Assignment(Record, frozen=True, kw_only=True):
    network: str
    ip: str
    first_column: int
    columns: int
    batch: int
    latency_ms: float
    """The NPU's, from batch to batch, with the turns of the others on its IP and the DDR that it shares."""
    latency_range_ms: tuple[float, float]
    """The latency, times the ratios of the range that the model has alone."""
    latency_range_reason: str
    host_ms: float
    """On the cores that the models share."""
    end_to_end_ms: float
    end_to_end_range_ms: tuple[float, float]
    wait_ms: float
    """For the batch to fill, and for batches whose samples arrived with its own."""
    total_ms: float
    """With that wait. A demanded latency is for this."""
    total_range_ms: tuple[float, float]
    samples_per_s: float
    """End to end."""
    compared_latency_ms: float | None = None
    compared_total_ms: float | None = None
    """Under the result's `compared_strategy`."""
    alone_samples_per_s: float | None
    """The best found with the device to itself. Null for a model with a demand."""
    share: float | None
    demanded_samples_per_s: float | None
    demanded_latency_ms: float | None
    streams: int
    demand_at_risk: bool
    """The end-to-end time meets the model's demand, and the high end of its range does not."""
    met_only_at_low_end: bool
    cpu_subgraphs: int
    unsized_cpu_nodes: int
    snapshot: str | None = None


class Unmet(Record, frozen=True):
    network: str
    message: str
    resource: Resource


class Part(Record, frozen=True, kw_only=True):
    device: str
    int8_tops: float
    serves: bool
    at_risk: bool
    """It serves, but not at the high end of a range."""
    serves_only_at_low_end: bool
    proven: bool
    """If not, a division that was not tried might serve."""
    margin: float
    """What is allowed over what is taken, for `network`, which has the least."""
    margin_is_bound: bool
    """The bounds rule it out, and the margin is at most that."""
    network: str
    resource: Resource | None
    cause: str | None
    extrapolated: bool
    host_extrapolated: bool


class DivisionResult(Record, frozen=True, kw_only=True):
    assignments: tuple[Assignment, ...]
    """Empty if no division meets the demands."""
    unmet: tuple[Unmet, ...]
    closest: tuple[Assignment, ...]
    """If none meets them, the division that comes nearest."""
    device: str | None
    """Of several parts, the smallest that serves, or null if none does."""
    shown_device: str
    """The one that the other fields describe."""
    parts: tuple[Part, ...] = ()
    """Empty unless several were given."""
    profile: str
    extrapolated: bool
    exchange: Exchange
    host: str
    host_cores: int
    host_extrapolated: bool
    strategy: str
    compared_strategy: str | None
    proven: bool
    """No other choice among the candidates does better or, if the demands are unmet, meets them."""
    candidates: int
    placed: int
    simulated_together: int


def demand_text(samples_per_s: float | None, latency_ms: float | None) -> str:
    parts = [f"{samples_per_s:,.8g} samples/s"] if samples_per_s else []
    return " and ".join(parts + ([f"{latency_ms:.10g} ms"] if latency_ms else []))
