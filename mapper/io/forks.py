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
    if not is_worth_forking:
        yield work
        return
    reading, writing = os.pipe()
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # It takes no other thread's locks.
        child = os.fork()
    if not child:
        try:
            os.close(reading)
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            with os.fdopen(writing, "wb") as pipe:
                pipe.write(pickle.dumps(work()))
        finally:
            os._exit(0)
    os.close(writing)
    with os.fdopen(reading, "rb") as answer:

        def result() -> _Result:
            try:
                return cast(_Result, pickle.loads(answer.read()))
            except (EOFError, pickle.UnpicklingError):
                return work()  # It failed there, and raises its error here.

        try:
            yield result
        finally:
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)
