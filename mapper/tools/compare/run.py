"""Places each model once for each IP, batch, strategy and seed."""

import itertools
import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import msgspec

import mapper
from mapper.compiler import stage_settings
from mapper.errors import MapperError
from mapper.frontend import model_files
from mapper.io.output_guard import Guard
from mapper.options import Options, SearchSettings
from mapper.options.parsers import Batch
from mapper.options.strategies import BUILT_IN_STRATEGIES, strategy_names
from mapper.placement.registry import check_strategy
from mapper.progress import Progress
from mapper.report import Compiled, build_details, build_summary, write_dump
from mapper.report.details.dump import check_dump
from mapper.tools.compare.means import means_of
from mapper.tools.compare.results import CaseResult, Comparison, Refusal, SearchStep
from mapper.tools.prepared_model import PreparedModel, was_interrupted
from snapshot_format.target import Target


class ComparedModel(NamedTuple):
    name: str
    path: Path
    options: Options
    """All models have the same search settings, exchange and dump."""


@dataclass(frozen=True)
class Axes:
    targets: Sequence[Target]
    batches: Sequence[Batch | None]
    strategies: Sequence[str]
    """Those that the user named. With none, it is all but `exact`, which takes only small graphs."""
    seeds: Sequence[int]


class _Run(NamedTuple):
    target: Target
    batch: int
    strategy: str
    seed: int


def run_comparison(models: Sequence[ComparedModel], axes: Axes, guard: Guard, progress: Progress) -> Comparison:
    """What cannot be placed is listed, and the rest go on. Ctrl-C keeps the results that have finished."""
    for strategy in axes.strategies:
        check_strategy(strategy)
    for model in models if models[1:] else ():
        model_files(model.path)  # A mistyped path must not cost the time of the models before it.
    installed = [name for name in dict.fromkeys((*BUILT_IN_STRATEGIES, *strategy_names())) if name != "exact"]
    axes = replace(axes, strategies=axes.strategies or installed)
    outcomes: list[CaseResult | Refusal] = []
    try:
        for model in models:
            outcomes.extend(_outcomes(model, axes, guard, _Named(model.name, progress) if models[1:] else progress))
    except KeyboardInterrupt:
        if not outcomes:
            raise
        progress.warn(f"interrupted, with {len(outcomes)} of the results to show. The last may be cut short.")
    results = tuple(each for each in outcomes if isinstance(each, CaseResult))
    refused = tuple(each for each in outcomes if isinstance(each, Refusal))
    if not results:
        raise MapperError(refused[0].error)
    return Comparison(
        results=results,
        refused=refused,
        means=means_of(results, axes.strategies, len(axes.seeds)),
        compiler_version=mapper.__version__,
        seeds=tuple(axes.seeds),
        effort=models[0].options.effort,
        search_options=_other_search_options(models[0].options),
    )


def _outcomes(model: ComparedModel, axes: Axes, guard: Guard, progress: Progress) -> Iterator[CaseResult | Refusal]:
    """Only one model is held in memory at a time."""
    try:
        prepared = PreparedModel(model.path, model.options, progress, model.name)
        dumps = _runs_with_dumps(prepared, axes, guard)
        for target in axes.targets:
            prepared.for_target(target)
    except MapperError as error:
        for target, batch, strategy, seed in itertools.product(axes.targets, axes.batches, axes.strategies, axes.seeds):
            yield Refusal(target.ip, batch, strategy, str(error), model.name, seed)
        return
    for done, (run, dump) in enumerate(dumps.items()):
        seeded = f", seed {run.seed}" if len(axes.seeds) > 1 else ""
        progress.step(f"Placing with {run.strategy} on {run.target.ip} at batch {run.batch}{seeded}", done, len(dumps))
        yield from _outcome(prepared, run, dump)


def _runs_with_dumps(prepared: PreparedModel, axes: Axes, guard: Guard) -> dict[_Run, Path | None]:
    """A dump's name tells only models and strategies apart, so the rest have folders."""
    options = prepared.options
    settings = dict.fromkeys(
        (target, stage_settings.batch_size(prepared.model, replace(options, batch=batch), target))
        for target in axes.targets
        for batch in axes.batches
    )
    dumps = {}
    for (target, batch), strategy, seed in itertools.product(settings, axes.strategies, axes.seeds):
        parts = [f"{target.ip}.batch{batch}"] * (len(settings) > 1) + [f"seed{seed}"] * (len(axes.seeds) > 1)
        dump = dumps[_Run(target, batch, strategy, seed)] = options.dump and options.dump / ".".join(parts)
        if dump:
            check_dump(guard, dump, prepared.model.name, strategy)
    return dumps


def _outcome(prepared: PreparedModel, run: _Run, dump: Path | None) -> Iterator[CaseResult | Refusal]:
    """Yields one. If Ctrl-C cut its search short, it is raised again afterwards."""
    started = time.perf_counter()
    try:
        compiled = prepared.place(*run)
    except MapperError as error:
        yield Refusal(run.target.ip, run.batch, run.strategy, str(error), prepared.model.name, run.seed)
        return
    search_s = round(time.perf_counter() - started, 3)
    if dump:
        write_dump(build_details(compiled), dump)
    summary = msgspec.structs.asdict(build_summary(compiled))
    yield CaseResult(**summary, search_s=search_s, search=search_steps(compiled), seed=run.seed)
    if was_interrupted(compiled):
        raise KeyboardInterrupt


def search_steps(compiled: Compiled) -> tuple[SearchStep, ...]:
    """The subgraphs' searches, one after another, each step with the time of the whole model."""
    # A user's search may well start from a best of infinity.
    histories = [[point for point in each.history if 0 < point.cycles < math.inf] for each in compiled.mapped]
    starts = [
        own[0].cycles if own else each.timeline.cycles for each, own in zip(compiled.mapped, histories, strict=True)
    ]
    steps: list[SearchStep] = []
    total_cycles, earlier_work = sum(starts), 0
    for history, start_cycles in zip(histories, starts, strict=True):
        others_cycles = total_cycles - start_cycles
        for point in history:
            total_cycles = others_cycles + point.cycles
            estimate_ms = float(compiled.target.milliseconds(total_cycles))
            steps.append(SearchStep(earlier_work + point.work, estimate_ms, str(point.move)))
        earlier_work = steps[-1].work if steps else 0
    return tuple(steps)


def _other_search_options(options: Options) -> dict[str, str | float]:
    return {
        name: getattr(options, each.field)
        for name, each in SearchSettings.table().items()
        if name not in ("strategy", "seed", "effort") and getattr(options, each.field) != getattr(Options(), each.field)
    }


class _Named(Progress):
    """Says which model a step or a warning is about."""

    def __init__(self, name: str, progress: Progress) -> None:
        self._name, self._progress = name, progress

    def step(self, title: str, done: int = 0, total: int = 0) -> None:
        self._progress.step(f"{self._name}: {title}", done, total)

    def warn(self, message: str) -> None:
        self._progress.warn(f"{self._name}: {message}")
