"""What every searching strategy does round its moves: it starts from the baselines, and simulates the best few."""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

from mapper.placement.candidates import PREFETCHES, Candidates
from mapper.placement.context import Context
from mapper.placement.cost.costed_plan import CostedPlan, cost_plan
from mapper.placement.plan import Plan
from mapper.placement.search.narrow import narrow_sketches
from mapper.placement.strategies import data_parallel, greedy, pipeline, tensor_parallel

_LARGE_BATCH = 8
_MIN_LAYERS = 20
"""A smaller graph gets the work of one so large."""


class Effort(NamedTuple):
    work_per_layer: float
    most_work: float
    """For the whole search, as is the work for a layer."""
    patience_sweeps: int
    starts: int
    results: int
    """How many are simulated at most, and the kernel calls that any after the second may take in all."""
    result_calls: int
    close_prefetches: int
    """How many other prefetches are simulated at any cost, if a baseline is close behind."""

    def work(self, context: Context) -> float:
        """A large batch gets more: it spills more, and its program takes far longer to generate anyway."""
        work = min(self.work_per_layer * max(len(context.problem.layers), _MIN_LAYERS), self.most_work)
        return work * min(1 + context.problem.samples // _LARGE_BATCH, 3)


EFFORTS = {
    "fast": Effort(15, 2_000, 1, 1, 1, 0, 0),
    "normal": Effort(20, 4_000, 2, 2, 4, 2_000, 2),
    "max": Effort(600, 200_000, 6, 5, 16, 100_000, 6),
}
_MOST_SEARCHED_DECODER_LAYERS = 150
_CLOSE = 1.02
_CLOSE_START = 1.15
"""The estimate errs alike for the Plans that come of one start, but by this much between starts."""
_BASELINE_CALLS = 3_000
"""The best baseline is always simulated, and the next ones while they take no more kernel calls in all."""

Explore = Callable[[Context, list[CostedPlan]], Iterator[list[CostedPlan]]]
"""From the baselines, best first, it yields for each start the Sketches that might be the fastest, the best last."""


def search(context: Context, explore: Explore) -> Plan:
    candidates = Candidates(context)
    baselines: list[CostedPlan] = []
    found: list[list[CostedPlan]] = []
    try:
        baselines.extend(_baselines(context))
        if context.is_late:
            raise _OutOfTimeError
        amd_rule = baselines[0]  # The summary gives its time in any case.
        baselines.sort(key=_cycles)
        if _is_settled_by_narrow_sketches(context, candidates, baselines[0], amd_rule) and candidates.best:
            return candidates.best
        likely = _cheap(candidates.unseen(baselines), 1, _BASELINE_CALLS)
        with candidates.adding(*candidates.unseen([amd_rule, *likely])) as add_baselines:
            found.extend(explore(context, baselines))
            if context.is_late:
                raise _OutOfTimeError
            effort = EFFORTS[context.settings.effort]
            candidates.add_all(_cheap(candidates.unseen(_varied(found))[: effort.results], 2, effort.result_calls))
            add_baselines()
        for each in candidates.unseen(baselines):
            if each.cycles < candidates.cycles and not context.is_late:
                candidates.add_costed(each)
        if not context.is_late:
            simulated = (candidates.simulated.get(each.plan, math.inf) for each in baselines)
            is_close = min(simulated) < _CLOSE * candidates.cycles
            candidates.try_prefetches(effort.close_prefetches * is_close, effort.result_calls)
    except (KeyboardInterrupt, _OutOfTimeError) as stop:
        context.interrupted |= isinstance(stop, KeyboardInterrupt)
        for each in sorted(itertools.chain(baselines, *found), key=_cycles)[:1]:
            candidates.add_costed(each)
    return candidates.best or data_parallel.place(context)


def _is_settled_by_narrow_sketches(context: Context, candidates: Candidates, *baselines: CostedPlan) -> bool:
    """Adds them. The moves follow the estimate, and gain little over them on a decoder that is slow to search.

    That one is settled between them and the `baselines`.
    """
    narrow = [cost_plan(context.costs(each.units), each) for each in narrow_sketches(context)]
    if not narrow:
        return False
    settles = len(context.problem.layers) > _MOST_SEARCHED_DECODER_LAYERS and context.settings.effort != "max"
    candidates.add_all(candidates.unseen([*narrow, *(baselines if settles else ())]))
    context.note(min(map(_cycles, narrow)), "narrow")
    return settles


class _OutOfTimeError(Exception):
    pass


def _cycles(costed: CostedPlan) -> float:
    return costed.cycles


def _baselines(context: Context) -> Iterator[CostedPlan]:
    """What the simple strategies might choose."""
    context.progress.step("Trying the simple strategies")
    for strategy in (data_parallel, tensor_parallel, greedy, pipeline):
        if not context.is_late:
            sketch = strategy.sketch(context)
            for prefetch in (1,) if strategy is data_parallel else PREFETCHES:
                costed = cost_plan(context.costs(sketch.units), replace(sketch, prefetch=prefetch))
                context.note(costed.cycles, strategy.__name__.rpartition(".")[2])
                yield costed


def _cheap(plans: list[CostedPlan], least: int, most_calls: int) -> list[CostedPlan]:
    """The first few, and after them as many as are quick to simulate."""
    calls = itertools.accumulate(each.kernel_calls for each in plans[least:])
    return plans[: least + sum(total <= most_calls for total in calls)]


def _varied(found: list[list[CostedPlan]]) -> list[CostedPlan]:
    """The best; a close one from another start; the first, which no move has fitted to the estimate's errors."""
    best, *others = sorted((each[-1] for each in found), key=_cycles)
    close = [each for each in others if each.cycles < _CLOSE_START * best.cycles]
    return [best, *close[:1], found[0][0], *close[1:], *sorted(itertools.chain(*found), key=_cycles)]
