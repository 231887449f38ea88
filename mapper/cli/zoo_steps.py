"""The steps of `mapper zoo` that read its flags or show its progress."""

import contextlib
import importlib.util
import itertools
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from mapper.cli.console import ConsoleProgress, counted, print_error
from mapper.cli.several import Texts
from mapper.errors import MapperError
from mapper.options import Options
from mapper.output_guard import Guard
from mapper.studies.zoo import cluster
from mapper.studies.zoo.baseline import Tolerances, find_changes
from mapper.studies.zoo.cache import Cache
from mapper.studies.zoo.entries import Entry, HubSource, Recipe
from mapper.studies.zoo.folder import read_folder
from mapper.studies.zoo.jobs import Job, selected
from mapper.studies.zoo.manifest import read_manifest
from mapper.studies.zoo.orders import local_files
from mapper.studies.zoo.processes import LocalProcesses
from mapper.studies.zoo.results import RESULTS_FILE, Failed, Result, Results, results_file
from mapper.studies.zoo.run import Executor, Outcome, run_jobs
from mapper.studies.zoo.site import Site


@dataclass(frozen=True)
class RunSettings:
    cache: Path
    prune_cache: bool
    jobs: int | None
    with_pages: bool
    scheduler: str | None


def read_entries(
    sources: Sequence[Path], variables: Options, flags: Mapping[str, object], only: Texts, no_download: bool
) -> list[Entry]:
    if len(sources) > 1 or sources[0].suffix.lower() == ".onnx":
        raise MapperError(
            "a zoo is one TOML manifest or one folder of models. Give one, or add --merge to join shards."
        )
    read = read_folder if sources[0].is_dir() else read_manifest
    entries = selected(read(sources[0], Recipe(variables)), only or ())
    entries = [each for each in entries if not (no_download and isinstance(each.source, HubSource))]
    if not entries:
        raise MapperError("every model needs a download. Leave out --no-download.")
    return [_with_flags(entry, flags) for entry in entries]


def _with_flags(entry: Entry, flags: Mapping[str, object]) -> Entry:
    """A shape on the command line is for whichever models have that input."""
    origins = {name: "--" + name.replace("_", "-") for name in flags}
    recipe = entry.recipe.with_values(flags, origins)
    given = recipe.options.input_shape if "input_shape" in flags else {}
    own = {name: given.get(name, shape) for name, shape in entry.recipe.options.input_shape.items()}
    recipe = replace(recipe, options=replace(recipe.options, input_shape=own))
    return replace(entry, recipe=recipe, common_shapes={**entry.common_shapes, **given})


def baseline_file(baseline: Path, site: Site) -> Path:
    path, written = results_file(baseline), site.folder / RESULTS_FILE
    if path.exists() and written.exists() and path.samefile(written):
        raise MapperError(
            f"this run would overwrite its baseline {path}, and a failed gate would then pass. "
            f"Keep a copy, and give that to --baseline: cp {shlex.quote(str(path))} baseline.json"
        )
    return path


def check_destinations(jobs: Sequence[Job], site: Site, cache: Path, others: Sequence[Path | None]) -> None:
    entries = {job.entry.name: job.entry for job in jobs}.values()
    guard = Guard(itertools.chain(others, *map(local_files, entries)))
    site.check(guard, (job.name for job in jobs))
    guard.folder(cache, "--cache")


def run(jobs: Sequence[Job], site: Site, settings: RunSettings) -> tuple[Result, ...]:
    cache, done = Cache(settings.cache), 0
    with contextlib.ExitStack() as stack:
        executor: Executor = (
            stack.enter_context(cluster.connect(settings.scheduler)) if settings.scheduler else LocalProcesses()
        )
        progress = stack.enter_context(ConsoleProgress())
        with_pages = settings.with_pages and _can_make_pages(progress)
        title = f"Running {counted(len(jobs), 'job')}"

        def show(outcome: Outcome) -> None:
            nonlocal done
            done += 1
            result = outcome.result
            state = "FAILED" if isinstance(result, Failed) else "cached" if outcome.was_cached else "compiled"
            print_error(f"[{done}/{len(jobs)}] {state} {result.job}")
            for message in () if isinstance(result, Failed) else result.warnings:
                progress.warn(f"{result.network}: {message}")
            progress.step(title, done, len(jobs))

        progress.step(title, 0, len(jobs))
        try:
            outcomes = run_jobs(
                jobs, executor, cache, site, at_once=settings.jobs, with_pages=with_pages, on_outcome=show
            )
        except KeyboardInterrupt:
            progress.warn(f"interrupted after {done} of {len(jobs)} jobs. The same command resumes.")
            raise
    orders = [each.order for each in outcomes if each.order]
    shaped = {name for order in orders for name in order.options.input_shape}
    for name in sorted({name for job in jobs for name in job.entry.common_shapes} - shaped):
        progress.warn(f"no model in this run has an input {name!r}, so its shape was not used. Check its spelling.")
    if settings.prune_cache:
        cache.keep_only({order.key for order in orders})
    return tuple(each.result for each in outcomes)


def _can_make_pages(progress: ConsoleProgress) -> bool:
    if all(map(importlib.util.find_spec, ("plotly", "pygraphviz"))):
        return True
    progress.warn("no analyzer pages are made without an extra: pip install 'mapper[analyzer]', or give --no-pages.")
    return False


def against_baseline(results: Results, baseline: Results, tolerances: Tolerances, is_whole: bool) -> Results:
    changes = find_changes(baseline.results, results.results, tolerances, is_whole=is_whole)
    if any(each.kind == "timing_model" for each in changes):
        print_error("warning: the timing model has changed, so latencies are not judged. Refresh the baseline.")
    return msgspec.structs.replace(results, changes=changes)


def require_a_match(results: Results) -> None:
    """A baseline of other jobs would pass every run."""
    if sum(each.kind == "new" for each in results.changes or ()) == len(results.results):
        raise MapperError(
            "the baseline has none of these jobs, so nothing was compared. "
            "Give results for the same models, IPs, batches, precisions and strategies."
        )
