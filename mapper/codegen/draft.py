"""A program before it has addresses: its arrays, their lifetimes, and the data dependencies."""

import math
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from snapshot_format.boxes import Box
from snapshot_format.numbers import ceil_div, round_up
from snapshot_format.program import Access, Extent, L1Tiling, Part, Role

ALIGNMENT_BYTES = 32
"""Of a full vector access."""


@dataclass(slots=True, eq=False)
class AllocationGroup:
    """Arrays of one step that are allocated together, at one address on all their columns.

    It must live from step `first` to step `last`. Living from `early` to `late` as well lets its
    transfers overlap the neighbouring kernels; from `earliest`, its weights come further ahead.
    """

    layer: str
    first: int
    last: int
    early: int
    late: int
    earliest: int
    memory_tile: int | None = None
    """The one that serves it faster, which it gets if there is room."""
    is_resident: bool = False
    """It keeps its contents from one inference to the next."""
    sharers: int = 1
    """The most columns that hold one of its arrays."""
    column_mask: int = 0
    size_bytes: int = 0
    filled_bytes: dict[int, int] = field(default_factory=dict)

    @property
    def columns(self) -> slice:
        return slice(min(self.filled_bytes), max(self.filled_bytes) + 1)

    def reserve(self, columns: tuple[int, ...], size_bytes: int) -> int:
        offset = max(self.filled_bytes.get(column, 0) for column in columns)
        end = offset + round_up(size_bytes, ALIGNMENT_BYTES)
        for column in columns:
            self.filled_bytes[column] = end
            self.column_mask |= 1 << column
        self.size_bytes, self.sharers = max(self.size_bytes, end), max(self.sharers, len(columns))
        return offset


class RegionKey(NamedTuple):
    kind: Literal["weights", "scratch", "input", "output"]
    memory: int
    port: int = 0
    sample: int = 0


@dataclass(slots=True, eq=False)
class Array:
    """`box` of a tensor, densely. It lies in an allocation group of L2 or of scratch, or in a region."""

    index: int
    box: Box
    element_bytes: int
    role: Role
    tensor: str
    offset_bytes: int = 0
    group: AllocationGroup | None = None
    columns: tuple[int, ...] = ()
    region: RegionKey | None = None
    slice_channels: int = 0
    """If set, it holds one sample in DDR, as slices of so many channels, one after another."""

    @property
    def dims(self) -> Extent:
        n0, n1, h0, h1, w0, w1, c0, c1 = self.box
        if self.slice_channels:
            return (c1 - c0) // self.slice_channels, h1 - h0, w1 - w0, self.slice_channels * self.element_bytes
        return n1 - n0, h1 - h0, w1 - w0, (c1 - c0) * self.element_bytes

    @property
    def size_bytes(self) -> int:
        return math.prod(self.dims)

    def access(self, box: Box) -> Access:
        """In a sliced array, `box` must be whole slices or lie in one."""
        n0, n1, h0, h1, w0, w1, c0, c1 = box
        own, size = self.box, self.element_bytes
        if channels := self.slice_channels:
            first, inside = divmod(c0 - own[6], channels)
            tile = (ceil_div(c1 - c0, channels), h1 - h0, w1 - w0, min(c1 - c0, channels) * size)
            return Access(self.index, (first, h0 - own[2], w0 - own[4], inside * size), tile)
        start = (n0 - own[0], h0 - own[2], w0 - own[4], (c0 - own[6]) * size)
        return Access(self.index, start, (n1 - n0, h1 - h0, w1 - w0, (c1 - c0) * size))


class DraftTransfer(NamedTuple):
    layer: int
    after: tuple[int, ...]
    source: Access
    target: Access
    slices: int = 1


class DraftKernel(NamedTuple):
    layer: int
    step: int
    after: tuple[int, ...]
    column: int
    inputs: tuple[tuple[Part, ...], ...]
    constants: Access | None
    output: Part
    tiling: L1Tiling


@dataclass
class Draft:
    arrays: list[Array] = field(default_factory=list)
    l2_groups: list[AllocationGroup] = field(default_factory=list)
    scratch_groups: dict[int, list[AllocationGroup]] = field(default_factory=dict)
    """By DDR memory."""
    instructions: list[DraftTransfer | DraftKernel] = field(default_factory=list)
    step_layers: list[str] = field(default_factory=list)

    def l2_group(self, layer: str, step: int, memory_tile: int) -> AllocationGroup:
        self.l2_groups.append(AllocationGroup(layer, step, step, step, step, step, memory_tile))
        return self.l2_groups[-1]

    def array(self, box: Box, element_bytes: int, role: Role, tensor: str) -> Array:
        self.arrays.append(Array(len(self.arrays), box, element_bytes, role, tensor))
        return self.arrays[-1]

    def l2_array(
        self, group: AllocationGroup, columns: tuple[int, ...], box: Box, element_bytes: int, role: Role, tensor: str
    ) -> Array:
        array = self.array(box, element_bytes, role, tensor)
        array.group, array.columns = group, columns
        array.offset_bytes = group.reserve(columns, box.volume * element_bytes)
        return array

    def add(self, instruction: DraftTransfer | DraftKernel) -> int:
        self.instructions.append(instruction)
        return len(self.instructions) - 1
