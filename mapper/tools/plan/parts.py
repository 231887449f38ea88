"""Which of several parts serve the demands, and the smallest that does."""

from collections.abc import Iterable

from mapper.tools.plan.assignments import assignments_of
from mapper.tools.plan.division import TimedDivision
from mapper.tools.plan.planner import Planner
from mapper.tools.plan.results import Part
from mapper.tools.plan.shortfall import shortfall
from snapshot_format.target import Target


def size_tops(targets: Iterable[Target]) -> float:
    """A part is as large as the INT8 peak of its largest IP."""
    return max(target.int8_tops for target in targets)


def survey(planners: Iterable[Planner]) -> tuple[tuple[Part, ...], Planner, TimedDivision]:
    """Takes parts from the smallest up. Returns their verdicts, and the first that serves or else the closest.

    Only that one is searched for its best division. The others get no more work than their verdicts need.
    """
    parts: list[Part] = []
    chosen: tuple[int, Planner, TimedDivision] | None = None
    for planner in planners:
        timed = planner.ruled_out() or planner.first_division()
        has_answer = any(each.serves for each in parts)
        if planner.meets_demands(timed) and not has_answer:
            timed = planner.best_division()
        parts.append(_part(planner, timed))
        # Bounds often tie, and then the larger part comes closer.
        if chosen is None or (not has_answer and parts[-1].margin >= parts[chosen[0]].margin):
            chosen = len(parts) - 1, planner, timed
    assert chosen
    index, planner, timed = chosen
    if not parts[index].serves:
        timed = planner.best_division()
        parts[index] = _part(planner, timed)
    return tuple(parts), planner, timed


def _part(planner: Planner, timed: TimedDivision) -> Part:
    models = planner.models
    scores, serves = timed.scores(planner.margins), planner.meets_demands(timed)
    worst = scores.index(min(scores))
    short = None if serves else shortfall(models[worst], timed, worst)
    assignments = () if timed.is_bound else assignments_of(models, timed)
    return Part(
        device=planner.device.name,
        int8_tops=size_tops(candidate.target for candidate in models[0].candidates),
        serves=serves,
        at_risk=serves and any(each.demand_at_risk for each in assignments),
        serves_only_at_low_end=not serves
        and not timed.is_bound
        and all(each.met_only_at_low_end or score >= 1 for each, score in zip(assignments, scores, strict=True)),
        proven=serves or planner.ruled_out() is not None,
        margin=scores[worst],
        margin_is_bound=timed.is_bound,
        network=models[worst].name,
        resource=short.resource if short else None,
        cause=short.cause if short else None,
        extrapolated=planner.device.is_extrapolated,
        host_extrapolated=planner.device.host.is_extrapolated,
    )
