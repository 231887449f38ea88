"""Takes each job from the cache or has it run, several at once."""

import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from typing import NamedTuple, Protocol

from msgspec.structs import replace

from mapper.errors import MapperError
from mapper.tools.zoo.execution.bundle import unpack
from mapper.tools.zoo.execution.cache import Cache
from mapper.tools.zoo.execution.orders import Inputs, Order, gather, order_for
from mapper.tools.zoo.jobs import Job
from mapper.tools.zoo.options import Requirements
from mapper.tools.zoo.output_folder import Site
from mapper.tools.zoo.results import Failed, Result


class Executor(Protocol):
    @property
    def slots(self) -> int:
        """How many jobs to give it at once."""

    def run(self, order: Order, stop: threading.Event) -> bytes:
        """The job's packed bundle. Raises MapperError if it failed, and soon after `stop` is set."""


class Outcome(NamedTuple):
    result: Result
    order: Order | None
    """None if its files could not be read."""
    duration_s: float
    """For a cached job, what it took when it ran."""
    was_cached: bool = False


def run_jobs(
    jobs: Sequence[Job],
    executor: Executor,
    cache: Cache,
    site: Site,
    *,
    at_once: int | None,
    with_pages: bool,
    on_outcome: Callable[[Outcome], None],
) -> list[Outcome]:
    """In the jobs' order. Each is cached as it ends, so a run that is cut short loses only those under way."""
    stop = threading.Event()

    def outcome_of(job: Job, inputs: Future[Inputs]) -> Outcome:
        order, started_s = None, None
        try:
            order = order_for(job, inputs.result(), with_pages)
            started_s = time.monotonic()
            return _fulfil(order, job.entry.recipe.requirements, executor, cache, site, stop)
        except Exception as error:  # Reading one model, whatever it raises, must not end the other jobs.
            if not stop.is_set():
                site.publish(job.name, {}, None)
            cause = f"the job could not start: {error!r}. `mapper compile` on this model shows why."
            failure = no_result(job, str(error) if isinstance(error, MapperError) else cause)
            return Outcome(failure, order, 0.0 if started_s is None else time.monotonic() - started_s)

    # Reading a model to find its side files takes twice its size in memory, so models are read one at a time.
    readers, runners = ThreadPoolExecutor(1), ThreadPoolExecutor(at_once or executor.slots)
    try:
        entries = {job.entry.name: job.entry for job in jobs}
        inputs = {name: readers.submit(gather, entry) for name, entry in entries.items()}
        futures = [runners.submit(outcome_of, job, inputs[job.entry.name]) for job in jobs]
        for future in as_completed(futures):
            on_outcome(future.result())
        return [future.result() for future in futures]
    finally:
        stop.set()
        readers.shutdown(wait=False, cancel_futures=True)
        runners.shutdown(cancel_futures=True)


def _fulfil(
    order: Order, required: Requirements, executor: Executor, cache: Cache, site: Site, stop: threading.Event
) -> Outcome:
    bundle, packed = cache.get(order.key), None
    if bundle is None:
        packed = executor.run(order, stop)
        bundle = unpack(packed)
        if bundle is None:
            raise MapperError("the job's result arrived damaged. Run the zoo again.")
    # The snapshot comes first, since the cache may take the last of the disk.
    site.publish(order.job, bundle.snapshot, bundle.page)
    if packed is not None:
        cache.put(order.key, packed)
    result = replace(bundle.result, missed_limits=tuple(required.misses(bundle.result)))
    return Outcome(result, order, bundle.duration_s, was_cached=packed is None)


def no_result(job: Job, error: str) -> Failed:
    options = job.options
    return Failed(
        job=job.name,
        network=job.entry.name,
        ip=job.target.ip,
        batch=options.batch,
        precision=options.precision,
        strategy=options.strategy,
        error=error.encode(errors="replace").decode(),
    )
