"""Work on a second core, in a copy of this process."""

import contextlib
import os
import pickle
import signal
import warnings
from collections.abc import Callable, Iterator
from typing import TypeVar, cast

_Result = TypeVar("_Result")


@contextlib.contextmanager
def meanwhile(work: Callable[[], _Result], *, is_worth_forking: bool) -> Iterator[Callable[[], _Result]]:
    """Gives a function that returns what `work` does. `work` must change nothing that the caller later reads.

    A fork inherits the caches, and needs no arguments pickled. multiprocessing forbids one in a Dask worker.
    """
    started = _start(work) if is_worth_forking and hasattr(os, "fork") else None
    if started is None:
        yield work
        return
    child, reading = started
    with os.fdopen(reading, "rb") as answer:

        def result() -> _Result:
            try:
                return cast(_Result, pickle.loads(answer.read()))
            except (EOFError, pickle.UnpicklingError):
                return work()  # It failed there, and raises its error here.

        try:
            yield result
        finally:
            # In a program that ignores SIGCHLD, an ended child is gone already, and its number may be another's.
            with contextlib.suppress(ChildProcessError, ProcessLookupError):
                if not os.waitpid(child, os.WNOHANG)[0]:
                    os.kill(child, signal.SIGKILL)
                    os.waitpid(child, 0)


def _start(work: Callable[[], object]) -> tuple[int, int] | None:
    """The child and the pipe that it answers on, unless a limit on processes or memory leaves no room for it."""
    reading, writing = os.pipe()
    try:
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # It takes no other thread's locks.
            child = os.fork()
    except OSError:
        os.close(reading)
        os.close(writing)
        return None
    if not child:
        try:
            os.close(reading)
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            with os.fdopen(writing, "wb") as pipe:
                pipe.write(pickle.dumps(work()))
        finally:
            os._exit(0)
    os.close(writing)
    return child, reading
