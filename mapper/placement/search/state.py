"""A point of the search, and what a move proposes."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from mapper.placement.context import Context
from mapper.placement.cost.costs import Costs
from mapper.placement.cost.fit import Fitted
from mapper.placement.sketch import Sketch


class Lane(NamedTuple):
    """The columns that a layer may use; it may take fewer."""

    first: int
    width: int

    def meets(self, other: "Lane") -> bool:
        return self.first < other.first + other.width and other.first < self.first + self.width


class Proposal(NamedTuple):
    sketch: Sketch
    lanes: Mapping[str, Lane]


@dataclass(frozen=True)
class State:
    costs: Costs
    fitted: Fitted
    lanes: Mapping[str, Lane]
    crowding: Mapping[str, int] | None = None

    @property
    def sketch(self) -> Sketch:
        return self.fitted.sketch

    @cached_property
    def positions(self) -> Mapping[str, int]:
        """Each layer's chain."""
        return {name: index for index, chain in enumerate(self.sketch.chains) for name in chain}

    def propose(self, sketch: Sketch, lanes: Mapping[str, Lane] | None = None) -> Proposal:
        return Proposal(sketch, {**self.lanes, **lanes} if lanes else self.lanes)


def opening_state(context: Context, fitted: Fitted) -> State:
    """Every layer may use the whole unit."""
    units = fitted.sketch.units
    return State(context.costs(units), fitted, dict.fromkeys(context.problem.layers, Lane(0, units.columns)))
