"""What `mapper verify --model` finds. SQNRs are in decibels, held between -200 and 200."""

from typing import Literal

from snapshot_format.record import Record


class ChannelAccuracy(Record, frozen=True):
    axis: int
    index: int
    sqnr_db: float


class OutputAccuracy(Record, frozen=True):
    name: str
    sqnr_db: float
    cosine: float
    top1_agreement: float | None
    """The share of positions at which the same channel is largest; null with only one channel."""
    worst_channel: ChannelAccuracy | None
    shape_mismatches: int
    """Executions in which a shape that depends on the data differs. All their signal counts as noise."""
    unmasked_sqnr_db: float
    """Without elements that are far larger than all the rest, as a mask of -1e4 makes them."""
    equal_share: float | None
    """For integers and booleans: of the elements that are not zero in both, the share that are equal."""
    passed: bool | None
    """Null if the model and the snapshot both give nothing but zeros, NaN or infinity, which judges nothing."""


class LayerLoss(Record, frozen=True):
    name: str
    nodes: tuple[str, ...]
    sqnr_db: float
    """Its own rounding: against the float layer on the same inputs."""
    cumulative_sqnr_db: float
    """With that of the layers before it in its subgraph."""


class AccuracyReport(Record, frozen=True):
    passed: bool
    """Some output was judged, and none failed."""
    min_sqnr_db: float
    data: Literal["given", "synthetic"]
    executions: int
    outputs: tuple[OutputAccuracy, ...]
    layers: tuple[LayerLoss, ...]
    """Those that lose most, worst first."""
