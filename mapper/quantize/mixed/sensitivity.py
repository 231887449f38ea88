"""Measures the noise that each layer puts on the outputs when it alone is rounded."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from mapper.io.data import Execution
from mapper.ir.graph import BlockWeights, Graph, IntegerWeights, Layer
from mapper.ir.network import Network
from mapper.progress import Progress
from mapper.quantize.budget import SEARCH_MACS, affordable_runs
from mapper.quantize.evaluation import Arrays, CpuStepError, Evaluator, Key, Schedule, Task
from mapper.quantize.mixed.scoring import Scorer
from mapper.quantize.parallel import in_order
from mapper.quantize.rounding import round_to
from mapper.quantize.sqnr import HUGE, limited_sqnr_db
from mapper.quantize.structure import graphs_of, only_selects, stage_inputs
from snapshot_format.numbers import FLOAT32, NumberType

FEWEST_PROBES = 16
MOST_PROBES = 128
"""A probe runs the rest of the network, so where there are more layers than probes, neighbours share one."""
MOST_EXECUTIONS = 8

Swaps = Mapping[str, Sequence[Task]]
"""For each layer, the tasks that stand in for its float ones."""


@dataclass(frozen=True)
class Sensitivity:
    layers: tuple[str, ...]
    noise_share: float
    """Noise over signal, summed over the outputs."""

    def reason(self, precision: str) -> str:
        rounded = "it alone leaves" if len(self.layers) == 1 else f"it and {len(self.layers) - 1} beside it leave"
        return f"in {precision} {rounded} the outputs at {limited_sqnr_db(1.0, self.noise_share):.1f} dB"


def measure_sensitivities(network: Network, swaps: Swaps, scorer: Scorer, progress: Progress) -> list[Sensitivity]:
    """Half of the probes cover every layer. The other half then divide the noisiest groups."""
    names = list(swaps)
    runs = 2 * affordable_runs(network, SEARCH_MACS)  # A probe runs half of the network, on average.
    probes = max(FEWEST_PROBES, min(MOST_PROBES, runs))
    executions = scorer.data.executions[: max(1, min(MOST_EXECUTIONS, runs // max(1, min(probes, len(names)))))]
    size = 1 if len(names) <= probes else -(-2 * len(names) // probes)
    found = _probe(_groups(names, size), swaps, scorer, executions, progress)
    if size == 1:
        return found
    found.sort(key=lambda each: -each.noise_share)
    smaller = -(-2 * size // probes)
    divided = max(1, probes // 2 // -(-size // smaller))
    groups = [group for each in found[:divided] for group in _groups(each.layers, smaller)]
    return _probe(groups, swaps, scorer, executions, progress) + found[divided:]


def int8_swaps(original: Network, int8: Network, evaluator: Evaluator) -> Swaps:
    """They round what BF16 would spare: a layer's operands, and its result only if the host reads it."""
    swaps = {}
    for (step, graph), (_, quantized) in zip(graphs_of(original), graphs_of(int8), strict=True):
        outputs = set(graph.outputs)
        for layer in graph.layers:
            twin = quantized.producers[layer.output]
            if layer.output not in outputs:
                twin = replace(twin, stages=(*twin.stages[:-1], replace(twin.stages[-1], result=FLOAT32)))
            is_fixed = isinstance(layer.stages[0].weights, IntegerWeights | BlockWeights)
            if not is_fixed and (layer.output in outputs or not only_selects(layer)):
                swaps[layer.name] = _swap(step, layer, quantized, twin, evaluator)
    return swaps


def bf16_swaps(original: Network, bf16: Network, evaluator: Evaluator) -> Swaps:
    """They round what the CPU would spare: a layer's operands and its result."""
    return {
        layer.name: _swap(step, layer, quantized, quantized.producers[layer.output], evaluator)
        for (step, graph), (_, quantized) in zip(graphs_of(original), graphs_of(bf16), strict=True)
        for layer in graph.layers
    }


def _groups(names: Sequence[str], size: int) -> list[tuple[str, ...]]:
    return [tuple(names[first : first + size]) for first in range(0, len(names), size)]


def _probe(
    groups: Sequence[tuple[str, ...]], swaps: Swaps, scorer: Scorer, executions: Sequence[Execution], progress: Progress
) -> list[Sensitivity]:
    schedule = scorer.float_schedule
    positions = {key: index for index, task in enumerate(schedule.tasks) for key in task.outputs}
    swapped = {each: {positions[task.outputs[0]]: task for name in each for task in swaps[name]} for each in groups}
    groups = sorted(groups, key=lambda each: min(swapped[each]))
    # Two interleaved halves, so that a single execution keeps two cores busy.
    jobs = [(index, half) for index in range(len(executions)) for half in range(2)]

    def noise_shares(job: tuple[int, int]) -> list[float]:
        index, half = job
        results = _run_variants(schedule, [swapped[each] for each in groups[half::2]], executions[index])
        return [HUGE if each is None else scorer.noise_share(each, index) for each in results]

    totals = np.zeros(len(groups))
    progress.step("Measuring sensitivities", 0, len(jobs))
    for done, shares in enumerate(in_order(noise_shares, jobs)):
        totals[jobs[done][1] :: 2] += shares
        progress.step("Measuring sensitivities", done + 1, len(jobs))
    return [Sensitivity(each, float(total) / len(executions)) for each, total in zip(groups, totals, strict=True)]


def _run_variants(
    schedule: Schedule, variants: Sequence[Mapping[int, Task]], execution: Execution
) -> Iterator[Arrays | None]:
    """Each variant starts from the float values before its first swapped task. None where the CPU refuses it."""
    values, reached = schedule.start(execution), 0
    for swapped in variants:
        for index in range(reached, min(swapped)):
            schedule.advance(index, values)
        reached, branch = min(swapped), dict(values)
        try:
            for index in range(reached, len(schedule.tasks)):
                schedule.advance(index, branch, swapped.get(index))
        except CpuStepError:
            yield None
        else:
            yield [branch[key] for key in schedule.outputs]


def _swap(step: int, layer: Layer, quantized: Graph, twin: Layer, evaluator: Evaluator) -> list[Task]:
    return [_swap_stage(step, layer, quantized, twin, index, evaluator) for index in range(len(layer.stages))]


def _swap_stage(step: int, layer: Layer, quantized: Graph, twin: Layer, index: int, evaluator: Evaluator) -> Task:
    task = evaluator.stage_task(step, quantized, twin, index)
    stage = layer.stages[index]
    originals = dict(zip(stage_inputs(twin, stage), stage_inputs(layer, stage), strict=True))
    inputs: list[Key] = [(step, originals.get(name, name)) for _, name in task.inputs]
    types = [quantized.tensors[name].type if name in originals else FLOAT32 for _, name in task.inputs]
    return Task(tuple(inputs), task.outputs, partial(_round_and_run, task, types))


def _round_and_run(task: Task, types: Sequence[NumberType], arrays: Arrays) -> Arrays:
    return task.run([round_to(each, number) for each, number in zip(arrays, types, strict=True)])
