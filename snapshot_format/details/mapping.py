"""Where and when an NPU subgraph runs, in details.json.

The layout is that of one unit. Its columns count from 0, and column c of unit u is the device's
`target.first_column + u * unit_columns + c`. Times are simulated cycles from the start of a round.
A field marked "vector" indexes `Mapping.vectors`, which holds each short list of integers once.
"""

from typing import Final, Literal

from snapshot_format.program import Region, Role
from snapshot_format.record import Record
from snapshot_format.table import Count, Counts, Table

ROLES: Final[tuple[Role, ...]] = ("ifm", "ofm", "weights", "spill")
"""A table's `role` indexes this."""
PHASES: Final = ("single", "ping", "pong")
"""A table's `phase` indexes this."""

Route = Literal["ddr_to_l2", "l2_to_ddr", "l2_to_l2", "l2_to_l1", "l1_to_l2"]


class Split(Record, frozen=True):
    """Into how many parts a layer's output is cut over one unit's columns, along each axis."""

    samples: Count
    rows: Count
    width: Count
    channels: Count


class L1Tile(Record, frozen=True):
    """How a column's cores share a kernel, the tile that each takes at a time, and the L1 that needs."""

    pixel_cores: Count
    channel_cores: Count
    pixels: Count
    channels: Count
    depth: Count
    l1_bytes: Count


class Patterns(Table, frozen=True):
    """Accesses to buffers of `dims`: `repetition` tiles, the first at `offset`, each `stride` further.

    All but `repetition` are vectors. Dimensions are samples, rows, width and bytes. `columns` are
    the unit's columns at the L2 end that make this same access.
    """

    columns: Counts
    dims: Counts
    tile: Counts
    offset: Counts
    stride: Counts
    repetition: Counts


class Port(Record, frozen=True):
    """All that a layer moves of one tensor by one route, for one unit in one round."""

    route: Route
    role: Role
    tensor: Count
    """Indexes `Mapping.tensors`."""
    shared: bool
    """One stream from DDR serves all the units."""
    size_bytes: Count
    """On the routes to and from L1, the operands' size: a tiling may stream them more than once."""
    source_channels: Counts
    target_channels: Counts
    """At a DDR end, these index the IP's interface channels, as unit 0 uses them."""
    source: Patterns | None
    target: Patterns | None
    """Null at L1, which is accounted for but has no addresses."""
    batch_bytes: Count | None = None
    """What all its streams move, in all units and rounds. Null on the routes to and from L1, and in older files."""


class MappedLayer(Record, frozen=True):
    name: str
    optimized_layer: Count
    """Indexes the partition's `optimized.layers`."""
    kernel: str
    """Its arithmetic and stages, such as `int8 conv + add`."""
    columns: Counts
    split: Split
    calls: Count
    """Kernel calls on its busiest column."""
    chain: Count | None
    """Layers with the same number run a stripe at a time: in turns on the same columns, else as a pipeline."""
    tiling: L1Tile
    """That of its largest kernel call."""
    ports: tuple[Port, ...]
    start_cycles: Count
    end_cycles: Count
    """From its first kernel's start to its last one's end, in unit 0 of the first round."""


class Kernels(Table, frozen=True):
    """A unit's kernel calls, in program order."""

    layer: Counts
    column: Counts
    origin: Counts
    extent: Counts
    """Vectors: the box of the output that it computes, in samples, rows, width and channels."""
    tiling: Counts
    """Vector: pixel cores, channel cores, pixels, channels, depth."""
    setup_cycles: Counts
    vector_cycles: Counts
    """The rest of its span in the timeline is a stall on the column's streams."""


class Transfers(Table, frozen=True):
    """A unit's transfers, in program order. One to several columns may run as a stream to each."""

    layer: Counts
    port: Counts
    """Indexes that layer's `ports`."""
    source: Counts
    target: Counts
    """These index `Mapping.buffers`."""
    size_bytes: Counts


