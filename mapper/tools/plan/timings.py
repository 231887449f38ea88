"""What is known of one model's time on each of its candidates."""

import functools
import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Final

from mapper.errors import MapperError
from mapper.ir.graph import Graph
from mapper.ir.network import Network
from mapper.placement.cost.bound import lower_bound_cycles
from mapper.placement.problem import Problem
from mapper.placement.prologues import graph_to_place
from mapper.progress import Progress
from mapper.report import Compiled
from mapper.runtime.board import Workload
from mapper.tools.plan.candidates import IpAndBatch
from mapper.tools.plan.demands import ModelDemand
from mapper.tools.prepared_model import PreparedModel, unplaced_host_time, was_interrupted
from snapshot_format.manifest import Exchange
from snapshot_format.summary import HostTime
from snapshot_format.target import Device

_LONG_RUN: Final = 1024
"""Executions enough for the bound to show their work rather than their start."""
_HOPEFUL_SHARE: Final = 0.8
"""Of an estimate, which may be that far too long."""


class ModelTimings:
    """Times are for a batch, with the device to itself. Each candidate has a bound, and is placed on demand."""

    def __init__(
        self,
        prepared: PreparedModel,
        demand: ModelDemand,
        candidates: Sequence[IpAndBatch],
        strategy: str,
        progress: Progress,
    ) -> None:
        self.prepared, self.demand, self.strategy = prepared, demand, strategy
        self.name, self._progress = prepared.model.name, progress
        self.placed: dict[IpAndBatch, Compiled] = {}
        self._networks: dict[IpAndBatch, Network] = {}
        self._host_ms: dict[IpAndBatch, float] = {}
        self._bounds_ms: dict[IpAndBatch, float] = {}
        self._rough_ms: dict[IpAndBatch, float] = {}
        # The partition is chosen by time, so a small batch may leave the NPU less, or nothing.
        by_network: dict[Network, list[IpAndBatch]] = defaultdict(list)
        for candidate in candidates:
            by_network[prepared.for_target(*candidate).quantized.network].append(candidate)
        for network in [each for each in by_network if each.npu_subgraphs] or by_network:
            self._learn(network, by_network[network])
        self.candidates = tuple(each for each in candidates if each in self._networks)

    def place(self, candidate: IpAndBatch) -> None:
        if candidate in self.placed:
            return
        self._progress.step(
            f"Placing {self.name} on {candidate.target.ip} at batch {candidate.batch} with {self.strategy}"
        )
        compiled = self.placed[candidate] = self.prepared.place(*candidate, self.strategy)
        if was_interrupted(compiled):
            raise KeyboardInterrupt
        expected = self._networks[candidate]
        if compiled.quantized.network is not expected:
            # Layers that could not be placed have gone to the CPU, and the bounds must not count them.
            alike = (each for each in self.candidates if self._networks[each] is expected and each not in self.placed)
            self._learn(compiled.quantized.network, [candidate, *alike])

    def host_time(self, candidate: IpAndBatch, exchange: Exchange | None = None) -> HostTime:
        """With a core to itself. The exchange is the options' unless given."""
        options, host = self.prepared.options, candidate.target.device.host
        return unplaced_host_time(
            self._networks[candidate], options, host, candidate.batch, exchange or options.exchange
        )

    def host_ms(self, candidate: IpAndBatch) -> float:
        return self._host_ms[candidate]

    def optimistic_ms(self, candidate: IpAndBatch) -> float:
        """The NPU's simulated time if it has been placed, else a time that no placement can beat."""
        if candidate not in self.placed:
            return self._bounds_ms[candidate]
        return candidate.target.milliseconds(sum(each.timeline.cycles for each in self.placed[candidate].mapped))

    def estimated_ms(self, candidate: IpAndBatch, share: float = 1.0) -> float:
        """The NPU's simulated time if it has been placed, else a guess from the most similar one that has."""
        if candidate in self.placed:
            return self.optimistic_ms(candidate)
        similar = min(self.placed, key=lambda each: _difference(each, candidate), default=None)
        scale = 1.0 if similar is None else self.optimistic_ms(similar) / self._rough_ms[similar]
        return max(self._bounds_ms[candidate], share * scale * self._rough_ms[candidate])

    def hopeful_ms(self, candidate: IpAndBatch) -> float:
        return self.estimated_ms(candidate, _HOPEFUL_SHARE)

    def best_alone(self) -> float:
        """In samples a second, end to end, over the candidates placed so far."""
        return max(1e3 * each.batch / (self.optimistic_ms(each) + self.host_ms(each)) for each in self.placed)

    def workload(self, candidate: IpAndBatch) -> Workload:
        return Workload(self.name, candidate.target, tuple(each.program for each in self.placed[candidate].mapped))

    def _learn(self, network: Network, candidates: Sequence[IpAndBatch]) -> None:
        if not network.npu_subgraphs:
            raise MapperError(
                f"no part of {self.name} runs on the NPU, so it needs no IP. Leave it out; `mapper check` says why."
            )

        @functools.cache
        def graphs(device: Device, executions: int) -> list[Graph]:
            return [graph_to_place(subgraph.graph, device, executions) for subgraph in network.npu_subgraphs]

        def bound_ms(candidate: IpAndBatch) -> float:
            executions = candidate.batch // network.samples_per_execution
            target = candidate.target
            problems = (Problem(graph, target, executions) for graph in graphs(target.device, executions))
            return target.milliseconds(sum(map(lower_bound_cycles, problems)))

        long_run = _LONG_RUN * network.samples_per_execution
        targets = {each.target for each in candidates}
        sample_ms = {target: bound_ms(IpAndBatch(target, long_run)) / long_run for target in targets}
        for each in candidates:
            self._networks[each] = network
            self._host_ms[each], self._bounds_ms[each] = self.host_time(each).total_ms, bound_ms(each)
            # A bound lets the layers' starts hide their work, or the reverse. In practice the two add up.
            self._rough_ms[each] = self._bounds_ms[each] + each.batch * sample_ms[each.target]


def _difference(first: IpAndBatch, second: IpAndBatch) -> float:
    """Samples a column decide most of how near the bound a placement comes."""
    widths = math.log(first.target.columns / second.target.columns)
    return 2 * abs(math.log(first.batch / second.batch) - widths) + abs(widths)
