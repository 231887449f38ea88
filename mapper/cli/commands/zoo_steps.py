"""The steps of `mapper zoo` that read its flags or show its progress."""

import contextlib
import importlib.util
import itertools
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from mapper.analyzer.export import library_script
from mapper.cli.console import ConsoleProgress, counted, print_error
from mapper.cli.lists import Texts
from mapper.errors import MapperError
from mapper.io.output_guard import Guard
from mapper.options import Options
from mapper.options.declaration import flag_of
from mapper.tools.zoo.baseline import Tolerances, find_changes
from mapper.tools.zoo.entries import EntrySettings, HubSource, ZooEntry
from mapper.tools.zoo.execution import cluster
from mapper.tools.zoo.execution.cache import Cache
from mapper.tools.zoo.execution.job_spec import local_files
from mapper.tools.zoo.execution.processes import LocalProcesses
from mapper.tools.zoo.folder import read_folder
from mapper.tools.zoo.jobs import ZooJob, selected
from mapper.tools.zoo.manifest import read_manifest
from mapper.tools.zoo.output_folder import LIBRARY_FILE, OutputFolder
from mapper.tools.zoo.reports.tables import HOW_TO_ACCEPT
from mapper.tools.zoo.results import RESULTS_FILE, Failed, Results, results_file
from mapper.tools.zoo.run import JobOutcome, no_result, run_jobs


@dataclass(frozen=True)
class ExecutionSettings:
    cache: Path
    prune_cache: bool
    jobs: int | None
    with_pages: bool
    scheduler: str | None


def read_entries(
    sources: Sequence[Path], variables: Options, flags: Mapping[str, object], only: Texts, no_download: bool
) -> tuple[list[ZooEntry], tuple[str, ...]]:
    """The models to run, and the names of those that are left out."""
    if len(sources) > 1 or sources[0].suffix.lower() == ".onnx":
        raise MapperError(
            "a zoo is one TOML manifest or one folder of models. Give one, or add --merge to join shards."
        )
    read = read_folder if sources[0].is_dir() else read_manifest
    listed = read(sources[0], EntrySettings(variables))
    entries = [
        each for each in selected(listed, only or ()) if not (no_download and isinstance(each.source, HubSource))
    ]
    if not entries:
        raise MapperError("every model needs a download. Leave out --no-download.")
    names = {each.name for each in entries}
    left_out = tuple(each.name for each in listed if each.name not in names)
    return [_with_flags(entry, flags) for entry in entries], left_out


def _with_flags(entry: ZooEntry, flags: Mapping[str, object]) -> ZooEntry:
    """A shape on the command line is for whichever models have that input."""
    settings = entry.settings.with_values(flags, {name: flag_of(name) for name in flags})
    if settings.evaluation.labels and not settings.evaluation.data:
        raise MapperError(f"{entry.name} has labels, but no evaluation data for them to describe. Give it both.")
    given = settings.options.input_shape if "input_shape" in flags else {}
    own = {name: given.get(name, shape) for name, shape in entry.settings.options.input_shape.items()}
    settings = replace(settings, options=replace(settings.options, input_shape=own))
    return replace(entry, settings=settings, common_shapes={**entry.common_shapes, **given})


def baseline_file(baseline: Path, output: OutputFolder) -> Path:
    path, written = results_file(baseline), output.path / RESULTS_FILE
    if path.exists() and written.exists() and path.samefile(written):
        raise MapperError(
            f"this run would overwrite its baseline {path}, and a failed gate would then pass. "
            f"Keep a copy, and give that to --baseline: cp {shlex.quote(str(path))} baseline.json"
        )
    return path


def check_destinations(
    jobs: Sequence[ZooJob], output: OutputFolder, cache: Path, others: Sequence[Path | None]
) -> None:
    entries = {job.entry.name: job.entry for job in jobs}.values()
    guard = Guard(itertools.chain(others, *map(local_files, entries)))
    output.check(guard, (job.name for job in jobs))
    guard.folder(cache, "--cache")


def run(jobs: Sequence[ZooJob], output: OutputFolder, settings: ExecutionSettings) -> list[JobOutcome]:
    done = 0
    with contextlib.ExitStack() as stack:
        executor = stack.enter_context(cluster.connect(settings.scheduler)) if settings.scheduler else LocalProcesses()
        progress = stack.enter_context(ConsoleProgress())
        cache = Cache(settings.cache, progress)
        with_pages = settings.with_pages and _can_make_pages(progress)
        if with_pages:
            output.write_report(LIBRARY_FILE, library_script())
        title = f"Running {counted(len(jobs), 'job')}"

        def show(outcome: JobOutcome) -> None:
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
                jobs, executor, cache, output, at_once=settings.jobs, with_pages=with_pages, on_outcome=show
            )
        except KeyboardInterrupt:
            progress.warn(f"interrupted after {done} of {len(jobs)} jobs. The same command resumes.")
            raise
    specs = [each.spec for each in outcomes if each.spec]
    shaped = {name for spec in specs for name in spec.options.input_shape}
    for name in sorted({name for job in jobs for name in job.entry.common_shapes} - shaped):
        progress.warn(f"no model in this run has an input {name!r}, so its shape was not used. Check its spelling.")
    if settings.prune_cache:
        cache.keep_only({spec.key for spec in specs})
    return outcomes


def _can_make_pages(progress: ConsoleProgress) -> bool:
    if all(map(importlib.util.find_spec, ("plotly", "pygraphviz"))):
        return True
    progress.warn("no analyzer pages are made without an extra: pip install 'mapper[analyzer]', or give --no-pages.")
    return False


def against_baseline(
    results: Results, baseline: Results, tolerances: Tolerances, other_shards: Sequence[ZooJob]
) -> Results:
    """Neither a model that was left out nor another shard's job has vanished."""
    left_out = set(results.left_out)
    earlier = [each for each in baseline.results if each.network not in left_out]
    now = [*results.results, *(no_result(job, "another shard runs it") for job in other_shards)]
    return msgspec.structs.replace(results, changes=find_changes(earlier, now, tolerances))


def how_to_accept(results: Results, baseline: Results, baseline_path: Path, output: OutputFolder) -> str:
    """A part of a zoo must not become the baseline of all of it."""
    if results.shard or not set(results.left_out).isdisjoint(each.network for each in baseline.results):
        return HOW_TO_ACCEPT
    command = shlex.join(["cp", str(output.path / RESULTS_FILE), str(baseline_path)])
    return f"If these changes are meant, accept them: {command}"


def require_a_match(results: Results) -> None:
    """A baseline of other jobs would pass every run."""
    if sum(each.kind == "new" for each in results.changes or ()) == len(results.results):
        raise MapperError(
            "the baseline has none of these jobs, so nothing was compared. "
            "Give results for the same models, IPs, batches, precisions and strategies."
        )
