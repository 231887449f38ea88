"""Takes each job from the cache or has it run, several at once."""

import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from typing import NamedTuple

from msgspec.structs import replace

from mapper.errors import MapperError
from mapper.tools.zoo.execution.bundle import unpack
from mapper.tools.zoo.execution.cache import Cache
from mapper.tools.zoo.execution.cluster import Cluster
from mapper.tools.zoo.execution.job_spec import JobInputs, JobSpec, gather_inputs, spec_for
from mapper.tools.zoo.execution.processes import LocalProcesses
from mapper.tools.zoo.jobs import ZooJob
from mapper.tools.zoo.options import Requirements
from mapper.tools.zoo.output_folder import OutputFolder
from mapper.tools.zoo.results import Failed, Result

Executor = LocalProcesses | Cluster


class JobOutcome(NamedTuple):
    result: Result
    spec: JobSpec | None
    """None if its files could not be read."""
    duration_s: float
    """For a cached job, what it took when it ran."""
    was_cached: bool = False


def run_jobs(
    jobs: Sequence[ZooJob],
    executor: Executor,
    cache: Cache,
    output: OutputFolder,
    *,
    at_once: int | None,
    with_pages: bool,
    on_outcome: Callable[[JobOutcome], None],
) -> list[JobOutcome]:
    """In the jobs' order. Each is cached as it ends, so a run that is cut short loses only those under way."""
    stop = threading.Event()

    def outcome_of(job: ZooJob, inputs: Future[JobInputs]) -> JobOutcome:
        spec, started_s = None, None
        try:
            spec = spec_for(job, inputs.result(), with_pages)
            started_s = time.monotonic()
            return _run_or_reuse(spec, job.entry.settings.requirements, executor, cache, output, stop)
        except Exception as error:  # Reading one model, whatever it raises, must not end the other jobs.
            if not stop.is_set():
                output.publish(job.name, {}, None)
            cause = f"the job could not start: {error!r}. `mapper compile` on this model shows why."
            failure = no_result(job, str(error) if isinstance(error, MapperError) else cause)
            return JobOutcome(failure, spec, 0.0 if started_s is None else time.monotonic() - started_s)

    # Reading a model to find its side files takes twice its size in memory, so models are read one at a time.
    hashers, runners = ThreadPoolExecutor(1), ThreadPoolExecutor(at_once or executor.slots)
    try:
        entries = {job.entry.name: job.entry for job in jobs}
        inputs = {name: hashers.submit(gather_inputs, entry) for name, entry in entries.items()}
        futures = [runners.submit(outcome_of, job, inputs[job.entry.name]) for job in jobs]
        for future in as_completed(futures):
            on_outcome(future.result())
        return [future.result() for future in futures]
    finally:
        stop.set()
        hashers.shutdown(wait=False, cancel_futures=True)
        runners.shutdown(cancel_futures=True)


def _run_or_reuse(
    spec: JobSpec, required: Requirements, executor: Executor, cache: Cache, output: OutputFolder, stop: threading.Event
) -> JobOutcome:
    bundle, packed = cache.get(spec.key), None
    if bundle is None:
        packed = executor.run(spec, stop)
        bundle = unpack(packed)
        if bundle is None:
            raise MapperError("the job's result arrived damaged. Run the zoo again.")
    # The snapshot comes first, since the cache may take the last of the disk.
    output.publish(spec.job, bundle.snapshot, bundle.page)
    if packed is not None:
        cache.put(spec.key, packed)
    result = replace(bundle.result, missed_limits=tuple(required.misses(bundle.result)))
    return JobOutcome(result, spec, bundle.duration_s, was_cached=packed is None)


def no_result(job: ZooJob, error: str) -> Failed:
    options = job.options
    return Failed(
        job=job.name,
        network=job.entry.name,
        ip=job.target.ip,
        batch=options.batch,
        precision=options.precision,
        strategy=job.strategy,
        error=error.encode(errors="replace").decode(),
    )
