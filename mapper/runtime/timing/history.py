"""The times of a session's inferences, and the rows of its summary."""

import statistics
from array import array
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Final, NamedTuple, get_args

from mapper.runtime.board import Workload, shared_latencies_ms
from mapper.runtime.timing.meter import LocalWork, Meter
from snapshot_format.summary import HostTime

_ROWS: Final[tuple[tuple[str, int, Callable[[float, HostTime], float]], ...]] = (
    ("Whole graph", 0, lambda npu_ms, host: npu_ms + host.total_ms),
    ("AI acceleration", 1, lambda npu_ms, _: npu_ms),
    ("CPU processing", 1, lambda _, host: host.input_ms + host.output_ms),
    ("Input quantize", 2, lambda _, host: host.input_quantize_ms),
    ("Input reorder", 2, lambda _, host: host.input_reorder_ms),
    ("Input copy", 2, lambda _, host: host.input_copy_ms),
    ("Output copy", 2, lambda _, host: host.output_copy_ms),
    ("Output reorder", 2, lambda _, host: host.output_reorder_ms),
    ("Output dequantize", 2, lambda _, host: host.output_dequantize_ms),
    ("CPU subgraphs", 1, lambda _, host: host.cpu_subgraphs_ms),
    ("Others", 1, lambda _, host: host.calls_ms),
)
"""AMD's names, each with its depth."""


@dataclass(frozen=True)
class TimingRow:
    """Milliseconds a batch on a board."""

    name: str
    depth: int
    min_ms: float
    max_ms: float
    median_ms: float
    samples_per_s: float


class _Inference(NamedTuple):
    samples: int
    workloads: tuple[Workload, ...]
    host: HostTime


class History:
    """Counts inferences that are alike. The simulator runs only when a time is asked for."""

    def __init__(self, workload: Workload) -> None:
        self._workload = workload
        self._inferences = Counter[_Inference]()
        self._local_ms: dict[LocalWork, array[float]] = {work: array("d") for work in get_args(LocalWork)}
        self._latencies_ms: dict[tuple[Workload, ...], tuple[float, ...]] = {}

    def __len__(self) -> int:
        return self._inferences.total()

    def add(self, samples: int, workloads: tuple[Workload, ...], meter: Meter) -> None:
        self._inferences[_Inference(samples, workloads, meter.board)] += 1
        for work, times in self._local_ms.items():
            times.append(meter.local_ms[work])

    def latency_ms(self, workloads: tuple[Workload, ...]) -> float:
        """From batch to batch, with the turns of the others on its IP."""
        return self._latency_ms(self._workload, workloads)

    def rows(self) -> list[TimingRow]:
        """Work that never happened has no row."""
        samples = sum(each.samples for each in self._inferences.elements())
        rows = []
        for name, depth, share in _ROWS:
            by_kind = {each: share(self._own_ms(each.workloads), each.host) for each in self._inferences}
            if any(times := [by_kind[each] for each in self._inferences.elements()]):
                rate = samples / sum(times) * 1e3
                rows.append(TimingRow(name, depth, min(times), max(times), statistics.median(times), rate))
        return rows

    def longest_wait(self) -> tuple[float, list[str]]:
        """How long a batch may wait for the others on its IP, and their networks."""
        waits = [
            (self.latency_ms(each.workloads) - self._own_ms(each.workloads), [other.network for other in others])
            for each in self._inferences
            if (others := self._on_its_ip(each.workloads)) and self._workload.alone_ms
        ]
        return max(waits, default=(0.0, []))

    def local_ms(self) -> dict[LocalWork, float]:
        """This machine's medians, without the first inference unless it is alone."""
        counted = slice(1 if len(self) > 1 else 0, None)
        return {work: statistics.median(times[counted]) for work, times in self._local_ms.items() if any(times)}

    def _own_ms(self, workloads: tuple[Workload, ...]) -> float:
        """Its own turn, while the other IPs keep the DDR busy."""
        others = self._on_its_ip(workloads)
        own = self._workload.in_turn if any(each.uses_npu for each in others) else self._workload
        busy = (own if each is self._workload else each for each in workloads if each not in others)
        return self._latency_ms(own, tuple(busy))

    def _latency_ms(self, own: Workload, workloads: tuple[Workload, ...]) -> float:
        if len(workloads) == 1:
            return own.alone_ms
        if workloads not in self._latencies_ms:
            self._latencies_ms[workloads] = shared_latencies_ms(workloads)
        return self._latencies_ms[workloads][workloads.index(own)]

    def _on_its_ip(self, workloads: tuple[Workload, ...]) -> list[Workload]:
        """IPs on one device are the same or disjoint, so the first column tells them apart."""
        own = self._workload
        return [each for each in workloads if each is not own and each.target.first_column == own.target.first_column]
