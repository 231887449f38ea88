"""A device and the NPU IP cut from it: all that mapper knows of hardware."""

import math
from typing import Annotated, Literal

import msgspec

from snapshot_format.record import Natural, Positive, PositiveFloat, Record, Share

_Amount = Annotated[float, msgspec.Meta(ge=0, le=1e6)]
_Part = Annotated[float, msgspec.Meta(ge=0, le=1)]
_Factor = Annotated[float, msgspec.Meta(ge=1, le=1000)]


class Core(Record, frozen=True, cache_hash=True, kw_only=True):
    """One compute tile. Rates are per cycle; matrix shapes are M, K, N of the full-rate step."""

    l1_bytes: Positive
    stack_bytes: Natural
    int8_matrix: tuple[Positive, Positive, Positive]
    bf16_matrix: tuple[Positive, Positive, Positive]
    depthwise_shape: tuple[Positive, Positive, Positive]
    """Outputs, taps and channels of one int8 depthwise step."""
    int8_lanes: Positive
    bf16_lanes: Positive
    lookups: Positive
    interpolation_lanes: Positive
    load_bytes: Positive
    store_bytes: Positive
    dma_channels: Positive
    accumulators: Positive = 4
    """The results of native steps that stay in registers through a sum."""
    accumulator_cycles: Natural = 20
    """To start such a group, and to drain the pipeline after its sum."""
    tile_cycles: Natural = 100
    """For each L1 tile: its locks and the call of the inner loops."""
    stall_share: _Amount = 0.05
    """What conflicts over L1's banks add."""

    def matrix(self, integer: bool) -> tuple[int, int, int]:
        return self.int8_matrix if integer else self.bf16_matrix

    def lanes(self, integer: bool) -> int:
        return self.int8_lanes if integer else self.bf16_lanes


class Dma(Record, frozen=True, cache_hash=True):
    """A tile's DMA. `channels` is per direction; `descriptors` is the pool that a channel draws on."""

    channels: Positive
    descriptors: Positive
    dimensions: Positive
    max_wrap: Positive
    max_step_words: Positive
    max_length_words: Positive
    max_iterations: Positive


class Streams(Record, frozen=True):
    """Streams across a row boundary of one column, and each way across a column boundary in one row."""

    bytes_per_cycle: Positive
    up: Positive
    down: Positive
    sideways: Positive
    hop_cycles: Natural

    @property
    def up_bytes_per_cycle(self) -> int:
        return self.up * self.bytes_per_cycle

    @property
    def down_bytes_per_cycle(self) -> int:
        return self.down * self.bytes_per_cycle


class Ddr(Record, frozen=True):
    memories: Positive
    memory_gb_s: PositiveFloat
    """One memory's peak, shared by reads and writes."""
    column_gb_s: PositiveFloat
    """One interface tile's link to the NoC, in each direction."""
    columns: tuple[Natural, ...]
    """The columns whose interface tile reaches DDR."""
    efficiency: Share = 0.6
    """The share of its peak that a memory delivers in long runs."""
    access_bytes: Positive = 64
    """A run of bytes costs every access that it touches."""
    short_run_bytes: Natural = 256
    short_run_efficiency: Share = 0.7
    """Shorter runs get only this share of what long ones get."""


class Overheads(Record, frozen=True):
    descriptor_cycles: Natural
    ddr_read_cycles: Natural
    ddr_write_cycles: Natural


class ControlCosts(Record, frozen=True, kw_only=True):
    """A write of n consecutive registers takes a controller `write_cycles + n * word_cycles`."""

    controllers: Literal["column", "ddr_column", "one"] = "ddr_column"
    """One in each column; one in each column that reaches DDR, serving the nearest; or one for the IP."""
    write_cycles: PositiveFloat = 20.0
    word_cycles: PositiveFloat = 3.3
    token_cycles: Natural = 300
    """From a task's end until a controller that waits for it goes on."""
    descriptor_words: Positive = 8

    def cycles(self, words: int) -> float:
        return self.write_cycles + words * self.word_cycles

    @property
    def task_cycles(self) -> float:
        """A descriptor and its push."""
        return self.cycles(self.descriptor_words) + self.cycles(1)

    @property
    def reaction_cycles(self) -> float:
        """From a task's end to the push that waited for its token."""
        return self.token_cycles + self.cycles(1)


class Profile(Record, frozen=True, kw_only=True):
    """What a vendor's compiler adds to the silicon's own time. Every strategy pays it."""

    name: str = "none"
    kernel_efficiency: Share = 1.0
    """Its kernels' speed, against that of the loop nests that the simulator counts."""
    layer_overhead_cycles: Natural = 0
    """At each change of layer on a column."""
    spill_passes: _Amount = 0.0
    """How often it moves the result of each stage of a layer to or from DDR."""
    spill_transfers_per_mb: _Amount = 0.0
    """The transfers that it starts to do so, for each MB of such results."""


