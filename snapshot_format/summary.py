"""The summary of a compile, as `compile`, `inspect` and `check` print it. Times are simulated."""

from typing import Literal

import msgspec

from snapshot_format.manifest import EXCHANGES, Calibration, Exchange, Precision
from snapshot_format.record import Record
from snapshot_format.table import Count


class CpuNode(Record, frozen=True):
    name: str
    op_type: str
    reason: str


class L3Bytes(Record, frozen=True):
    weights: Count = 0
    ifm: Count = 0
    ofm: Count = 0
    spill: Count = 0

    @property
    def total(self) -> int:
        return self.weights + self.ifm + self.ofm + self.spill


class MixedPrecision(Record, frozen=True):
    """What `mixed` chose. An SQNR is the worst output's, on synthetic data if there is no other."""

    bf16_layers: tuple[str, ...]
    int8_sqnr_db: float | None
    sqnr_db: float | None
    min_sqnr_db: float | None
    reached: bool


class PromotedLayer(Record, frozen=True):
    """A layer that runs in a wider type for accuracy: in BF16, or on the CPU in float."""

    name: str
    nodes: tuple[str, ...]
    to: Literal["bf16", "cpu"]
    reason: str


class ControlWork(Record, frozen=True):
    """What the controllers do for a batch."""

    transfers: Count
    """Streams from a sender to its receivers. Kernel calls are not among them."""
    descriptor_writes: Count
    route_changes: Count
    """Transfers that need a switch rewritten. No control program has an action for that, so it is 0."""
    busy_share: float | None
    """The time that the busiest controller spends writing, over the latency."""


class HostTime(Record, frozen=True, kw_only=True):
    """What one core of the board's host spends on a batch, estimated."""

    input_quantize_ms: float = 0.0
    input_reorder_ms: float = 0.0
    input_copy_ms: float = 0.0
    output_copy_ms: float = 0.0
    output_reorder_ms: float = 0.0
    output_dequantize_ms: float = 0.0
    cpu_subgraphs_ms: float = 0.0
    calls_ms: float = 0.0
    """Starting subgraphs and handing over buffers: AMD's "Others"."""

    @property
    def input_ms(self) -> float:
        return self.input_quantize_ms + self.input_reorder_ms + self.input_copy_ms

    @property
    def output_ms(self) -> float:
        return self.output_copy_ms + self.output_reorder_ms + self.output_dequantize_ms

    @property
    def total_ms(self) -> float:
        return float(sum(msgspec.structs.astuple(self)))

    def __add__(self, other: "HostTime") -> "HostTime":
        return HostTime(**{name: getattr(self, name) + getattr(other, name) for name in self.__struct_fields__})


class HostSummary(Record, frozen=True, kw_only=True):
    name: str
    cores: Count
    extrapolated: bool
    """No timing of this host stands behind its costs."""
    unsized_nodes: Count
    """CPU nodes whose work depends on the data. With any, the times are too short."""
    times: dict[Exchange, HostTime]


class Decoding(Record, frozen=True, kw_only=True):
    """A decoder's figures, end to end. A step reads the whole cache, so they hold for any length up to `context`."""

    context: Count
    token_ms: float
    weight_bytes: Count
    cache_bytes: Count
    ddr_limit_ms: float
    """The time that DDR needs to give those bytes once."""
    prefill_tokens: Count
    prefill_ms: float
    """Of a call that takes `prefill_tokens` of a prompt."""
    prompt_tokens: Count
    first_token_ms: float
    """After a prompt of `prompt_tokens`."""


class Coverage(Record, frozen=True, kw_only=True):
    """The part of the summary that needs no placement. MACs are for one sample, before any padding."""

    network: str
    ip: str
    strategy: str
    precision: Precision
    batch: Count
    timing_model: str
    macs_total: Count
    macs_npu: Count
    npu_subgraphs: Count
    cpu_subgraphs: Count
    cpu_nodes: tuple[CpuNode, ...]
    calibration: Calibration
    uncounted_nodes: tuple[CpuNode, ...] = ()
    """Those whose MACs cannot be known, and why. With any, `macs_total` is not all, and gives no share."""


class Summary(Coverage, frozen=True, kw_only=True):
    """Times and bytes are for a batch, over all NPU subgraphs. Only the end-to-end times count the host.

    A model with no NPU subgraph has a latency of 0, and null for the figures that divide by it.
    """

    columns: tuple[Count, ...]
    """The device's columns that run a kernel."""
    latency_ms: float
    samples_per_s: float | None
    lower_bound_ms: float
    bound_ratio: float | None
    """The latency over its lower bound."""
    data_parallel_ms: float | None
    """Null if AMD's rule cannot place the model."""
    peak_share: float | None
    """The time that the MACs take at the whole IP's peak rate, over the latency."""
    l2_peak_bytes: Count
    """The most that is live at once in any one column."""
    l2_column_bytes: Count
    """What a column holds."""
    l3_bytes: L3Bytes
    """The footprint in DDR."""
    l3_traffic_bytes: L3Bytes
    """What is read from DDR and written to it."""
    mixed: MixedPrecision | None
    notices: tuple[str, ...]
    """Sentences to show wherever the figures are shown."""
    sqnr_db: float | None = None
    """The worst output's against the float model, on calibration data. Null without data."""
    sqnr_executions: Count = 0
    held_out_executions: Count = 0
    """How many executions `sqnr_db` is measured on, and how many of those set no scale."""
    promoted: tuple[PromotedLayer, ...] = ()
    control: ControlWork | None = None
    latency_range_ms: tuple[float, float] | None = None
    """Low and high: where a board's time is likely to lie."""
    latency_range_reason: str | None = None
    profile: str | None = None
    """The name of the device's profile: what a vendor's compiler adds to every time."""
    extrapolated: bool | None = None
    """Whether the device has no fit of its own. This and the four before are null in files of format 1."""
    exchange: Exchange = "float"
    """The one that the model is judged by."""
    end_to_end_ms: dict[Exchange, float] | None = None
    """The latency and the host's time, CPU subgraphs included. This and the next two are null in older files."""
    end_to_end_range_ms: dict[Exchange, tuple[float, float]] | None = None
    host: HostSummary | None = None
    decoding: Decoding | None = None
    """Null unless it is compiled with a context."""
    first_inference_ms: float | None = None
    """If weights stay in L2, the latency of the inference that fetches them. All other times are of later ones."""
    resident_bytes: int = 0

    def __post_init__(self) -> None:
        tables = (self.end_to_end_ms, self.end_to_end_range_ms, self.host.times if self.host else None)
        if any(tables) and any(len(table or ()) < len(EXCHANGES) for table in tables):
            raise ValueError("the end-to-end times lack an exchange")

    @property
    def judged_ms(self) -> float | None:
        """End to end, under `exchange`."""
        return self.end_to_end_ms[self.exchange] if self.end_to_end_ms else None

    @property
    def judged_samples_per_s(self) -> float | None:
        return 1e3 * self.batch / self.judged_ms if self.judged_ms else None
