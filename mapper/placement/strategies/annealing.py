"""Simulated annealing over the search's Sketches, with its estimate and as much work. It shows what the solvers add."""

import contextlib
import math
import random
from collections.abc import Iterator

from mapper.errors import PlacementError
from mapper.placement.candidates import DEEP_PREFETCH
from mapper.placement.context import Context
from mapper.placement.cost.costed_plan import CostedPlan, cost_plan
from mapper.placement.plan import WHOLE, Plan
from mapper.placement.search.driver import EFFORTS, search
from mapper.placement.search.mutations import mutated
from mapper.placement.search.state import initial_state
from mapper.placement.search.work import COSTING_WORK, work_done

_FIRST_TEMPERATURE, _LAST_TEMPERATURE = 0.05, 0.002
"""As shares of a mean layer's time."""


def place(context: Context) -> Plan:
    return search(context, _anneal)


def _anneal(context: Context, baselines: list[CostedPlan]) -> Iterator[list[CostedPlan]]:
    best = current = next(each for each in baselines if each.sketch.prefetch == DEEP_PREFETCH)
    rng, layers = random.Random(context.settings.seed), len(context.problem.layers)
    terms = context.terms(best.costs)
    budget_work, first_work = EFFORTS[context.settings.effort].work(context), work_done(terms)
    costing_work, earlier = 0.0, best
    while (done := (costing_work + work_done(terms) - first_work) / budget_work) < 1 and not context.is_late:
        context.progress.step("Searching for a placement", int(done * budget_work), int(budget_work))
        costing_work += COSTING_WORK * layers
        temperature = _FIRST_TEMPERATURE * math.pow(_LAST_TEMPERATURE / _FIRST_TEMPERATURE, done) * best.cycles / layers
        with contextlib.suppress(PlacementError):
            costed = cost_plan(terms.costs, mutated(initial_state(context, current), rng))
            is_kept = costed.objective_cycles - current.objective_cycles <= temperature * rng.expovariate(1)
            if is_kept and _uncut_chains(costed) <= _uncut_chains(current):
                current = costed
        if current.objective_cycles < best.objective_cycles:
            best = current
        earlier = best if done < 0.5 else earlier
        context.note(best.cycles, "annealing")
    yield [earlier, best]


def _uncut_chains(costed: CostedPlan) -> int:
    """In one stripe a chain is no different from its layers in turn, so the search makes none either."""
    return sum(len(each.names) > 1 and each.cost.cuts == WHOLE for each in costed.chains)
