"""Models share the host's cores. Each has one thread, which does the host's work and then waits for the NPU."""

from collections.abc import Sequence
from typing import Final, NamedTuple

_ROUNDS: Final = 50


class HostThread(NamedTuple):
    host_ms: float
    npu_ms: float
    interval_ms: float | None
    """From batch to batch at its demanded rate. Without one it never rests."""


def shared_host_ms(threads: Sequence[HostThread], cores: int) -> tuple[float, ...]:
    """Each one's host time, stretched by the threads that want a core at the same time, on average."""
    times_ms = [each.host_ms for each in threads]
    for _ in range(_ROUNDS if len(threads) > cores else 0):
        busy = [ms / max(ms + each.npu_ms, each.interval_ms or 0) for each, ms in zip(threads, times_ms, strict=True)]
        times_ms = [
            each.host_ms * max(1, (1 + sum(busy) - own) / cores) for each, own in zip(threads, busy, strict=True)
        ]
    return tuple(times_ms)
