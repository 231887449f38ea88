"""Places a model once for each case."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import msgspec

from mapper.compiler import stage_settings
from mapper.errors import MapperError
from mapper.io.output_guard import Guard
from mapper.options import Options
from mapper.options.parsers import Batch
from mapper.options.strategies import BUILT_IN_STRATEGIES, strategy_names
from mapper.progress import Progress
from mapper.report import Compiled, build_details, build_summary, write_dump
from mapper.report.details.dump import check_dump
from mapper.tools.compare.results import CaseResult, Comparison, Refusal, SearchStep
from mapper.tools.prepared_model import PreparedModel, was_interrupted
from snapshot_format.target import Target


class _Case(NamedTuple):
    target: Target
    batch: int
    strategy: str


def default_strategies() -> tuple[str, ...]:
    """All but `exact`, which takes only small graphs."""
    return tuple(name for name in dict.fromkeys((*BUILT_IN_STRATEGIES, *strategy_names())) if name != "exact")


def run_comparison(
    path: Path,
    options: Options,
    targets: Sequence[Target],
    batches: Sequence[Batch | None],
    strategies: Sequence[str],
    guard: Guard,
    progress: Progress,
) -> Comparison:
    """A case that cannot be placed is listed, and the rest go on. Ctrl-C keeps the cases that have finished."""
    prepared = PreparedModel(path, options, progress)
    settings = dict.fromkeys(
        (target, stage_settings.batch_size(prepared.model, replace(options, batch=batch), target))
        for target in targets
        for batch in batches
    )
    cases = [_Case(target, batch, strategy) for target, batch in settings for strategy in strategies]
    for case in dict.fromkeys(cases):
        if dump := _dump_folder(options, case, len(settings)):
            check_dump(guard, dump, prepared.model.name, case.strategy)
    for target in targets:
        prepared.for_target(target)
    outcomes: list[CaseResult | Refusal] = []
    try:
        for done, case in enumerate(cases):
            progress.step(f"Placing with {case.strategy} on {case.target.ip} at batch {case.batch}", done, len(cases))
            outcomes.extend(_outcome(prepared, case, _dump_folder(options, case, len(settings))))
    except KeyboardInterrupt:
        if not outcomes:
            raise
        progress.warn(f"interrupted, with {len(outcomes)} of {len(cases)} cases to show. The last may be cut short.")
    results = tuple(each for each in outcomes if isinstance(each, CaseResult))
    refused = tuple(each for each in outcomes if isinstance(each, Refusal))
    if not results:
        raise MapperError(refused[0].error)
    return Comparison(results, refused)


def _outcome(prepared: PreparedModel, case: _Case, dump: Path | None) -> Iterator[CaseResult | Refusal]:
    """Yields one. If Ctrl-C cut its search short, it is raised again afterwards."""
    started = time.perf_counter()
    try:
        compiled = prepared.place(*case)
    except MapperError as error:
        yield Refusal(case.target.ip, case.batch, case.strategy, str(error))
        return
    search_s = round(time.perf_counter() - started, 3)
    if dump:
        write_dump(build_details(compiled), dump)
    yield CaseResult(
        **msgspec.structs.asdict(build_summary(compiled)), search_s=search_s, search=search_steps(compiled)
    )
    if was_interrupted(compiled):
        raise KeyboardInterrupt


def _dump_folder(options: Options, case: _Case, settings: int) -> Path | None:
    # A dump's name tells only strategies apart.
    if options.dump is None or settings == 1:
        return options.dump
    return options.dump / f"{case.target.ip}.batch{case.batch}"


def search_steps(compiled: Compiled) -> tuple[SearchStep, ...]:
    """The subgraphs' searches, one after another, each step with the time of the whole model."""
    starts = [each.history[0].cycles if each.history else each.timeline.cycles for each in compiled.mapped]
    steps: list[SearchStep] = []
    total_cycles, earlier_work = sum(starts), 0
    for subgraph, start_cycles in zip(compiled.mapped, starts, strict=True):
        others_cycles = total_cycles - start_cycles
        for point in subgraph.history:
            total_cycles = others_cycles + point.cycles
            steps.append(SearchStep(earlier_work + point.work, compiled.target.milliseconds(total_cycles), point.move))
        earlier_work = steps[-1].work if steps else 0
    return tuple(steps)
