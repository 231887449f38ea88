"""A Sketch is a draft Plan. Its tiles, stripes and further spills follow from the room in L2."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from mapper.placement.plan import Grid, Home, Plan, Units


class Spot(NamedTuple):
    """Where a layer runs, and where its output waits if there is room."""

    first_column: int
    split: Grid
    home: Home = "l2"

    @property
    def end_column(self) -> int:
        return self.first_column + self.split.count


@dataclass(frozen=True)
class Sketch:
    units: Units
    chains: tuple[tuple[str, ...], ...]
    """Layer names, in the order of running."""
    spots: Mapping[str, Spot]
    prefetch: int = 1
    keeps_weights: bool = True
    """Under --objective throughput, weights stay in L2 between inferences as far as it has room."""
    puts_off_fetches: bool = True
    """Weights come no sooner than the estimate finds of use."""
    avoids_tiles: bool = False
    """A layer makes one call on each column if L2 has room, though the estimate would hide its fetches behind tiles."""
    memory_streams: int = 0

    @property
    def positions(self) -> Mapping[str, int]:
        """The index of each layer's chain."""
        return {name: index for index, chain in enumerate(self.chains) for name in chain}

    @property
    def chained(self) -> frozenset[str]:
        """The layers that are in chains of several."""
        return frozenset(name for chain in self.chains if len(chain) > 1 for name in chain)

    def with_spots(self, spots: Mapping[str, Spot]) -> "Sketch":
        return replace(self, spots={**self.spots, **spots})


def layer_by_layer(units: Units, spots: Mapping[str, Spot]) -> Sketch:
    """The layers in the order of `spots`, with no chains."""
    return Sketch(units, tuple((name,) for name in spots), spots)


def sketch_of(plan: Plan) -> Sketch:
    return Sketch(
        plan.units,
        tuple(tuple(layer.layer for layer in chain.layers) for chain in plan.chains),
        {layer.layer: Spot(layer.first_column, layer.split, layer.home) for layer in plan.layers},
        max(layer.prefetch for layer in plan.layers),
        any(layer.resident for layer in plan.layers),
        memory_streams=plan.memory_streams,
    )
