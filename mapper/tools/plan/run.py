"""From models and their demands to a division of the device, and its snapshots."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Final

from msgspec.structs import replace

from mapper.compiler import destinations, pipeline
from mapper.errors import MapperError
from mapper.io.output_guard import Guard
from mapper.options import Options
from mapper.options.parsers import Batch
from mapper.progress import Progress
from mapper.report import build_summary
from mapper.report.details.dump import check_dump
from mapper.tools.figures import number
from mapper.tools.plan.candidates import IpAndBatch, candidates_of
from mapper.tools.plan.demands import Goal, ModelDemand
from mapper.tools.plan.results import Assignment, DivisionResult, Unmet, demand_text
from mapper.tools.plan.search import Budget, DivisionSearch, SimulatedDivision
from mapper.tools.plan.timings import ModelTimings
from mapper.tools.prepared_model import PreparedModel
from snapshot_format.target import Target

_FIXED_RULES: Final = ("data_parallel", "tensor_parallel")
_TRIES_WITH_A_RULE: Final = {"fast": 12, "normal": 100, "max": 2000}
_TRIES_WITH_A_SEARCH: Final = {"fast": 3, "normal": 4, "max": 12}
_LEAST_SIMULATIONS: Final = 12
_SOLVER_WORK: Final = {"fast": 2.0, "normal": 10.0, "max": 100.0}


@dataclass(frozen=True)
class ModelRequest:
    """One model. All requests have the same strategy and effort."""

    name: str
    path: Path
    options: Options
    demand: ModelDemand
    batches: tuple[Batch, ...]


def divide(
    requests: Sequence[ModelRequest],
    targets: Sequence[Target],
    max_ips: int,
    tries: int | None,
    output: Path | None,
    progress: Progress,
) -> DivisionResult:
    """Writes the snapshots into `output` or the working directory, unless no division meets the demands."""
    options = requests[0].options
    tries = tries or (_TRIES_WITH_A_RULE if options.strategy in _FIXED_RULES else _TRIES_WITH_A_SEARCH)[options.effort]
    _check_destinations(requests, targets, output)
    prepared_models = [PreparedModel(each.path, each.options, progress, each.name) for each in requests]
    models = [
        ModelTimings(prepared, candidates_of(prepared, targets, request.batches), progress)
        for prepared, request in zip(prepared_models, requests, strict=True)
    ]
    budget = Budget(tries, max(tries, _LEAST_SIMULATIONS), _SOLVER_WORK[options.effort])
    planner = _Planner(models, [each.demand for each in requests], max_ips, budget, progress)
    simulated = planner.best_division()
    unmet = planner.unmet(simulated)
    assignments = planner.assignments(simulated)
    return DivisionResult(
        assignments=() if unmet else _write(models, simulated, assignments, output or Path(), progress),
        unmet=unmet,
        closest=assignments if unmet else (),
        device=targets[0].device.name,
        profile=targets[0].device.profile.name,
        extrapolated=targets[0].device.is_extrapolated,
        strategy=options.strategy,
        proven=planner.is_proven,
        candidates=sum(len(model.candidates) for model in models),
        placed=sum(len(model.placed) for model in models),
        simulated_together=planner.together.simulations,
    )


def _check_destinations(requests: Sequence[ModelRequest], targets: Sequence[Target], output: Path | None) -> None:
    """Every folder that may be chosen, since the choice comes only after the work."""
    guard = Guard(path for each in requests for path in destinations.files_read(each.path, each.options))
    guard.folder(output or Path(), "-o")
    for request in requests:
        for name in dict.fromkeys(destinations.default_folder(target, request.name) for target in targets):
            guard.snapshot((output or Path()) / name, "the snapshot")
            if output is None:
                destinations.check_keeps_calibration(name, request.options)
        if request.options.dump:
            check_dump(guard, request.options.dump, request.name, request.options.strategy)


class _Planner:
    def __init__(
        self,
        models: Sequence[ModelTimings],
        demands: Sequence[ModelDemand],
        max_ips: int,
        budget: Budget,
        progress: Progress,
    ) -> None:
        self._models, self._demands = models, demands
        self.together = DivisionSearch(models, max_ips, progress)
        self._alone = [DivisionSearch([model], 1, progress) for model in models]
        self._budget = budget
        # One model has one candidate to choose, where a division has several.
        self._alone_budget = self._budget._replace(tries=(budget.tries + 1) // 2)

    @property
    def is_proven(self) -> bool:
        return all(search.is_proven for search in (self.together, *self._alone))

    def best_division(self) -> SimulatedDivision:
        """Demands come first. What they leave goes to the other models' shares, or if there are none, to margins."""
        margins = [Goal(demand) for demand in self._demands]
        simulated = None
        if not all(demand.is_given for demand in self._demands):
            shares = [self._share_goal(index) for index in range(len(self._models))]
            simulated = self.together.run(shares, self._budget)
        return _found(simulated or self.together.run(margins, self._budget))

    def unmet(self, simulated: SimulatedDivision) -> tuple[Unmet, ...]:
        scores = simulated.scores([Goal(demand) for demand in self._demands])
        missed = [index for index, score in enumerate(scores) if score < 1]
        alone = {index: self._run_alone(index, self._demands[index]) for index in missed}
        infeasible = [index for index in missed if alone[index].scores([Goal(self._demands[index])])[0] < 1]
        # Making room for an infeasible demand may be all that fails the others.
        return tuple(self._explain(index, simulated, alone[index], bool(infeasible)) for index in infeasible or missed)

    def assignments(self, simulated: SimulatedDivision) -> tuple[Assignment, ...]:
        return tuple(map(_assignment, self._models, self._demands, simulated.division, simulated.latencies_ms))

    def _share_goal(self, index: int) -> Goal:
        if self._demands[index].is_given:
            return Goal(self._demands[index], is_hard=True)
        self._run_alone(index, ModelDemand(samples_per_s=1.0))
        return Goal(ModelDemand(samples_per_s=self._models[index].best_alone()))

    def _run_alone(self, index: int, demand: ModelDemand) -> SimulatedDivision:
        return _found(self._alone[index].run([Goal(demand)], self._alone_budget))

    def _explain(self, index: int, together: SimulatedDivision, alone: SimulatedDivision, is_infeasible: bool) -> Unmet:
        name, wanted = self._models[index].name, demand_text(*self._demands[index])
        verb = "cannot reach" if self.is_proven else "was not found to reach"
        if is_infeasible:
            cause = f"even with the device to itself: its best is {_performance(alone, 0)}. Ask for less"
        else:
            others = ", ".join(model.name for model in self._models if model.name != name)
            given = _performance(together, index)
            cause = f"beside {others}: the closest division gives it {given}. Ask less of one of them"
        return Unmet(name, f"{name} {verb} {wanted} {cause}, or allow other IPs or batches.")


