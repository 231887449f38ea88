"""Finds the best division while placing and simulating as little as it can.

CP-SAT chooses on optimistic times: bounds for what is not placed yet, and no sharing of DDR or cores. What it chooses
is placed, or simulated jointly if it has been. Once no optimistic score beats the best simulated one, that division is
the best. Choosing on estimated times first finds a good division early, and the bounds then rule out more.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Final, NamedTuple

from mapper.progress import Progress
from mapper.tools.plan.candidates import Division, IpAndBatch
from mapper.tools.plan.choose import BatchTime, SolverResult, choose
from mapper.tools.plan.demands import Goal
from mapper.tools.plan.division import TimedDivision, bound_division, simulate_division
from mapper.tools.plan.timings import ModelTimings

TOLERANCE: Final = 1e-4
"""A division must beat another's score by this share to count as better."""


class Budget(NamedTuple):
    tries: int
    """How many divisions may be placed."""
    simulations: int
    solver_work: float
    """For each choice, in CP-SAT's deterministic seconds."""


class DivisionSearch:
    def __init__(self, models: Sequence[ModelTimings], max_ips: int, progress: Progress) -> None:
        self._models, self._max_ips, self._progress = models, max_ips, progress
        self._simulated: dict[Division, TimedDivision] = {}
        self.is_proven = True
        """No budget has cut a run short."""

    @property
    def simulations(self) -> int:
        return len(self._simulated)

    def run(self, goals: Sequence[Goal], budget: Budget) -> TimedDivision | None:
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

    def settle(self, goals: Sequence[Goal], budget: Budget) -> TimedDivision | None:
        """The first division that meets the goals, or else the best tried. It stops when estimates give no hope."""
        for _ in range(budget.tries):
            best, score = self.best(goals)
            if score >= 1:
                break
            time_ms, above = (ModelTimings.hopeful_ms, 1 - TOLERANCE) if best else (ModelTimings.estimated_ms, 0)
            if (division := self._choose(goals, above, budget.solver_work, time_ms).division) is None:
                break
            self._simulate(division)
        return self.best(goals)[0]

    def ruled_out(self, goals: Sequence[Goal], budget: Budget) -> TimedDivision | None:
        """If no division can meet the goals, the one that is best by what is known: simulated, or at its bounds."""
        best, score = self.best(goals)
        if score >= 1:
            return None
        choice = self._choose(goals, score, budget.solver_work, ModelTimings.optimistic_ms)
        if not choice.is_proven:
            return None
        if choice.division is None:
            return best
        bound = bound_division(self._models, choice.division)
        return bound if min(bound.scores(goals)) < 1 else None

    def best(self, goals: Sequence[Goal]) -> tuple[TimedDivision | None, float]:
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
            {
                each: BatchTime(time_ms(model, each), model.host_ms(each))
                for each in (model.placed if only_placed else model.candidates)
            }
            for model in self._models
        ]
        return choose(times, goals, self._max_ips, above=score * (1 + TOLERANCE), excluded=self._simulated, work=work)

    def _is_placed(self, division: Division) -> bool:
        return all(candidate in model.placed for model, candidate in zip(self._models, division, strict=True))

    def _simulate(self, division: Division) -> None:
        self._simulated[division] = simulate_division(self._models, division, self._progress)
