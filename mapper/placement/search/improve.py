"""The loop of the search: pick the kind of move that has lately gained most, try it, keep what improves."""

import contextlib
import random
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from mapper.errors import PlacementError
from mapper.placement.context import Context
from mapper.placement.cost.costed_plan import cost_plan
from mapper.placement.search import align, borders, branches, chains, order, reschedule, resplit
from mapper.placement.search.state import Proposal, Proposals, State
from mapper.placement.search.work import COSTING_WORK, work_done

_MIN_GAIN = 1e-4
_LARGE_GAIN = 0.01
_MOST_EXTENSION = 4
_KEPT_STATES = 24
_DISTINCT_GAIN = 0.01
"""States that differ by less are not both worth simulating."""
_DECAY = 0.8
"""How much of a kind's gain and work is left after each further try."""
_BASE_GAIN = 1e-3
"""The relative gain that a kind is credited with when it has shown none."""
_SITE_WORK = 0.1


class MoveKind(NamedTuple):
    name: str
    sites: Callable[[State, random.Random], list[str]]
    """Where it can be tried: the first layer of each such chain."""
    proposals: Callable[[State, str, random.Random], Proposals]
    work: float
    reach_chains: int = 0
    """For deterministic moves: how many chains from the site it reads. It is not repeated until they change."""


BRANCHES = MoveKind("branches", branches.fork_sites, branches.side_by_side, 40, 6)
MOVES = (
    MoveKind("splits", resplit.window_sites, resplit.splits, 45),
    MoveKind("schedule", reschedule.parallel_sites, reschedule.reschedule, 90),
    MoveKind("align", align.exchange_sites, align.align, 1, 2),
    MoveKind("tiles", resplit.tiled_sites, resplit.retile, 3, 1),
    MoveKind("chains", chains.region_sites, chains.depth_first, 10, 24),
    MoveKind("borders", borders.border_sites, borders.move_border, 1, 4),
    MoveKind("homes", resplit.spill_sites, resplit.homes, 20),
    MoveKind("order", order.waiting_sites, order.reorder, 1, 3),
    MoveKind("unchain", chains.chain_sites, chains.unchain, 1, 2),
    MoveKind("pipelines", chains.region_sites, chains.pipelines, 50, 24),
    MoveKind("stages", chains.stage_sites, chains.restage, 2),
)
AGAINST_SPILLS = tuple(move for move in MOVES if move.name in ("tiles", "chains", "borders", "order", "unchain"))


@dataclass
class _MoveStats:
    move: MoveKind
    pending_sites: deque[str] = field(default_factory=deque)
    gain: float = 1.0
    """Starts high, so that every kind is tried."""
    work: float = 1.0
    idle_sweeps: int = 0
    sweep_gained: bool = True

    @property
    def draw_weight(self) -> float:
        return (self.gain + _BASE_GAIN / (1 + self.idle_sweeps) ** 2) / self.work


def improve(
    context: Context, state: State, work: float, patience_sweeps: int, moves: Sequence[MoveKind]
) -> tuple[list[State], float]:
    """Some of the states that it went through, the best last, and the work that it did. Ctrl-C ends it early."""
    search = _NeighbourhoodSearch(context, state, moves)
    try:
        search.run(work, patience_sweeps)
    except KeyboardInterrupt:
        context.interrupted = True
    kept = [search.state]
    for earlier in reversed(search.earlier_states):
        if earlier.costed.cycles > (1 + _DISTINCT_GAIN) * kept[-1].costed.cycles:
            kept.append(earlier)
    return kept[::-1], search.spent


class _NeighbourhoodSearch:
    """`state` is always the best so far, so the search can be stopped at any moment."""

    def __init__(self, context: Context, state: State, moves: Sequence[MoveKind]) -> None:
        self.state, self._context, self.spent = state, context, 0.0
        self.earlier_states: deque[State] = deque(maxlen=_KEPT_STATES)
        """The last few best states before that one."""
        self._rng = random.Random(context.settings.seed)
        self._seen: set[tuple[object, ...]] = set()
        self._stats = [_MoveStats(move) for move in moves]

    def run(self, budget_work: float, patience_sweeps: int) -> None:
        """Ends when the work is spent, or each kind has swept the graph that often in a row for nothing.

        A large gain near the end earns more work.
        """
        planned_work = budget_work
        while self.spent < budget_work and not self._context.is_late:
            active = [stats for stats in self._stats if stats.idle_sweeps < patience_sweeps]
            if not active:
                return
            stats = self._rng.choices(active, [each.draw_weight for each in active])[0]
            if stats.pending_sites:
                before_cycles = self.state.costed.cycles
                self.spent += self._try(stats, stats.pending_sites.popleft())
                if self.state.costed.cycles < (1 - _LARGE_GAIN) * before_cycles:
                    budget_work = min(max(budget_work, self.spent + planned_work / 2), _MOST_EXTENSION * planned_work)
            else:
                stats.pending_sites.extend(stats.move.sites(self.state, self._rng))
                stats.sweep_gained = False
                self.spent += COSTING_WORK * len(self.state.ranges)
            if not stats.pending_sites:
                stats.idle_sweeps = 0 if stats.sweep_gained else stats.idle_sweeps + 1
            self._context.progress.step(
                "Searching for a placement", int(min(self.spent, budget_work)), int(budget_work)
            )

    def _try(self, stats: _MoveStats, site: str) -> float:
        before = self.state
        if stats.move.reach_chains:
            near = before.sketch.chains[before.positions[site] :][: stats.move.reach_chains]
            key = (stats.move.name, *((before.sketch.spots[name], chain) for chain in near for name in chain))
            if key in self._seen:
                return _SITE_WORK
            self._seen.add(key)
        work_before, work = work_done(before.terms), stats.move.work
        proposals = stats.move.proposals(before, site, self._rng)
        with contextlib.suppress(StopIteration):
            proposal = next(proposals)
            while True:
                work += COSTING_WORK * len(proposal.ranges)
                self._consider(proposal)
                proposal = proposals.send(self.state)
        work += work_done(before.terms) - work_before
        if self.state is not before:
            self.earlier_states.append(before)
        gain = 1 - self.state.costed.objective_cycles / before.costed.objective_cycles
        stats.gain = gain + (_DECAY * stats.gain if stats.work > 1 else 0)
        stats.work = _DECAY * stats.work + work
        stats.sweep_gained |= gain > 10 * _MIN_GAIN
        self._context.note(self.state.costed.cycles, stats.move.name)
        return work

    def _consider(self, proposal: Proposal) -> None:
        with contextlib.suppress(PlacementError):
            costed = cost_plan(self.state.costs, proposal.sketch)
            if costed.objective_cycles < (1 - _MIN_GAIN) * self.state.costed.objective_cycles:
                self.state = replace(self.state, costed=costed, ranges=proposal.ranges)
