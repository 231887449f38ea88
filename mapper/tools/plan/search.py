"""Finds the best division while placing and simulating as little as it can.

CP-SAT chooses on optimistic times: bounds for what is not placed yet, and no sharing of DDR. What it chooses is placed,
or simulated jointly if it has been. Once no optimistic score beats the best simulated one, that division is the best.
Choosing on estimated times first finds a good division early, and the bounds then rule out more.
"""

import functools
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Final, NamedTuple

from mapper.progress import Progress
from mapper.runtime.board import shared_latencies_ms
from mapper.tools.plan.candidates import Division, IpAndBatch
from mapper.tools.plan.choose import SolverResult, choose
from mapper.tools.plan.demands import Goal
from mapper.tools.plan.timings import ModelTimings
from snapshot_format.target import Target

TOLERANCE: Final = 1e-4
"""A division must beat another's score by this share to count as better."""


class Budget(NamedTuple):
    tries: int
    """How many divisions may be placed."""
    simulations: int
    solver_work: float
    """For each choice, in CP-SAT's deterministic seconds."""


@dataclass(frozen=True)
class SimulatedDivision:
    division: Division
    latencies_ms: tuple[float, ...]
    """From batch to batch: the worse of a joint simulation that keeps every IP busy, and the other IPs idle."""

    def scores(self, goals: Sequence[Goal]) -> list[float]:
        parts = zip(goals, self.division, self.latencies_ms, strict=True)
        return [goal.demand.allowed_ms(candidate.batch) / latency_ms for goal, candidate, latency_ms in parts]


class DivisionSearch:
    def __init__(self, models: Sequence[ModelTimings], max_ips: int, progress: Progress) -> None:
        self._models, self._max_ips, self._progress = models, max_ips, progress
        self._simulated: dict[Division, SimulatedDivision] = {}
        self.is_proven = True
        """No budget has cut a run short."""

    @property
    def simulations(self) -> int:
        return len(self._simulated)

    def run(self, goals: Sequence[Goal], budget: Budget) -> SimulatedDivision | None:
        """The best division, or None if none was found that meets the hard goals."""
        tries, last_simulation = budget.tries, self.simulations + budget.simulations
        while True:
            best, score = self.best(goals)
            choose_on = functools.partial(self._choose, goals, score, budget.solver_work)
            choice = choose_on(ModelTimings.estimated_ms)
            if choice.division is None:
                choice = choose_on(ModelTimings.optimistic_ms)
            if choice.division and not tries and not self._is_placed(choice.division):
                self.is_proven = False
                choice = choose_on(ModelTimings.optimistic_ms, only_placed=True)
            division = choice.division
            self.is_proven &= choice.is_proven
            if division is None:
                return best
            if self.simulations >= last_simulation:
                self.is_proven = False
                return best
            was_placed = self._is_placed(division)
            tries -= not was_placed
            for model, candidate in zip(self._models, division, strict=True):
                model.place(candidate)
            if was_placed or not choice.is_proven:
                self._simulate(division)
            if not choice.is_proven:
                # The next choice would be as hard.
                return self.best(goals)[0]

    def best(self, goals: Sequence[Goal]) -> tuple[SimulatedDivision | None, float]:
        """The best so far, and its score."""
        best, best_score = None, 0.0
        for simulated in self._simulated.values():
            scores = list(zip(goals, simulated.scores(goals), strict=True))
            score = min(score for goal, score in scores if not goal.is_hard)
            if all(score >= 1 for goal, score in scores if goal.is_hard) and score > best_score * (1 + TOLERANCE):
                best, best_score = simulated, score
        return best, best_score

    def _choose(
        self,
        goals: Sequence[Goal],
        score: float,
        work: float,
        time_ms: Callable[[ModelTimings, IpAndBatch], float],
        only_placed: bool = False,
    ) -> SolverResult:
        times = [
            {each: time_ms(model, each) for each in (model.placed if only_placed else model.candidates)}
            for model in self._models
        ]
        return choose(times, goals, self._max_ips, above=score * (1 + TOLERANCE), excluded=self._simulated, work=work)

    def _is_placed(self, division: Division) -> bool:
        return all(candidate in model.placed for model, candidate in zip(self._models, division, strict=True))

    def _simulate(self, division: Division) -> None:
        parts = list(zip(self._models, division, strict=True))
        turns_ms: dict[Target, float] = defaultdict(float)
        for model, candidate in parts:
            turns_ms[candidate.target] += model.optimistic_ms(candidate)
        latencies_ms = tuple(turns_ms[candidate.target] for candidate in division)
        if len(parts) > 1:
            self._progress.step("Simulating the models together")
            busy_ms = shared_latencies_ms([model.workload(candidate) for model, candidate in parts])
            # A neighbour's traffic can happen to put a model's transfers in a better order. That gain goes when the
            # neighbour is idle, so it is not counted on.
            latencies_ms = tuple(map(max, latencies_ms, busy_ms))
        self._simulated[division] = SimulatedDivision(division, latencies_ms)
