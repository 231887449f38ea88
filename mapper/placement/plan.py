"""What a strategy decides for one NPU subgraph."""

from collections.abc import Iterator
from typing import Annotated, Literal

import msgspec

from snapshot_format.record import Record

Count = Annotated[int, msgspec.Meta(ge=1, le=1 << 20)]
Index = Annotated[int, msgspec.Meta(ge=0, le=1 << 20)]
Home = Literal["l2", "l3"]
MOST_MEMORY_STREAMS = 64


class Grid(Record, frozen=True, omit_defaults=True, cache_hash=True):
    """Into how many near-equal parts each axis of an output is cut. Channels go in groups of eight."""

    samples: Count = 1
    rows: Count = 1
    width: Count = 1
    channels: Count = 1

    @property
    def count(self) -> int:
        return self.samples * self.rows * self.width * self.channels

    def __str__(self) -> str:
        cuts = [f"{getattr(self, axis)} {axis}" for axis in self.__struct_fields__ if getattr(self, axis) > 1]
        return " x ".join(cuts) or "whole"


WHOLE = Grid()


class LayerPlan(Record, frozen=True, cache_hash=True):
    layer: str
    first_column: Index = 0
    """Counted within the unit. The layer takes `split.count` columns from here."""
    split: Grid = WHOLE
    tiles: Grid = WHOLE
    """How each column cuts its share into kernel calls. Whole in a chain of several layers."""
    channels_outer: bool = False
    """Finish a block of weights before the next, instead of finishing a tile of the input."""
    home: Home = "l2"
    """Where the output waits for consumers outside its chain."""
    prefetch: Index = 1
    """Its weights are fetched up to this many blocks ahead, as far as L2 has room."""
    stationary: bool = False
    """All its blocks of weights stay in L2 until it ends, so that none is fetched twice."""
    resident: bool = False
    """They stay for good, and only the first inference fetches them."""

    @property
    def columns(self) -> range:
        return range(self.first_column, self.first_column + self.split.count)


class Chain(Record, frozen=True, cache_hash=True):
    """Layers that run depth-first, a stripe at a time, passing rows through rolling buffers.

    On the same columns they take turns; on columns of their own they are a pipeline.
    """

    layers: Annotated[tuple[LayerPlan, ...], msgspec.Meta(min_length=1)]
    stripes: Grid = WHOLE
    """Over samples and rows only. Whole for a single layer, which has its tiles."""


class Units(Record, frozen=True):
    """`count` copies of one program stand side by side, each on `columns` columns with `samples` samples."""

    count: Count
    columns: Count
    samples: Count = 1


class SplitSum(Record, frozen=True):
    """The layer's sums are made in `parts` by a layer before it, NAME:partial, and it only adds those up."""

    layer: str
    parts: Count


class Plan(Record, frozen=True, cache_hash=True):
    """Each column runs its chains in this order, so chains on disjoint columns run side by side."""

    units: Units
    chains: tuple[Chain, ...]
    split_sums: tuple[SplitSum, ...] = ()
    memory_streams: Annotated[int, msgspec.Meta(ge=0, le=MOST_MEMORY_STREAMS)] = 0
    """The schedule counts on so many long transfers at a time on each DDR memory; with 0, on any number."""

    @property
    def layers(self) -> Iterator[LayerPlan]:
        return (layer for chain in self.chains for layer in chain.layers)

    @property
    def kernel_calls(self) -> int:
        """Of one unit, at most."""
        return sum(
            layer.split.count * layer.tiles.count * chain.stripes.count
            for chain in self.chains
            for layer in chain.layers
        )
