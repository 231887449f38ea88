"""The best division for given times, by CP-SAT. It knows of turns on one IP, but not of shared DDR or cores."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Final, NamedTuple

from ortools.sat.python import cp_model

from mapper.placement.search.solver import run_solver
from mapper.tools.plan.candidates import Division, IpAndBatch
from mapper.tools.plan.demands import Goal
from snapshot_format.target import Target


class BatchTime(NamedTuple):
    npu_ms: float
    host_ms: float


Times = Sequence[Mapping[IpAndBatch, BatchTime]]
"""For each model, the candidates that it may take, with their times."""

_STEPS: Final = 1_000_000
"""A ratio of 1, as an integer."""
_MOST_STEPS: Final = 1 << 36
_TIE_STEPS: Final = 1000


class SolverResult(NamedTuple):
    division: Division | None
    is_proven: bool = True
    """False if the solver's work ran out first."""


def choose(
    times: Times, goals: Sequence[Goal], max_ips: int, *, above: float, excluded: Collection[Division], work: float
) -> SolverResult:
    """The division with the best score, if any scores over `above`. At least one goal is not hard and has a demand.

    Rounding favours every division, so none is lost to it. Ties go to the one that is better for the other models,
    then to smaller batches. `work` is in CP-SAT's deterministic seconds.
    """
    scored = [index for index, goal in enumerate(goals) if goal.demand.is_given and not goal.is_hard]
    # A stretch is one over a score, which makes it linear in the times. No division has less than this.
    least_stretch = max(min(_stretches(times[index], goals[index]).values()) for index in scored)
    if least_stretch * above > 1:
        return SolverResult(None)
    model = cp_model.CpModel()
    takes = [{candidate: model.new_bool_var("") for candidate in each} for each in times]
    _add_geometry(model, takes, max_ips)
    for division in excluded:
        if all(candidate in each for candidate, each in zip(division, takes, strict=True)):
            model.add_bool_or(~each[candidate] for candidate, each in zip(division, takes, strict=True))

    most_stretch = min(len(goals) * _MOST_STEPS, _STEPS / (above * least_stretch) if above else math.inf)
    stretch = model.new_int_var(0, math.floor(most_stretch), "stretch")
    turns: dict[Target, list[tuple[int, float, cp_model.IntVar]]] = {}
    for index, each in enumerate(takes):
        for candidate, taken in each.items():
            turns.setdefault(candidate.target, []).append((index, times[index][candidate].npu_ms, taken))
    for index, goal in enumerate(goals):
        for candidate, taken in takes[index].items():
            others = [(ms, other) for owner, ms, other in turns[candidate.target] if owner != index]
            for limit in goal.demand.limits(candidate.batch):
                unit_ms = limit.allowed_ms * (1 if goal.is_hard else least_stretch)
                own = _steps((limit.wait_ms + sum(times[index][candidate])) / unit_ms)
                total = own + sum(_steps(ms / unit_ms) * other for ms, other in others)
                model.add(total <= (_STEPS if goal.is_hard else stretch)).only_enforce_if(taken)

    ties = [_tie_costs(each) for each in times]
    tie_cost = sum(
        ties[index][candidate] * taken for index, each in enumerate(takes) for candidate, taken in each.items()
    )
    model.minimize(stretch * (1 + sum(max(each.values()) for each in ties)) + tie_cost)
    solver = cp_model.CpSolver()
    solver.parameters.num_workers = 1
    solver.parameters.max_deterministic_time = work
    solver.parameters.cp_model_presolve = False
    status = run_solver(solver, model)
    if status in (cp_model.INFEASIBLE, cp_model.UNKNOWN):
        return SolverResult(None, status == cp_model.INFEASIBLE)
    division = tuple(next(candidate for candidate, taken in each.items() if solver.value(taken)) for each in takes)
    return SolverResult(division, status == cp_model.OPTIMAL)


def _add_geometry(model: cp_model.CpModel, takes: Sequence[Mapping[IpAndBatch, cp_model.IntVar]], max_ips: int) -> None:
    """Each model takes one candidate, and the IPs in use are few and share no column."""
    targets = dict.fromkeys(candidate.target for each in takes for candidate in each)
    used = {target: model.new_bool_var(target.ip) for target in targets}
    for each in takes:
        model.add_exactly_one(each.values())
        for candidate, taken in each.items():
            model.add_implication(taken, used[candidate.target])
    model.add(sum(used.values()) <= max_ips)
    for column in sorted({target.first_column for target in targets}):
        model.add_at_most_one(used[each] for each in targets if 0 <= column - each.first_column < each.columns)


def _stretches(times: Mapping[IpAndBatch, BatchTime], goal: Goal) -> dict[IpAndBatch, float]:
    return {candidate: 1 / goal.demand.score(candidate.batch, sum(time)) for candidate, time in times.items()}


def _tie_costs(times: Mapping[IpAndBatch, BatchTime]) -> dict[IpAndBatch, int]:
    """The rate that a candidate gives up against the model's best, and a step for each doubling of its batch."""
    best_rate = max(candidate.batch / sum(time) for candidate, time in times.items())
    return {
        candidate: round(_TIE_STEPS * (1 - candidate.batch / sum(time) / best_rate)) + candidate.batch.bit_length()
        for candidate, time in times.items()
    }


def _steps(ratio: float) -> int:
    return math.floor(min(ratio * _STEPS, _MOST_STEPS))