class Buffers(Table, frozen=True):
    """Buffers in L2 and DDR. Lifetimes are those of unit 0 in the first round."""

    in_ddr: Counts
    """1 or 0."""
    bank: Counts
    """In L2, the memory tile that `offset_bytes` counts in. In DDR, it indexes `Mapping.regions`."""
    columns: Counts
    """Vector: the columns that each hold a copy; empty in DDR."""
    offset_bytes: Counts
    size_bytes: Counts
    dims: Counts
    """Vector: samples, rows, width and bytes."""
    tensor: Counts
    role: Counts
    phase: Counts
    """A tensor that streams through a column alternates between ping and pong."""
    start_cycles: Counts
    end_cycles: Counts


class Uses(Table, frozen=True):
    """The buffers that each layer touches, sorted by layer, and what each is to that layer."""

    layer: Counts
    buffer: Counts
    role: Counts
    resident: Counts
    """1 for an IFM that another layer left in L2, else 0."""


class Spans(Table, frozen=True):
    """A lane's work, in order. `item` indexes `Mapping.kernels` in a kernel lane, else `Mapping.transfers`.

    Where `count` is above 1, that many items were merged, and `item` is the longest of them.
    """

    start_cycles: Counts
    cycles: Counts
    item: Counts
    count: Counts


class Lane(Record, frozen=True):
    """A column's cores, a DDR channel, or a memory tile's channel that sends to L2."""

    kind: Literal["kernel", "read", "write", "move"]
    column: Count
    """Of the device."""
    memory_tile: Count | None
    channel: Count | None
    spans: Spans
    units: Counts = ()
    """On a DDR channel that several units share, the unit of each span's item. Weights count as unit 0's."""


class Steps(Table, frozen=True):
    """Kernel calls and transfers as they ran, never merged. `lane` indexes the round's; `item` is as in a span."""

    lane: Counts
    item: Counts
    unit: Counts
    start_cycles: Counts
    cycles: Counts
    waited_for: Counts
    """The earlier row that set its start, or its own if only the round's start did. The gap goes to a controller."""


class Waits(Record, frozen=True):
    """Following `waited_for` back from a row of `steps` gives the chain that led to it."""

    steps: Steps
    last: Count | None
    """The row that ends the round's critical path; null if a controller's work alone sets the round's length."""
    layer_ends: Counts
    """Each layer's last row on the critical path if it computes there, or else that of its last kernel call."""


class RoundTimeline(Record, frozen=True):
    """A round that runs `repeats` times in a row, on the first `units` units."""

    repeats: Count
    units: Count
    cycles: Count
    resolution_cycles: Count
    """To bound the file, a lane's items that start within one such interval are merged; 0 if none are."""
    lanes: tuple[Lane, ...]
    waits: Waits | None = None
    """Null in older files."""


class UnitTimes(Record, frozen=True):
    """In the first round of a unit other than 0: `start_cycles` and `end_cycles` of each layer and each buffer."""

    layer_start_cycles: Counts
    layer_end_cycles: Counts
    buffer_start_cycles: Counts
    buffer_end_cycles: Counts


class SearchPoint(Record, frozen=True):
    """After `work` moves, `move` led to a plan of `cycles`, by the search's own estimate."""

    work: Count
    cycles: Count
    move: str


class Mapping(Record, frozen=True):
    """A batch of `samples` executions runs on `units` copies of this layout, `unit_samples` to each a round."""

    samples: Count
    units: Count
    unit_columns: Count
    unit_samples: Count
    start_cycles: Count
    """When its first round starts: after the NPU subgraphs before it, and once its switches are set."""
    cycles: Count
    lower_bound_cycles: Count
    data_parallel_cycles: Count | None
    layers: tuple[MappedLayer, ...]
    tensors: tuple[str, ...]
    """A feature map has the name that it has in the partition's `optimized.tensors`."""
    regions: tuple[Region, ...]
    vectors: tuple[tuple[int, ...], ...]
    kernels: Kernels
    transfers: Transfers
    buffers: Buffers
    uses: Uses
    timeline: tuple[RoundTimeline, ...]
    """The full rounds, then a last one with idle units if the batch leaves one."""
    search: tuple[SearchPoint, ...]
    routing_cycles: Count = 0
    """The part of `cycles` that lies outside the rounds: setting the switches and clearing them."""
    unit_times: tuple[UnitTimes, ...] = ()
    """From unit 1 on. Empty in older files, and where they would outgrow the timeline."""
