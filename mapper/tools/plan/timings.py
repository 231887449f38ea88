"""What is known of one model's time on each of its candidates."""

import math
from collections.abc import Sequence
from typing import Final

from mapper.errors import MapperError
from mapper.ir.passes.views import resolve_views
from mapper.placement.cost.bound import lower_bound_cycles
from mapper.placement.problem import Problem
from mapper.progress import Progress
from mapper.report import Compiled
from mapper.runtime.board import Workload
from mapper.tools.plan.candidates import IpAndBatch
from mapper.tools.prepared_model import PreparedModel, was_interrupted

_LONG_RUN: Final = 1024
"""Executions enough for the bound to show their work rather than their start."""


class ModelTimings:
    """Times are for a batch, with the device to itself. Each candidate has a bound, and is placed on demand."""

    def __init__(self, prepared: PreparedModel, candidates: Sequence[IpAndBatch], progress: Progress) -> None:
        self.prepared, self.candidates, self._progress = prepared, tuple(candidates), progress
        self.name = prepared.model.name
        self.placed: dict[IpAndBatch, Compiled] = {}
        # A first placement shows which layers stay on the NPU. The bounds must count no others.
        network = prepared.place(*candidates[0], "data_parallel").quantized.network
        if not network.npu_subgraphs:
            raise MapperError(
                f"no part of {self.name} runs on the NPU, so it needs no IP. Leave it out; `mapper check` says why."
            )
        self._graphs = [resolve_views(subgraph.graph) for subgraph in network.npu_subgraphs]
        self._bounds_ms = {each: self._bound_ms(each) for each in candidates}
        long_run = _LONG_RUN * network.samples_per_execution
        targets = {each.target for each in candidates}
        sample_ms = {target: self._bound_ms(IpAndBatch(target, long_run)) / long_run for target in targets}
        # A bound lets the layers' starts hide their work, or the reverse. In practice the two add up.
        self._rough_ms = {each: self._bounds_ms[each] + each.batch * sample_ms[each.target] for each in candidates}

    def place(self, candidate: IpAndBatch) -> None:
        if candidate not in self.placed:
            self._progress.step(f"Placing {self.name} on {candidate.target.ip} at batch {candidate.batch}")
            self.placed[candidate] = self.prepared.place(*candidate, self.prepared.options.strategy)
            if was_interrupted(self.placed[candidate]):
                raise KeyboardInterrupt

    def optimistic_ms(self, candidate: IpAndBatch) -> float:
        """The simulated time if it has been placed, else a time that no placement can beat."""
        if candidate not in self.placed:
            return self._bounds_ms[candidate]
        return candidate.target.milliseconds(sum(each.timeline.cycles for each in self.placed[candidate].mapped))

    def estimated_ms(self, candidate: IpAndBatch) -> float:
        """The simulated time if it has been placed, else a guess from the most similar one that has."""
        if candidate in self.placed:
            return self.optimistic_ms(candidate)
        similar = min(self.placed, key=lambda each: _difference(each, candidate), default=None)
        scale = 1.0 if similar is None else self.optimistic_ms(similar) / self._rough_ms[similar]
        return max(self._bounds_ms[candidate], scale * self._rough_ms[candidate])

    def best_alone(self) -> float:
        """In samples a second, over the candidates placed so far."""
        return max(1e3 * each.batch / self.optimistic_ms(each) for each in self.placed)

    def workload(self, candidate: IpAndBatch) -> Workload:
        return Workload(self.name, candidate.target, tuple(each.program for each in self.placed[candidate].mapped))

    def _bound_ms(self, candidate: IpAndBatch) -> float:
        executions = candidate.batch // self.prepared.model.samples_per_execution
        problems = (Problem(graph, candidate.target, executions) for graph in self._graphs)
        return candidate.target.milliseconds(sum(map(lower_bound_cycles, problems)))


def _difference(first: IpAndBatch, second: IpAndBatch) -> float:
    """Samples a column decide most of how near the bound a placement comes."""
    widths = math.log(first.target.columns / second.target.columns)
    return 2 * abs(math.log(first.batch / second.batch) - widths) + abs(widths)
