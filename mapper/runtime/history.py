"""The times of a session's inferences, and the rows of its summary."""

import statistics
from array import array
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from mapper.runtime.board import Workload, shared_latencies_ms
from mapper.runtime.stopwatch import CPU_PROCESSING, Work


@dataclass(frozen=True)
class TimingRow:
    """Milliseconds a batch."""

    name: str
    depth: int
    source: str
    min_ms: float
    max_ms: float
    median_ms: float
    samples_per_s: float


class History:
    """Keeps a few numbers an inference. The simulator runs only when a time is asked for."""

    def __init__(self, workload: Workload) -> None:
        self._workload = workload
        self._samples = array("I")
        self._workload_sets: dict[tuple[Workload, ...], int] = {}
        self._workload_set_indices = array("I")
        self._host_ms: dict[Work, array[float]] = {}
        self._latencies_ms: dict[tuple[Workload, ...], float] = {}

    def __len__(self) -> int:
        return len(self._samples)

    def add(self, samples: int, workloads: tuple[Workload, ...], host_ms: Mapping[Work, float]) -> None:
        for work in host_ms.keys() - self._host_ms.keys():
            self._host_ms[work] = array("d", [0.0]) * len(self)
        for work, times in self._host_ms.items():
            times.append(host_ms.get(work, 0.0))
        self._workload_set_indices.append(self._workload_sets.setdefault(workloads, len(self._workload_sets)))
        self._samples.append(samples)

    def latency_ms(self, workloads: tuple[Workload, ...]) -> float:
        if len(workloads) == 1:
            return self._workload.alone_ms
        if workloads not in self._latencies_ms:
            self._latencies_ms[workloads] = shared_latencies_ms(workloads)[workloads.index(self._workload)]
        return self._latencies_ms[workloads]

    def rows(self) -> list[TimingRow]:
        """Over all but the first inference, or over that one if it is alone. Work that never happened has no row."""
        counted = slice(1 if len(self) > 1 else 0, None)
        workload_sets = list(self._workload_sets)
        npu_ms = [self.latency_ms(workload_sets[index]) for index in self._workload_set_indices[counted]]
        host_ms = {work: times[counted] for work, times in self._host_ms.items()}
        processing = [work for work in CPU_PROCESSING if work in host_ms]
        series: list[tuple[str, int, str, Sequence[float]]] = [
            ("Whole graph", 0, "simulated + measured", _added([npu_ms, *host_ms.values()])),
            ("AI acceleration", 1, "simulated", npu_ms),
            ("CPU processing", 1, "measured", _added([host_ms[work] for work in processing])),
            *((work.capitalize(), 2, "measured", host_ms[work]) for work in processing),
            ("CPU subgraphs", 1, "measured", host_ms.get("CPU subgraphs", ())),
            ("Others", 1, "measured", host_ms.get("others", ())),
        ]
        samples = sum(self._samples[counted])
        return [
            TimingRow(name, depth, source, min(times), max(times), statistics.median(times), samples / sum(times) * 1e3)
            for name, depth, source, times in series
            if any(times)
        ]


def _added(series: Sequence[Sequence[float]]) -> list[float]:
    return [sum(times) for times in zip(*series, strict=True)]
