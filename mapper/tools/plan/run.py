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
from mapper.report.details.dump import check_dump
from mapper.tools.figures import number
from mapper.tools.plan.candidates import Candidate, candidates_of
from mapper.tools.plan.demands import Demand, Goal
from mapper.tools.plan.results import Answer, Assignment, Unmet, demand_text
from mapper.tools.plan.search import Budget, Search, Trial
from mapper.tools.plan.timings import Tenant
from mapper.tools.prepared_model import Subject
from snapshot_format.target import Target

_FIXED_RULES: Final = ("data_parallel", "tensor_parallel")
_TRIES_WITH_A_RULE: Final = {"fast": 12, "normal": 100, "max": 2000}
_TRIES_WITH_A_SEARCH: Final = {"fast": 3, "normal": 4, "max": 12}
_LEAST_SIMULATIONS: Final = 12
_SOLVER_WORK: Final = {"fast": 2.0, "normal": 10.0, "max": 100.0}


@dataclass(frozen=True)
class Request:
    """One model. All requests have the same strategy and effort."""

    name: str
    path: Path
    options: Options
    demand: Demand
    batches: tuple[Batch, ...]


def divide(
    requests: Sequence[Request],
    targets: Sequence[Target],
    max_ips: int,
    tries: int | None,
    output: Path | None,
    progress: Progress,
) -> Answer:
    """Writes the snapshots into `output` or the working directory, unless no division meets the demands."""
    options = requests[0].options
    tries = tries or (_TRIES_WITH_A_RULE if options.strategy in _FIXED_RULES else _TRIES_WITH_A_SEARCH)[options.effort]
    _check_destinations(requests, targets, output)
    subjects = [Subject(each.path, each.options, progress, each.name) for each in requests]
    tenants = [
        Tenant(subject, candidates_of(subject, targets, request.batches), progress)
        for subject, request in zip(subjects, requests, strict=True)
    ]
    budget = Budget(tries, max(tries, _LEAST_SIMULATIONS), _SOLVER_WORK[options.effort])
    planner = _Planner(tenants, [each.demand for each in requests], max_ips, budget, progress)
    trial = planner.best_trial()
    unmet = planner.unmet(trial)
    assignments = planner.assignments(trial)
    return Answer(
        assignments=() if unmet else _write(tenants, trial, assignments, output or Path(), progress),
        unmet=unmet,
        closest=assignments if unmet else (),
        device=targets[0].device.name,
        strategy=options.strategy,
        proven=planner.is_proven,
        candidates=sum(len(tenant.candidates) for tenant in tenants),
        placed=sum(len(tenant.placed) for tenant in tenants),
        simulated_together=planner.together.simulations,
    )


def _check_destinations(requests: Sequence[Request], targets: Sequence[Target], output: Path | None) -> None:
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
        self, tenants: Sequence[Tenant], demands: Sequence[Demand], max_ips: int, budget: Budget, progress: Progress
    ) -> None:
        self._tenants, self._demands = tenants, demands
        self.together = Search(tenants, max_ips, progress)
        self._alone = [Search([tenant], 1, progress) for tenant in tenants]
        self._budget = budget
        # One model has one candidate to choose, where a division has several.
        self._alone_budget = self._budget._replace(tries=(budget.tries + 1) // 2)

    @property
    def is_proven(self) -> bool:
        return all(search.is_proven for search in (self.together, *self._alone))

    def best_trial(self) -> Trial:
        """Demands come first. What they leave goes to the other models' shares, or if there are none, to margins."""
        margins = [Goal(demand) for demand in self._demands]
        trial = None
        if not all(demand.is_given for demand in self._demands):
            shares = [self._share_goal(index) for index in range(len(self._tenants))]
            trial = self.together.run(shares, self._budget)
        return _found(trial or self.together.run(margins, self._budget))

    def unmet(self, trial: Trial) -> tuple[Unmet, ...]:
        scores = trial.scores([Goal(demand) for demand in self._demands])
        missed = [index for index, score in enumerate(scores) if score < 1]
        alone = {index: self._run_alone(index, self._demands[index]) for index in missed}
        hopeless = [index for index in missed if alone[index].scores([Goal(self._demands[index])])[0] < 1]
        # Making room for a hopeless demand may be all that fails the others.
        return tuple(self._explain(index, trial, alone[index], bool(hopeless)) for index in hopeless or missed)

    def assignments(self, trial: Trial) -> tuple[Assignment, ...]:
        return tuple(map(_assignment, self._tenants, self._demands, trial.division, trial.latencies_ms))

    def _share_goal(self, index: int) -> Goal:
        if self._demands[index].is_given:
            return Goal(self._demands[index], is_firm=True)
        self._run_alone(index, Demand(samples_per_s=1.0))
        return Goal(Demand(samples_per_s=self._tenants[index].best_alone()))

    def _run_alone(self, index: int, demand: Demand) -> Trial:
        return _found(self._alone[index].run([Goal(demand)], self._alone_budget))

    def _explain(self, index: int, together: Trial, alone: Trial, is_hopeless: bool) -> Unmet:
        name, wanted = self._tenants[index].name, demand_text(*self._demands[index])
        verb = "cannot reach" if self.is_proven else "was not found to reach"
        if is_hopeless:
            cause = f"even with the device to itself: its best is {_reach(alone, 0)}. Ask for less"
        else:
            others = ", ".join(tenant.name for tenant in self._tenants if tenant.name != name)
            cause = f"beside {others}: the closest division gives it {_reach(together, index)}. Ask less of one of them"
        return Unmet(name, f"{name} {verb} {wanted} {cause}, or allow other IPs or batches.")


def _found(trial: Trial | None) -> Trial:
    """The models can always take turns on one IP, so only the solver's limit leaves none."""
    if trial is None:
        raise MapperError(
            "the solver reached its limit before it found a division. "
            "Raise --effort, or give it fewer choices with --ip, --batch and --max-ips."
        )
    return trial


def _reach(trial: Trial, index: int) -> str:
    (target, batch), latency_ms = trial.division[index], trial.latencies_ms[index]
    return (
        f"{number(1e3 * batch / latency_ms)} samples/s and {number(latency_ms, 4)} ms, on {target.ip} at batch {batch}"
    )


def _assignment(tenant: Tenant, demand: Demand, candidate: Candidate, latency_ms: float) -> Assignment:
    rate = 1e3 * candidate.batch / latency_ms
    alone = None if demand.is_given else tenant.best_alone()
    return Assignment(
        network=tenant.name,
        ip=candidate.target.ip,
        first_column=candidate.target.first_column,
        columns=candidate.target.columns,
        batch=candidate.batch,
        latency_ms=latency_ms,
        samples_per_s=rate,
        alone_samples_per_s=alone,
        share=None if alone is None else rate / alone,
        demanded_samples_per_s=demand.samples_per_s,
        demanded_latency_ms=demand.latency_ms,
        cpu_subgraphs=len(tenant.placed[candidate].quantized.network.cpu_subgraphs),
    )


def _write(
    tenants: Sequence[Tenant], trial: Trial, assignments: Sequence[Assignment], output: Path, progress: Progress
) -> tuple[Assignment, ...]:
    chosen = list(zip(tenants, trial.division, strict=True))
    folders = [output / destinations.default_folder(candidate.target, tenant.name) for tenant, candidate in chosen]
    for (tenant, candidate), folder in zip(chosen, folders, strict=True):
        pipeline.write(tenant.placed[candidate], folder, tenant.subject.options, progress)
    return tuple(replace(each, snapshot=str(folder)) for each, folder in zip(assignments, folders, strict=True))
