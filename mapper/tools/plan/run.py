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
from mapper.tools.plan.assignments import assignments_of, with_comparison
from mapper.tools.plan.candidates import candidates_of
from mapper.tools.plan.demands import ModelDemand
from mapper.tools.plan.division import TimedDivision
from mapper.tools.plan.parts import size_tops, survey
from mapper.tools.plan.planner import Planner
from mapper.tools.plan.results import Assignment, DivisionResult
from mapper.tools.plan.search import Budget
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
    """One model. All requests have the same strategy, effort and exchange."""

    name: str
    path: Path
    options: Options
    demand: ModelDemand
    batches: tuple[Batch, ...]


def divide(
    requests: Sequence[ModelRequest],
    devices: Sequence[Sequence[Target]],
    max_ips: int,
    tries: int | None,
    compared_strategy: str | None,
    output: Path | None,
    progress: Progress,
) -> DivisionResult:
    """Divides the smallest of the devices that serves. Each is given as its IPs.

    It writes the snapshots into `output` or the working directory, unless no division meets the demands.
    """
    options = requests[0].options
    tries = tries or (_TRIES_WITH_A_RULE if options.strategy in _FIXED_RULES else _TRIES_WITH_A_SEARCH)[options.effort]
    budget = Budget(tries, max(tries, _LEAST_SIMULATIONS), _SOLVER_WORK[options.effort])
    if len(devices) > 1 and not any(each.demand.is_given for each in requests):
        raise MapperError("every part serves models that demand nothing. Give --rate or --latency, or one --device.")
    _check_destinations(requests, [target for targets in devices for target in targets], output)
    prepared = [PreparedModel(each.path, each.options, progress, each.name) for each in requests]

    def planner_for(targets: Sequence[Target]) -> Planner:
        models = [
            ModelTimings(model, each.demand, candidates_of(model, targets, each.batches), options.strategy, progress)
            for model, each in zip(prepared, requests, strict=True)
        ]
        return Planner(models, max_ips, budget, progress)

    if len(devices) > 1:
        parts, planner, timed = survey(map(planner_for, sorted(devices, key=size_tops)))
    else:
        parts, planner = (), planner_for(devices[0])
        timed = planner.best_division()
    models, device, unmet = planner.models, planner.device, planner.unmet(timed)
    assignments = assignments_of(models, timed)
    if any(each.resource in ("host", "batch") for each in unmet):
        compared_strategy = None  # No placement would change the verdict.
    if compared_strategy:
        assignments = with_comparison(assignments, models, timed, compared_strategy, progress)
    return DivisionResult(
        assignments=() if unmet else _write(models, timed, assignments, output or Path(), progress),
        unmet=unmet,
        closest=assignments if unmet else (),
        device=None if unmet and parts else device.name,
        shown_device=device.name,
        parts=parts,
        profile=device.profile.name,
        extrapolated=device.is_extrapolated,
        exchange=options.exchange,
        host=device.host.name,
        host_cores=device.host.cores,
        host_extrapolated=device.host.is_extrapolated,
        strategy=options.strategy,
        compared_strategy=compared_strategy,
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


def _write(
    models: Sequence[ModelTimings],
    timed: TimedDivision,
    assignments: Sequence[Assignment],
    output: Path,
    progress: Progress,
) -> tuple[Assignment, ...]:
    chosen = list(zip(models, timed.division, strict=True))
    folders = [output / destinations.default_folder(candidate.target, model.name) for model, candidate in chosen]
    for (model, candidate), folder in zip(chosen, folders, strict=True):
        pipeline.write(model.placed[candidate], folder, model.prepared.options, progress)
    return tuple(replace(each, snapshot=str(folder)) for each, folder in zip(assignments, folders, strict=True))
