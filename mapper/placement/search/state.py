"""A point of the search, and what a move proposes."""

from collections.abc import Generator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from mapper.placement.context import Context
from mapper.placement.cost.costed_plan import CostedPlan
from mapper.placement.cost.costs import Costs
from mapper.placement.cost.terms import Terms
from mapper.placement.sketch import Sketch, Spot


class ColumnRange(NamedTuple):
    """The columns that a layer may use; it may take fewer."""

    first: int
    width: int

    def meets(self, other: "ColumnRange") -> bool:
        return self.first < other.first + other.width and other.first < self.first + self.width


class Proposal(NamedTuple):
    sketch: Sketch
    ranges: Mapping[str, ColumnRange]


@dataclass(frozen=True, eq=False)
class State:
    terms: Terms
    costed: CostedPlan
    ranges: Mapping[str, ColumnRange]

    @property
    def costs(self) -> Costs:
        return self.terms.costs

    @property
    def sketch(self) -> Sketch:
        return self.costed.sketch

    @cached_property
    def positions(self) -> Mapping[str, int]:
        return self.sketch.positions

    def window(self, site: str, length: int) -> range:
        """So many chains from the site's on, or as many as are left."""
        return range(self.positions[site], min(self.positions[site] + length, len(self.sketch.chains)))

    def names(self, span: range) -> tuple[str, ...]:
        return tuple(name for chain in self.sketch.chains[span.start : span.stop] for name in chain)

    def spot_alone(self, name: str) -> Spot:
        """For a layer that leaves its chain."""
        first, width = self.ranges[name]
        return Spot(first, self.costs.splits(name, width, 2)[0])

    def propose(self, sketch: Sketch, ranges: Mapping[str, ColumnRange] | None = None) -> Proposal:
        return Proposal(sketch, {**self.ranges, **ranges} if ranges else self.ranges)


Proposals = Generator[Proposal, State, None]
"""A move. After each proposal it is sent the best state, which is new if the proposal was kept."""


def initial_state(context: Context, costed: CostedPlan) -> State:
    """Every layer may use the whole unit."""
    everywhere = ColumnRange(0, costed.sketch.units.columns)
    return State(context.terms(costed.costs), costed, dict.fromkeys(costed.sketch.spots, everywhere))
