"""The program of one NPU subgraph: every transfer and kernel call, at real addresses.

It is written for one unit, a range of `unit_columns` columns that works on `unit_samples`
samples. `units` copies stand side by side from the IP's first column, and the whole repeats in
rounds until the batch is done. Unit u of round r starts at sample (r * units + u) * unit_samples,
and stays idle if that is past the batch. A round starts when the one before has ended.

An instruction starts once those in its `after` have ended, and a column's kernels run in program
order. Nothing else is ordered. The program holds no times. Its `control` makes the hardware do all this.
"""

from typing import Annotated, Literal

import msgspec

from snapshot_format.control import Control
from snapshot_format.layer import LayerSpec
from snapshot_format.numbers import ceil_div
from snapshot_format.record import Compact, Natural, Positive, Record

Point = tuple[Natural, Natural, Natural, Natural]
Extent = tuple[Positive, Positive, Positive, Positive]
"""Samples, rows, width and bytes: the last dimension of every buffer and access is in bytes."""

Role = Literal["ifm", "ofm", "weights", "spill"]


class Region(Record, frozen=True):
    """A range of DDR that gets its base address when the snapshot is loaded or run.

    `weights` regions lie one after another in the weights file, and serve all units. Each unit
    has its own `scratch` region. `input` and `output` regions exist once a sample: `port` indexes
    the subgraph's inputs or outputs, and `sample` counts within the unit.

    Weights prefer DDR memory `memory`. For the rest it is (memory + the unit's first sample)
    modulo the IP's memories, which deals the samples over them in turn.
    """

    kind: Literal["weights", "scratch", "input", "output"]
    size_bytes: Positive
    memory: Natural = 0
    port: Natural = 0
    sample: Natural = 0


class L2Buffer(Compact, frozen=True, tag="l2"):
    """A dense array at one address in each of `columns`, which count from the unit's first.

    A transfer into it writes every column's copy. A transfer reads, and a kernel writes, only
    buffers of one column. It lives from its first write to its last access.
    """

    columns: Annotated[tuple[Natural, ...], msgspec.Meta(min_length=1)]
    memory_tile: Natural
    offset_bytes: Natural
    dims: Extent
    role: Role
    tensor: Natural
    """Indexes `Program.tensors`. The role and the tensor are labels for reports."""


class DdrBuffer(Compact, frozen=True, tag="ddr"):
    """A dense array in a region."""

    region: Natural
    offset_bytes: Natural
    dims: Extent
    role: Role
    tensor: Natural


Buffer = L2Buffer | DdrBuffer


class Access(Compact, frozen=True):
    """The tile of a buffer that begins at `start`, in row-major order."""

    buffer: Natural
    start: Point
    tile: Extent


class Part(Compact, frozen=True):
    """A piece of a kernel's operand. `origin` is its first element's place in the tensor."""

    access: Access
    origin: Point


class L1Tiling(Compact, frozen=True):
    """How a column's cores share a kernel, and the tile that each takes at a time."""

    pixel_cores: Positive
    channel_cores: Positive
    pixels: Positive
    channels: Positive
    depth: Positive
    """Terms of each output's sum, window or reduction that are taken at a time."""


class Transfer(Compact, frozen=True, tag="transfer"):
    """Streams `source` into `target`, which hold as many bytes: DDR to L2, L2 to DDR, L2 to L2.

    A transfer from a weights region serves all the units.
    """

    layer: Natural
    after: tuple[Natural, ...]
    source: Access
    target: Access
    slices: Positive = 1
    """To or from DDR, the L2 end is walked in so many equal slices of its last dimension, one after another."""


class Kernel(Compact, frozen=True, tag="kernel"):
    """Computes the part of a layer's output that `output` covers, on one column's cores.

    `inputs` holds each input's disjoint parts, which cover its footprint. `constants` is the
    block for the output's channels. A part may also lie in a buffer of one column, next to the kernel's.
    Padding channels of the output are written as zero bytes.
    """

    layer: Natural
    after: tuple[Natural, ...]
    column: Natural
    inputs: tuple[tuple[Part, ...], ...]
    constants: Access | None
    output: Part
    tiling: L1Tiling


Instruction = Transfer | Kernel


class ProgramLayer(Record, frozen=True):
    name: str
    spec: LayerSpec


class Program(Record, frozen=True):
    samples: Positive
    """Executions of the graph in a batch: a multiple of `unit_samples`."""
    units: Positive
    unit_columns: Positive
    unit_samples: Positive
    layers: tuple[ProgramLayer, ...]
    tensors: tuple[str, ...]
    regions: tuple[Region, ...]
    buffers: tuple[Buffer, ...]
    instructions: tuple[Instruction, ...]
    """Each waits only for earlier ones."""
    control: tuple[Control, ...] = ()
    """That of a full round, if there is one, then that of a last round with idle units. Format 1 has none."""
    resident: tuple[Natural, ...] = ()
    """Transfers of weights that stay in L2 from one inference to the next. `control` leaves them out."""
    first_control: tuple[Control, ...] = ()
    """With resident weights, the control of the first inference, which carries out every instruction."""

    @property
    def rounds(self) -> int:
        return ceil_div(self.samples, self.units * self.unit_samples)

    def active_units(self, round_index: int) -> int:
        return min(self.units, self.samples // self.unit_samples - round_index * self.units)
