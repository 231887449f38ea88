"""A point of the search, and what a move proposes."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from mapper.placement.context import Context
from mapper.placement.cost.costed_plan import CostedPlan
from mapper.placement.cost.costs import Costs
from mapper.placement.sketch import Sketch


class ColumnRange(NamedTuple):
    """The columns that a layer may use; it may take fewer."""

    first: int
    width: int

    def meets(self, other: "ColumnRange") -> bool:
        return self.first < other.first + other.width and other.first < self.first + self.width


class Proposal(NamedTuple):
    sketch: Sketch
    ranges: Mapping[str, ColumnRange]


@dataclass(frozen=True)
class State:
    costs: Costs
    costed: CostedPlan
    ranges: Mapping[str, ColumnRange]
    overflows: Mapping[str, int] | None = None

    @property
    def sketch(self) -> Sketch:
        return self.costed.sketch

    @cached_property
    def positions(self) -> Mapping[str, int]:
        return self.sketch.positions

    def propose(self, sketch: Sketch, ranges: Mapping[str, ColumnRange] | None = None) -> Proposal:
        return Proposal(sketch, {**self.ranges, **ranges} if ranges else self.ranges)


def initial_state(context: Context, costed: CostedPlan) -> State:
    """Every layer may use the whole unit."""
    units = costed.sketch.units
    return State(context.costs(units), costed, dict.fromkeys(context.problem.layers, ColumnRange(0, units.columns)))
