"""The loop of the search: pick the kind of move that has been paying, try it, keep what improves."""

import random
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from mapper.errors import PlacementError
from mapper.placement.context import Context
from mapper.placement.cost.fit import fit
from mapper.placement.search import branches, chains, order, resplit
from mapper.placement.search.state import Proposal, State

_MIN_GAIN = 1e-4
_LARGE_GAIN = 0.015
_TRAIL_STATES = 24
_MEMORY = 0.8
"""How much of a kind's record is left after each further try."""
_HOPE = 2e-5
"""The relative gain for a unit of work that a kind is credited with when it has shown none."""
_SITE_WORK = 0.1
_FIT_WORK = 0.025
_QUOTE_WORK = 0.35
"""Work is counted in rough milliseconds, from what was done, never from the clock."""


class Move(NamedTuple):
    name: str
    sites: Callable[[State, random.Random], list[str]]
    proposals: Callable[[State, str, random.Random], Iterator[Proposal]]
    work: float
    reach_chains: int = 0
    """If it draws no lots: how many chains from its site it looks at. It is not repeated on the same."""


MOVES = (
    Move("branches", branches.fork_sites, branches.side_by_side, 8, 6),
    Move("splits", resplit.window_sites, resplit.splits, 35),
    Move("chains", chains.region_sites, chains.depth_first, 10, 24),
    Move("homes", resplit.spill_sites, resplit.homes, 12),
    Move("order", order.waiting_sites, order.reorder, 1, 3),
    Move("unchain", chains.chain_sites, chains.unchain, 1, 2),
    Move("pipelines", chains.region_sites, chains.pipelines, 20, 24),
    Move("stages", chains.stage_sites, chains.restage, 2),
)


@dataclass
class _Record:
    move: Move
    agenda: deque[str] = field(default_factory=deque)
    gain: float = 1.0
    """Starts high, so that every kind is tried."""
    work: float = 1.0
    idle_sweeps: int = 0
    sweep_paid: bool = True

    @property
    def promise(self) -> float:
        return self.gain / self.work + _HOPE / (1 + self.idle_sweeps) ** 2


class Improver:
    """`state` is always the best so far, so the search can be stopped at any moment."""

    def __init__(self, context: Context, state: State, only: str | None = None) -> None:
        self.state, self._context = state, context
        self.trail: deque[State] = deque(maxlen=_TRAIL_STATES)
        """The last states that it has left behind."""
        self._rng = random.Random(context.settings.seed)
        self._seen: set[tuple[object, ...]] = set()
        self._records = [_Record(move) for move in MOVES if only in (None, move.name)]

    def run(self, budget_work: float, patience_sweeps: int) -> None:
        """Ends when the work is spent, or each kind has swept the graph that often in a row for nothing.

        A large gain near the end earns more work, up to as much again.
        """
        spent, planned_work = 0.0, budget_work
        while spent < budget_work and not self._context.is_late:
            hopeful = [record for record in self._records if record.idle_sweeps < patience_sweeps]
            if not hopeful:
                return
            record = self._rng.choices(hopeful, [each.promise for each in hopeful])[0]
            if record.agenda:
                before_cycles = self.state.fitted.cycles
                spent += self._try(record, record.agenda.popleft())
                if self.state.fitted.cycles < (1 - _LARGE_GAIN) * before_cycles:
                    budget_work = min(max(budget_work, spent + planned_work / 2), 2 * planned_work)
            else:
                record.agenda.extend(record.move.sites(self.state, self._rng))
                record.sweep_paid = False
                spent += _FIT_WORK * len(self.state.lanes)
            if not record.agenda:
                record.idle_sweeps = 0 if record.sweep_paid else record.idle_sweeps + 1
            self._context.progress.step("Searching for a placement", int(min(spent, budget_work)), int(budget_work))

    def _try(self, record: _Record, site: str) -> float:
        before, costs = self.state, self.state.costs
        if record.move.reach_chains:
            near = before.sketch.chains[before.positions[site] :][: record.move.reach_chains]
            sight = (record.move.name, *((before.sketch.spots[name], chain) for chain in near for name in chain))
            if sight in self._seen:
                return _SITE_WORK
            self._seen.add(sight)
        quotes, work = costs.layers_quoted, record.move.work
        for sketch, lanes in record.move.proposals(before, site, self._rng):
            work += _FIT_WORK * len(lanes)
            try:
                fitted = fit(costs, sketch, before.crowding)
            except PlacementError:
                continue
            if fitted.merit_cycles < (1 - _MIN_GAIN) * self.state.fitted.merit_cycles:
                self.state = State(costs, fitted, lanes, before.crowding)
                if record.move.name != "branches":
                    break
        work += _QUOTE_WORK * (costs.layers_quoted - quotes)
        if self.state is not before:
            self.trail.append(before)
        gain = 1 - self.state.fitted.merit_cycles / before.fitted.merit_cycles
        record.gain = gain + (_MEMORY * record.gain if record.work > 1 else 0)
        record.work = _MEMORY * record.work + work
        record.sweep_paid |= gain > 10 * _MIN_GAIN
        self._context.note(self.state.fitted.cycles, record.move.name)
        return work
