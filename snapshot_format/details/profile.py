"""The profile in details.json: where a batch's simulated time and DDR traffic go.

Columns are the device's. Cycles and bytes are summed over all units, rounds and NPU subgraphs.
"""

from typing import Literal

from snapshot_format.record import PositiveFloat, Record
from snapshot_format.summary import L3Bytes
from snapshot_format.table import Count, Counts, Table

Direction = Literal["read", "write"]
Grade = Literal["idle", "critical", "warning", "good", "excellent"]
Verdict = Literal["shared_bottleneck", "load_balancing", "neutral"]
Limit = Literal["cores", "links", "ddr", "control", "host"]


class ChannelStatistics(Record, frozen=True, kw_only=True):
    """A channel's throughput over the layers that use it, each counting once. An idle one has zeros."""

    column: Count
    channel: Count
    direction: Direction
    layers: Count
    low_layers: Count
    mean_mb_s: float
    min_mb_s: float
    max_mb_s: float
    deviation_mb_s: float
    variation_percent: float
    variation: Literal["low", "moderate", "high"]
    grade: Grade


class ChannelProfile(ChannelStatistics, frozen=True, kw_only=True):
    """Running, starvation, backpressure and idle add up to `Profile.cycles`.

    On a read, starvation is DDR's fault and backpressure the array's; on a write, the reverse.
    """

    bytes: Count
    running_cycles: Count
    starvation_cycles: Count
    backpressure_cycles: Count
    idle_cycles: Count
    critical_cycles: Count | None = None
    """The critical path's time on this channel. Null in older files."""


class LayerChannels(Table, frozen=True):
    """A row for each layer and channel that it uses; these index `Profile.layers` and `Profile.channels`."""

    layer: Counts
    channel: Counts
    bytes: Counts
    mb_s: tuple[float, ...]
    """The bytes over the sum of the three states."""
    running_cycles: Counts
    starvation_cycles: Counts
    backpressure_cycles: Counts


class Lowest(Record, frozen=True):
    """A layer's lowest throughput, and where. It is `low` under a fifth of the channel's peak."""

    mb_s: float
    column: Count
    channel: Count
    direction: Direction
    low: bool


class Correlation(Record, frozen=True):
    """Pearson's r of two channels' throughput over the `layers` that use both. They index `channels`."""

    first: Count
    second: Count
    layers: Count
    r: float
    strength: Literal["strong", "moderate", "weak"]


class DirectionAnalysis(Record, frozen=True):
    """Of the `layers` that read (or write), those low on all their channels, and on some but not others."""

    direction: Direction
    layers: Count
    all_low_layers: Count
    complementary_layers: Count
    imbalance_percent: float
    """How far the slowest busy channel's mean lies below the fastest's."""
    verdict: Verdict


class CriticalCycles(Record, frozen=True):
    """Time on the critical path, by cause. Over all layers it adds up to `Profile.cycles`."""

    compute: Count = 0
    overhead: Count = 0
    """Starting layers."""
    streams: Count = 0
    """Cores stalled on the streams between L2 and L1."""
    moves: Count = 0
    """Transfers from L2 to L2."""
    ddr: Count = 0
    control: Count = 0
    """Waiting for controllers to write, to react to tokens, and to set and clear the switches."""

    @property
    def total(self) -> int:
        return self.compute + self.overhead + self.streams + self.moves + self.ddr + self.control


class LayerProfile(Record, frozen=True, kw_only=True):
    name: str
    partition: Count
    layer: Count
    """Indexes that partition's `mapping.layers`."""
    operator: str
    columns: Count
    """How many run it, over all units."""
    latency_cycles: Count
    """Its part of the latency: the total of `critical`."""
    critical: CriticalCycles
    limit: Limit | None
    """What most of that is spent on; null if other layers hide all of it."""
    active_cycles: Count
    """The time in which any of its kernels or transfers runs."""
    operations: Count
    l3_bytes: L3Bytes
    l2_move_bytes: Count
    operations_per_l3_byte: float | None
    """Null if it does not touch DDR."""
    operations_per_cycle: float
    peak_operations_per_cycle: float
    """Of its columns, for its kind of kernel."""
    roofline_operations_per_cycle: float
    efficiency: float
    """Its operations per active cycle, over its roofline."""
    vector_efficiency: float
    """The share of their peak that its cores reach while they compute. Padding and fused stages lower it."""
    bound: Literal["compute", "memory", "balanced"]
    lowest: Lowest | None


class ColumnProfile(Record, frozen=True, kw_only=True):
    """Active, stalled and idle add up to `Profile.cycles`. DMA cycles are summed over the column's channels."""

    column: Count
    active_cycles: Count
    """Set-up and vector cycles."""
    stalled_cycles: Count
    """Stream and lock stalls."""
    idle_cycles: Count
    stream_stall_cycles: Count
    lock_stall_cycles: Count
    setup_cycles: Count
    vector_cycles: Count
    load_cycles: Count
    store_cycles: Count
    """What filling and emptying L1 takes at the streams' full rate. Both overlap the vector cycles."""
    s2mm_lock_cycles: Count
    mm2s_lock_cycles: Count
    s2mm_stall_cycles: Count
    mm2s_stall_cycles: Count
    l2_read_bytes: Count
    l2_write_bytes: Count
    interface_input_bytes: Count
    interface_output_bytes: Count
    packets_sent: Count
    packets_received: Count


class Finding(Record, frozen=True, kw_only=True):
    kind: str
    limit: Limit
    layer: str | None
    """The name of the layer, or of the ONNX node on the CPU, with the most at stake."""
    layers: Counts
    """Every layer that it covers, the worst first. They index `layers` of the profile."""
    channel: Count | None
    """Indexes `channels` of the profile."""
    stake_ms: float | None
    """The time that it accounts for. For the host it is an estimate, and outside the latency."""
    message: str
    advice: str


class Profile(Record, frozen=True, kw_only=True):
    cycles: Count
    channel_peak_mb_s: PositiveFloat
    ddr_bytes_per_cycle: float
    """The roofline's slope: what the IP can read with all its channels and memories. It can write as fast."""
    peak_operations_per_cycle: float
    """The roofline's ceiling: INT8 on all the IP's columns."""
    findings: tuple[Finding, ...]
    verdict: Verdict
    """Over all layers that use DDR. A layer counts as low or complementary if it is so in either direction."""
    directions: tuple[DirectionAnalysis, ...]
    channels: tuple[ChannelProfile, ...]
    correlations: tuple[Correlation, ...]
    layers: tuple[LayerProfile, ...]
    layer_channels: LayerChannels
    columns: tuple[ColumnProfile, ...]
    not_modelled: tuple[str, ...]
    core_cycles: tuple[Counts, ...] = ()
    """For each of `columns`, its cores' vector cycles. The first has the column's. Empty in older files."""
