"""Simulates a strategy's candidate Sketches, and keeps the fastest Plan."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from mapper.errors import MapperError
from mapper.io.forks import meanwhile
from mapper.placement.context import Context
from mapper.placement.cost.costed_plan import CostedPlan
from mapper.placement.plan import Plan, SplitSum
from mapper.placement.sketch import Sketch

DEEP_PREFETCH = 1 << 20
"""As far ahead as is of use and L2 has room."""
PREFETCHES = (DEEP_PREFETCH, 1)
_WORTH_FORKING_CALLS = 600
"""A smaller program is simulated sooner than a process is copied."""


class _Timed(NamedTuple):
    plan: Plan
    cycles: float


class Candidates:
    """`best` is always a legal Plan."""

    def __init__(self, context: Context, first: Sketch) -> None:
        self._context = context
        self.best = context.complete(first)
        self.cycles = context.evaluate(self.best)
        self._seen = {self.best}

    def unseen(self, plans: Iterable[CostedPlan]) -> list[CostedPlan]:
        """Without repeats, and without those that have been added."""
        distinct: dict[Plan, CostedPlan] = {}
        for each in plans:
            distinct.setdefault(each.plan, each)
        return [each for plan, each in distinct.items() if plan not in self._seen]

    def add_costed(self, costed: CostedPlan) -> None:
        self._seen.add(costed.plan)
        self.add(costed.draft, costed.plan.split_sums)

    def add(self, sketch: Sketch, split_sums: tuple[SplitSum, ...] = ()) -> None:
        """A Sketch that cannot be made legal just drops out."""
        self._context.progress.step("Simulating the candidates")
        self._keep(self._timed(sketch, split_sums))

    @contextlib.contextmanager
    def adding(self, *plans: CostedPlan) -> Iterator[Callable[[], None]]:
        """Simulates on a second core. The function that it gives waits for that, and adds the results."""
        self._seen.update(each.plan for each in plans)
        calls = sum(each.kernel_calls for each in plans)
        with meanwhile(
            lambda: [self._timed(each.draft, each.plan.split_sums) for each in plans],
            is_worth_forking=calls > _WORTH_FORKING_CALLS,
        ) as results:

            def add() -> None:
                for timed in results():
                    self._keep(timed)

            yield add

    def _timed(self, sketch: Sketch, split_sums: tuple[SplitSum, ...]) -> _Timed | None:
        with contextlib.suppress(MapperError):
            plan = self._context.complete(sketch, split_sums)
            return _Timed(plan, self._context.evaluate(plan))
        return None

    def _keep(self, timed: _Timed | None) -> None:
        if timed and timed.cycles < self.cycles:
            self.best, self.cycles = timed


def with_best_prefetch(context: Context, sketch: Sketch) -> Plan:
    """A baseline's Plan. Fetching far ahead usually pays, but can get in the way."""
    candidates = Candidates(context, replace(sketch, prefetch=PREFETCHES[0]))
    for prefetch in PREFETCHES[1:]:
        candidates.add(replace(sketch, prefetch=prefetch))
    return candidates.best
