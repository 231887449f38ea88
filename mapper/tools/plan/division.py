"""The times of models that share a device."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from mapper.progress import Progress
from mapper.runtime.board import shared_latencies_ms
from mapper.tools.plan.candidates import Division
from mapper.tools.plan.demands import Goal
from mapper.tools.plan.host_cores import HostThread, shared_host_ms
from mapper.tools.plan.timings import ModelTimings
from snapshot_format.target import Target


@dataclass(frozen=True)
class TimedDivision:
    division: Division
    turns_ms: tuple[float, ...]
    """For each model, a batch of every model on its IP, with the other IPs idle."""
    latencies_ms: tuple[float, ...]
    """The NPU's, from batch to batch: the worse of that and a joint simulation that keeps every IP busy."""
    host_ms: tuple[float, ...]
    """On the cores that the models share."""
    is_bound: bool = False
    """It was not simulated, and may take longer."""

    def end_to_end_ms(self, index: int) -> float:
        return self.latencies_ms[index] + self.host_ms[index]

    def scores(self, goals: Sequence[Goal]) -> list[float]:
        return [goal.demand.score(self.division[at].batch, self.end_to_end_ms(at)) for at, goal in enumerate(goals)]


def simulate_division(models: Sequence[ModelTimings], division: Division, progress: Progress) -> TimedDivision:
    parts = list(zip(models, division, strict=True))
    for model, candidate in parts:
        model.place(candidate)
    turns_ms = latencies_ms = _turns_ms(models, division)
    if len({candidate.target for candidate in division}) > 1:
        progress.step("Simulating the models together")
        busy_ms = shared_latencies_ms([model.workload(candidate) for model, candidate in parts])
        # A neighbour's traffic can happen to put a model's transfers in a better order. That gain goes when the
        # neighbour is idle, so it is not counted on.
        latencies_ms = tuple(map(max, turns_ms, busy_ms))
    threads = [
        HostThread(model.host_ms(candidate), npu_ms, model.demand.interval_ms(candidate.batch))
        for (model, candidate), npu_ms in zip(parts, latencies_ms, strict=True)
    ]
    return TimedDivision(
        division, turns_ms, latencies_ms, shared_host_ms(threads, division[0].target.device.host.cores)
    )


def bound_division(models: Sequence[ModelTimings], division: Division) -> TimedDivision:
    """Times that no placement beats, found without placing."""
    turns_ms = _turns_ms(models, division)
    return TimedDivision(
        division, turns_ms, turns_ms, tuple(map(ModelTimings.host_ms, models, division)), is_bound=True
    )


def _turns_ms(models: Sequence[ModelTimings], division: Division) -> tuple[float, ...]:
    by_ip: dict[Target, float] = defaultdict(float)
    for model, candidate in zip(models, division, strict=True):
        by_ip[candidate.target] += model.optimistic_ms(candidate)
    return tuple(by_ip[candidate.target] for candidate in division)
