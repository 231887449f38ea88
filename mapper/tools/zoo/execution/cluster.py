"""Runs jobs on a Dask cluster. Files travel with the task and come back with its result, so no disk is shared."""

import contextlib
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Final

from mapper.errors import MapperError
from mapper.tools.zoo.execution.digests import compiler_version
from mapper.tools.zoo.execution.job_spec import JobSpec
from mapper.tools.zoo.execution.processes import LocalProcesses
from snapshot_format.files.atomic import write_file

CONNECT_TIMEOUT_S: Final = 20
NO_WORKERS_TIMEOUT_S: Final = 120
_POLL_S: Final = 0.5
_COUNT_WORKERS_EVERY_S: Final = 10


class RemoteJob:
    """A job's specification with its files. Dask would look inside a dataclass or a dictionary."""

    def __init__(self, spec: JobSpec) -> None:
        self.spec = spec
        try:
            self.files: Mapping[str, Mapping[str, bytes]] = {
                role: {name: (file_set.folder / name).read_bytes() for name in file_set.checksums}
                for role, file_set in spec.file_sets.items()
            }
        except OSError as error:
            raise MapperError(f"cannot read {error.filename}: {error.strerror}. Run the zoo again.") from None


class Cluster:
    def __init__(self, client: Any) -> None:
        self._client = client

    @property
    def slots(self) -> int:
        """A job for each of the workers' threads, and one more to travel while they work."""
        return max(1, sum(self._client.nthreads().values())) + 1

    def run(self, spec: JobSpec, stop: threading.Event) -> bytes:
        """The packed bundle. The scheduler keeps the task's files, so it can start it again if its worker dies."""
        from distributed import KilledWorker

        remote = RemoteJob(spec)
        try:
            future = self._client.submit(run_remote, remote, pure=False)
            try:
                outcome = self._wait(future, stop)
            finally:
                future.release()
        except MapperError:
            raise
        except KilledWorker:
            raise MapperError("each worker that took this job died. Give the workers more memory.") from None
        except Exception as error:  # Dask passes on whatever its connections and workers raise.
            raise MapperError(
                f"the cluster could not run the job: {error!r}. Check that it is up, and that its workers have mapper."
            ) from None
        if isinstance(outcome, str):
            raise MapperError(outcome)
        return outcome

    def _wait(self, future: Any, stop: threading.Event) -> bytes | str:
        last_worker_s = last_count_s = time.monotonic()
        while not stop.is_set():
            with contextlib.suppress(TimeoutError):
                outcome: bytes | str = future.result(timeout=_POLL_S)
                return outcome
            if time.monotonic() - last_count_s < _COUNT_WORKERS_EVERY_S:
                continue
            last_count_s = time.monotonic()
            if self._client.nthreads():
                last_worker_s = last_count_s
            elif last_count_s - last_worker_s > NO_WORKERS_TIMEOUT_S:
                raise MapperError(f"the cluster had no worker for {NO_WORKERS_TIMEOUT_S} s. Start one, and run again.")
        raise MapperError("the zoo was stopped. Run it again.")


@contextlib.contextmanager
def connect(address: str) -> Iterator[Cluster]:
    try:
        import dask.config
        from distributed import Client
    except ImportError:
        raise MapperError("--scheduler needs an extra. Install it: pip install 'mapper[dask]'.") from None
    try:
        client = Client(address, timeout=CONNECT_TIMEOUT_S, set_as_default=False)  # type: ignore[no-untyped-call]
    except (OSError, ValueError) as error:
        raise MapperError(
            f"cannot reach a Dask scheduler at {address}: {error}. Give the address that `dask scheduler` prints."
        ) from None
    with client, dask.config.set({"distributed.admin.large-graph-warning-threshold": "1TB"}):
        yield Cluster(client)


def run_remote(remote: RemoteJob) -> bytes | str:
    """On a worker: the packed bundle, or why there is none."""
    spec = remote.spec
    if (here := compiler_version(spec.options.strategy)) != spec.compiler:
        return f"the worker has {here}, and this run has {spec.compiler}. Install the same on both."
    with tempfile.TemporaryDirectory(prefix="mapper-zoo-") as scratch:
        file_sets = {role: replace(each, folder=Path(scratch, role)) for role, each in spec.file_sets.items()}
        try:
            for role, file_set in file_sets.items():
                _write_files(file_set.folder, remote.files[role])
            return LocalProcesses().run(replace(spec, file_sets=file_sets), threading.Event())
        except MapperError as error:
            return str(error).replace(f"{scratch}/", "")


def _write_files(folder: Path, files: Mapping[str, bytes]) -> None:
    folder.mkdir()
    for name, data in files.items():
        if ".." in Path(name).parts:
            raise MapperError(f"the side file {name} lies outside its model's folder. Save it beside the model.")
        write_file(folder / name, data)