def _found(simulated: SimulatedDivision | None) -> SimulatedDivision:
    """The models can always take turns on one IP, so only the solver's limit leaves none."""
    if simulated is None:
        raise MapperError(
            "the solver reached its limit before it found a division. "
            "Raise --effort, or give it fewer choices with --ip, --batch and --max-ips."
        )
    return simulated


def _performance(simulated: SimulatedDivision, index: int) -> str:
    (target, batch), latency_ms = simulated.division[index], simulated.latencies_ms[index]
    return (
        f"{number(1e3 * batch / latency_ms)} samples/s and {number(latency_ms, 4)} ms, on {target.ip} at batch {batch}"
    )


def _assignment(model: ModelTimings, demand: ModelDemand, candidate: IpAndBatch, latency_ms: float) -> Assignment:
    rate = 1e3 * candidate.batch / latency_ms
    alone = None if demand.is_given else model.best_alone()
    summary = build_summary(model.placed[candidate])
    assert summary.latency_range_ms and summary.latency_range_reason
    low_ms, high_ms = (end_ms * latency_ms / summary.latency_ms for end_ms in summary.latency_range_ms)
    return Assignment(
        network=model.name,
        ip=candidate.target.ip,
        first_column=candidate.target.first_column,
        columns=candidate.target.columns,
        batch=candidate.batch,
        latency_ms=latency_ms,
        latency_range_ms=(low_ms, high_ms),
        latency_range_reason=summary.latency_range_reason,
        samples_per_s=rate,
        alone_samples_per_s=alone,
        share=None if alone is None else rate / alone,
        demanded_samples_per_s=demand.samples_per_s,
        demanded_latency_ms=demand.latency_ms,
        demand_at_risk=latency_ms <= demand.allowed_ms(candidate.batch) < high_ms,
        cpu_subgraphs=summary.cpu_subgraphs,
    )


def _write(
    models: Sequence[ModelTimings],
    simulated: SimulatedDivision,
    assignments: Sequence[Assignment],
    output: Path,
    progress: Progress,
) -> tuple[Assignment, ...]:
    chosen = list(zip(models, simulated.division, strict=True))
    folders = [output / destinations.default_folder(candidate.target, model.name) for model, candidate in chosen]
    for (model, candidate), folder in zip(chosen, folders, strict=True):
        pipeline.write(model.placed[candidate], folder, model.prepared.options, progress)
    return tuple(replace(each, snapshot=str(folder)) for each, folder in zip(assignments, folders, strict=True))