class Leanings(Record, frozen=True, kw_only=True):
    """The shares of a latency that hang on costs which are in doubt. They overlap."""

    control: _Part = 0.0
    ddr: _Part = 0.0
    overheads: _Part = 0.0
    depthwise: _Part = 0.0
    vector: _Part = 0.0
    bf16: _Part = 0.0


class Evidence(Record, frozen=True, kw_only=True):
    """The timings behind a device's constants. No time depends on it, but each time's range does."""

    device: str = ""
    """The one that was timed. On any other the constants are extrapolated."""
    timings: Natural = 0
    error_factor: _Factor = 2.0
    """Nine in ten timings that a fit has not seen lie within this of their simulated times."""
    extrapolation_factor: _Factor = 1.3
    control_factor: _Factor = 5.0
    ddr_factor: _Factor = 1.33
    """How far, either way, another device's times and the costs of control and of DDR may be off."""
    leanings: Leanings = Leanings()
    """The means of the fitted timings'."""


class Host(Record, frozen=True, kw_only=True):
    """The processor that runs the application. Costs are one core's.

    The defaults are the VEK280's. They stand in, as extrapolated, for a file that describes no host.
    """

    name: str = "assumed Cortex-A72"
    cores: Positive = 2
    call_us: _Amount = 197.0
    """For each subgraph and batch, on the NPU or the CPU."""
    buffer_us: _Amount = 8.49
    """For each tensor of each execution that enters or leaves the NPU."""
    quantize_value_ns: _Amount = 1.58
    dequantize_value_ns: _Amount = 1.69
    reorder_value_ns: _Amount = 3.92
    cache_miss_ns: _Amount = 12.2
    """For each value of a transposition that starts a new cache line."""
    copy_in_byte_ns: _Amount = 0.277
    copy_out_byte_ns: _Amount = 1.45
    """To and from the NPU's buffers in DDR."""
    node_us: _Amount = 2.0
    operator_byte_ns: _Amount = 0.282
    function_value_ns: _Amount = 9.95
    mac_ns: _Amount = 0.25
    """The prices of the counts in a CPU subgraph's `OperatorWork`."""
    timings: Natural = 0
    """How many timings of this host the costs are fitted to."""
    error_factor: _Factor = 2.0
    """How far, either way, its times may be off."""

    @classmethod
    def cost_names(cls) -> tuple[str, ...]:
        return tuple(name for name in cls.__struct_fields__ if name.endswith(("_us", "_ns")))

    @property
    def is_extrapolated(self) -> bool:
        return not self.timings


class Device(Record, frozen=True, cache_hash=True):
    name: str
    columns: Positive
    compute_rows: Positive
    memory_rows: Positive
    memory_tile_bytes: Positive
    clock_mhz: PositiveFloat
    unit_columns: Positive
    """Columns that AMD's rule gives a sample."""
    column_alignment: Positive
    """An IP's first column is a multiple of this."""
    core: Core
    memory_dma: Dma
    interface_dma: Dma
    streams: Streams
    ddr: Ddr
    overheads: Overheads
    control: ControlCosts = ControlCosts()
    profile: Profile = Profile()
    evidence: Evidence = Evidence()
    host: Host = Host()

    @property
    def is_extrapolated(self) -> bool:
        return self.evidence.device != self.name

    @property
    def l2_column_bytes(self) -> int:
        return self.memory_rows * self.memory_tile_bytes


class Target(Record, frozen=True, cache_hash=True):
    ip: str
    device: Device
    first_column: Natural
    columns: Positive
    ddr_memories: Positive

    @property
    def ddr_channels(self) -> tuple[tuple[int, int], ...]:
        """The (device column, channel) pairs that read DDR. As many write it."""
        last = self.first_column + self.columns
        inside = sorted(column for column in self.device.ddr.columns if self.first_column <= column < last)
        return tuple((column, channel) for column in inside for channel in range(self.device.interface_dma.channels))

    @property
    def controllers(self) -> tuple[tuple[int, ...], ...]:
        """The columns that each controller writes, counted from the IP's first."""
        seats = {
            "column": range(self.columns),
            "ddr_column": sorted({column - self.first_column for column, _ in self.ddr_channels}),
            "one": (0,),
        }[self.device.control.controllers]
        nearest = [min((abs(seat - column), seat) for seat in seats)[1] for column in range(self.columns)]
        return tuple(tuple(column for column, own in enumerate(nearest) if own == seat) for seat in seats)

    def served_columns(self, used_columns: int) -> int:
        """Of so many used columns, the most that one controller writes."""
        return min(max(map(len, self.controllers)), used_columns)

    @property
    def native_batch(self) -> int:
        return max(1, self.columns // self.device.unit_columns)

    @property
    def int8_tops(self) -> float:
        """Its peak, at two operations a MAC."""
        device = self.device
        return 2 * math.prod(device.core.int8_matrix) * self.columns * device.compute_rows * device.clock_mhz / 1e6

    def milliseconds(self, cycles: float) -> float:
        return cycles / (self.device.clock_mhz * 1e3)
