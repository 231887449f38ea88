"""Runs a job in a process of its own, within its limits of time and memory."""

import contextlib
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import Final

import psutil

from mapper.errors import MapperError
from mapper.tools.zoo.execution.job_spec import JobSpec
from mapper.tools.zoo.options import Limits

SPEC_FILE, BUNDLE_FILE, ERROR_FILE = "spec.pickle", "bundle.zip", "error.txt"

_WORKER: Final = (sys.executable, "-P", "-m", "mapper.tools.zoo.execution.worker")
_POLL_S: Final = 0.05
_USUAL_JOB_BYTES: Final = 4 << 30
_LOG_TAIL_BYTES: Final = 2000


class LocalProcesses:
    """Runs jobs on this machine."""

    @property
    def slots(self) -> int:
        """A job for each core, as far as memory goes."""
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        return max(1, min(cores, psutil.virtual_memory().total // _USUAL_JOB_BYTES))

    def run(self, spec: JobSpec, stop: threading.Event) -> bytes:
        """The packed bundle. Raises MapperError, saying why there is none."""
        try:
            with tempfile.TemporaryDirectory(prefix="mapper-zoo-") as folder:
                return _run_in(Path(folder), spec, stop)
        except OSError as error:
            raise MapperError(
                f"the job's process or files cannot be made: {error.strerror}. Free some memory or temporary space."
            ) from None


def _run_in(folder: Path, spec: JobSpec, stop: threading.Event) -> bytes:
    (folder / SPEC_FILE).write_bytes(pickle.dumps(spec))
    log_path = folder / "log.txt"
    # In a session of its own, Ctrl-C does not reach the job, whose search would take it for "finish now".
    with (
        log_path.open("wb") as log,
        subprocess.Popen(
            [*_WORKER, folder], stdin=subprocess.PIPE, stdout=log, stderr=log, start_new_session=True
        ) as job,
    ):
        try:
            _watch(job, spec.limits, stop)
        finally:
            _kill(job)
    if (folder / ERROR_FILE).exists():
        raise MapperError((folder / ERROR_FILE).read_text(encoding="utf-8"))
    if (folder / BUNDLE_FILE).exists():
        return (folder / BUNDLE_FILE).read_bytes()
    raise MapperError(_crash_message(job.returncode, log_path))


def _watch(job: subprocess.Popen[bytes], limits: Limits, stop: threading.Event) -> None:
    deadline_s = time.monotonic() + limits.timeout_s
    process = psutil.Process(job.pid)
    while job.poll() is None:
        if time.monotonic() > deadline_s:
            raise MapperError(
                f"the job passed its time limit of {limits.timeout_s:g} s, and was stopped. "
                "Raise --job-timeout, or lower --effort."
            )
        with contextlib.suppress(psutil.Error):
            if process.memory_info().rss > limits.memory_mb * (1 << 20):
                raise MapperError(
                    f"the job passed its memory limit of {limits.memory_mb:g} MB, and was stopped. Raise --job-memory."
                )
        if stop.wait(_POLL_S):
            raise MapperError("the zoo was stopped. Run it again.")


def _kill(job: subprocess.Popen[bytes]) -> None:
    """With any processes that it started."""
    if job.poll() is None:
        if sys.platform == "win32":
            job.kill()
        else:
            os.killpg(job.pid, signal.SIGKILL)


def _crash_message(status: int, log_path: Path) -> str:
    if status < 0:
        name = signal.strsignal(-status)
        return f"the job was killed by signal {-status} ({name}). If memory ran out, run fewer --jobs at once."
    with log_path.open("rb") as log:
        log.seek(max(0, log_path.stat().st_size - _LOG_TAIL_BYTES))
        last_lines = log.read().decode(errors="replace").strip().splitlines()[-1:]
    said = "".join(f" ({line.strip()})" for line in last_lines)
    return f"the job crashed with status {status}{said}. `mapper compile` on this model shows where."
