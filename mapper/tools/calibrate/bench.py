"""Simulates the rows of a table of timings under any constants."""

from collections.abc import Collection, Iterable, Sequence
from typing import Final, NamedTuple

import numpy as np
from msgspec.structs import replace

from mapper.compiler import stage_settings
from mapper.compiler.backend import PlanEvaluator
from mapper.compiler.collector import without_cycle_collection
from mapper.errors import MapperError
from mapper.ir.network import Network
from mapper.machine.simulator import simulate
from mapper.machine.timeline import Timeline
from mapper.options import Options
from mapper.placement import Context, Plan, SearchSettings
from mapper.placement.placeable import require_placeable
from mapper.placement.problem import Problem
from mapper.placement.prologues import graph_to_place
from mapper.placement.strategies import data_parallel, tensor_parallel
from mapper.progress import Progress
from mapper.report.leanings import leanings_of
from mapper.tools.calibrate.constants import CONSTANTS, with_costs
from mapper.tools.calibrate.least_squares import Floats, cost_scales
from mapper.tools.calibrate.networks import TimedNetworks
from mapper.tools.calibrate.timings import BoardTiming
from snapshot_format.program import Program
from snapshot_format.target import Device, Leanings, Target

_PROBE_SHARE: Final = 0.2
"""Of a cost. Smaller steps would measure the chance order of a few transfers."""


class Prediction(NamedTuple):
    """A row's programs, with their times."""

    target: Target
    timed: tuple[tuple[Program, Timeline], ...]

    @property
    def ms(self) -> float:
        return self.target.milliseconds(sum(timeline.cycles for _, timeline in self.timed))

    @without_cycle_collection()
    def leanings(self) -> Leanings:
        return leanings_of(self.timed, self.target)

    @without_cycle_collection()
    def slopes_ms(self, probed: Iterable[int], moved: Collection[int]) -> Floats:
        """For a unit of each cost. They are those of the same programs, which is far quicker than placing anew."""
        device = self.target.device
        costs, slopes_ms = costs_of(device), np.zeros(len(CONSTANTS))
        for index in probed:
            dearer = costs.copy()
            # A cost that has not moved may have to grow much before it is felt.
            dearer[index] += (_PROBE_SHARE if index in moved else 1) * cost_scales(costs)[index]
            target = replace(self.target, device=with_costs(device, dearer.tolist()))
            dearer_ms = target.milliseconds(sum(simulate(program, target).cycles for program, _ in self.timed))
            slopes_ms[index] = (dearer_ms - self.ms) / (CONSTANTS[index].cost(target.device) - costs[index])
        return slopes_ms


def amd_plan(context: Context, row: BoardTiming) -> Plan:
    """A board ran AMD's program, which fetches weights one block ahead however it spreads a sample."""
    strategy = tensor_parallel if row.strategy == "tensor_parallel" else data_parallel
    return context.complete(strategy.sketch(context))


def costs_of(device: Device) -> Floats:
    return np.array([constant.cost(device) for constant in CONSTANTS], float)


class Bench:
    def __init__(self, rows: Sequence[BoardTiming], networks: TimedNetworks, progress: Progress) -> None:
        self._networks = networks
        for row in rows:
            networks.of(row)
        for row in {(row.model, row.precision): row for row in rows}.values():
            _check_coverage(row, networks.of(row), progress)

    @without_cycle_collection()
    def predict(self, row: BoardTiming, device: Device) -> Prediction:
        network, target = self._networks.of(row), replace(row.target, device=device)
        timed = []
        for subgraph in network.npu_subgraphs:
            samples = row.batch // network.samples_per_execution
            problem = Problem(graph_to_place(subgraph.graph, device, samples), target, samples)
            evaluate = PlanEvaluator(problem, stage_settings.output_formats(subgraph, Options()))
            try:
                require_placeable(problem)
                plan = amd_plan(Context(problem, SearchSettings(), evaluate, Progress()), row)
            except MapperError as error:
                raise MapperError(f"{row.model} on {row.target.ip}: {error}. Remove that row.") from None
            code, timeline = evaluate.build(plan)
            timed.append((code.program, timeline))
        return Prediction(target, tuple(timed))


def _check_coverage(row: BoardTiming, network: Network, progress: Progress) -> None:
    if not network.npu_subgraphs:
        raise MapperError(f"no part of {row.model} runs on the NPU, so its time can fix nothing. Remove its rows.")
    if network.macs_npu < network.macs_total:
        progress.warn(
            f"{row.model} leaves {1 - network.macs_npu / network.macs_total:.1%} of its MACs on the CPU, which no "
            "simulated time includes. Its rows are right only if the board's compiler did the same."
        )
