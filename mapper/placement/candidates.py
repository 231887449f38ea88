"""Simulates a strategy's candidate Sketches, and keeps the fastest Plan."""

import contextlib
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from msgspec import structs

from mapper.errors import L2OverflowError, MapperError
from mapper.io.forks import meanwhile
from mapper.placement.context import Context
from mapper.placement.cost.costed_plan import CostedPlan, cost_plan
from mapper.placement.plan import Chain, Plan, SplitSum
from mapper.placement.sketch import Sketch

DEEP_PREFETCH = 1 << 20
"""As far ahead as is of use and L2 has room."""
PREFETCHES = (DEEP_PREFETCH, 1)
_OTHER_PREFETCHES: tuple[Callable[[int], int], ...] = (
    lambda blocks: min(blocks * 3 // 2 + 1, DEEP_PREFETCH),
    lambda _: 4,
    lambda blocks: max(blocks * 2 // 3, min(blocks, 4)),
    lambda _: DEEP_PREFETCH,
    lambda _: 16,
    lambda _: 1,
)
"""From a layer's blocks ahead to others, the likeliest to gain first."""
_WORTH_FORKING_CALLS = 200
"""A smaller program is simulated sooner than a process is copied."""


class Candidates:
    def __init__(self, context: Context) -> None:
        self._context = context
        self.best: Plan | None = None
        self.cycles = math.inf
        self.simulated: dict[Plan, float] = {}
        self._seen: set[Plan] = set()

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
        self._keep(self._completed(sketch, split_sums))

    def adding(self, *plans: CostedPlan) -> contextlib.AbstractContextManager[Callable[[], None]]:
        """Simulates on a second core. The function that it gives waits for that, and adds the results."""
        self._seen.update(each.plan for each in plans)
        completed = (self._completed(each.draft, each.plan.split_sums) for each in plans)
        return self._meanwhile(completed, sum(each.kernel_calls for each in plans))

    def add_all(self, plans: Sequence[CostedPlan]) -> None:
        """On two cores."""
        with self.adding(*plans[1::2]) as add_others:
            for each in plans[::2]:
                self.add_costed(each)
            add_others()

    def try_prefetches(self, least: int, most_calls: int) -> None:
        """Of the fastest Plan: so many, and more while they are cheap. The estimate knows least of what waits in L2."""
        if (plan := self.best) is None:
            return
        others = dict.fromkeys(with_prefetch(plan, blocks_ahead) for blocks_ahead in _OTHER_PREFETCHES)
        waiting = [each for each in others if each not in self.simulated]
        calls = plan.kernel_calls * plan.units.count
        del waiting[max(least, most_calls // (2 * calls) * 2) :]  # In pairs, for two cores.
        with self._meanwhile(map(self._fitting, waiting[1::2]), calls * (len(waiting) // 2)) as add_others:
            for each in waiting[::2]:
                self._keep(self._fitting(each))
            add_others()

    @contextlib.contextmanager
    def _meanwhile(self, plans: Iterator[Plan | None], calls: int) -> Iterator[Callable[[], None]]:
        evaluator = self._context.evaluator
        with meanwhile(
            lambda: [evaluator.export(plan) for plan in plans if plan], is_worth_forking=calls > _WORTH_FORKING_CALLS
        ) as evaluations:

            def add() -> None:
                for each in evaluations():
                    evaluator.adopt(each)
                    self._keep(each.plan)

            yield add

    def _completed(self, sketch: Sketch, split_sums: tuple[SplitSum, ...]) -> Plan | None:
        with contextlib.suppress(MapperError):
            return self._context.complete(sketch, split_sums)
        return None

    def _fitting(self, plan: Plan) -> Plan | None:
        with contextlib.suppress(L2OverflowError):
            self._context.evaluate(plan)
            return plan
        return None

    def _keep(self, plan: Plan | None) -> None:
        if plan:
            self.simulated[plan] = cycles = self._context.evaluate(plan)
            if cycles < self.cycles:
                self.best, self.cycles = plan, cycles


def with_prefetch(plan: Plan, blocks_ahead: Callable[[int], int]) -> Plan:
    def changed(chain: Chain) -> Chain:
        layers = (structs.replace(each, prefetch=blocks_ahead(each.prefetch)) for each in chain.layers)
        return structs.replace(chain, layers=tuple(layers))

    return structs.replace(plan, chains=tuple(map(changed, plan.chains)))


def with_best_prefetch(context: Context, sketch: Sketch) -> Plan:
    """A baseline's Plan. Fetching far ahead usually pays, but can get in the way."""
    far, near = (cost_plan(context.costs(sketch.units), replace(sketch, prefetch=blocks)) for blocks in PREFETCHES)
    candidates = Candidates(context)
    candidates.add_all([far, near])
    return candidates.best or context.complete(near.draft)
