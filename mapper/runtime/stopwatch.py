"""The host's time in one inference, by what it was spent on."""

import contextlib
import time
from collections import defaultdict
from collections.abc import Iterator
from typing import Final, Literal, get_args

Conversion = Literal[
    "input quantize", "input reorder", "input copy", "output copy", "output reorder", "output unquantize"
]
Work = Conversion | Literal["CPU subgraphs", "others", "emulator"]
CPU_PROCESSING: Final[tuple[Work, ...]] = get_args(Conversion)


class Stopwatch:
    """Time inside a nested `on` counts for the inner work alone."""

    def __init__(self) -> None:
        self._ms: defaultdict[Work, float] = defaultdict(float)
        self._counted_ms = 0.0

    @contextlib.contextmanager
    def on(self, work: Work) -> Iterator[None]:
        start, counted_before_ms = time.perf_counter(), self._counted_ms
        yield
        elapsed_ms = (time.perf_counter() - start) * 1e3
        self._ms[work] += elapsed_ms - (self._counted_ms - counted_before_ms)
        self._counted_ms = counted_before_ms + elapsed_ms

    def host_ms(self) -> dict[Work, float]:
        """The emulator's own running time is neither the host's nor the NPU's, and is left out."""
        return {work: ms for work, ms in self._ms.items() if work != "emulator"}
