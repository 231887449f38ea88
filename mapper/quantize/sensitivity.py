"""Measures the noise that each layer puts on the outputs when it alone runs in INT8."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from mapper.data import Execution
from mapper.ir.graph import Graph, IntegerWeights, Layer
from mapper.ir.network import Network
from mapper.progress import Progress
from mapper.quantize.evaluation import Arrays, Evaluator, Key, Schedule, Task
from mapper.quantize.parallel import in_order
from mapper.quantize.rounding import round_to
from mapper.quantize.scoring import Scorer
from mapper.quantize.structure import graphs_of, only_selects, stage_inputs
from snapshot_format.numbers import FLOAT32, NumberType

MOST_PROBES = 128
"""Each probe runs the rest of the network, so past this many, neighbouring layers share one."""


@dataclass(frozen=True)
class Sensitivity:
    layers: tuple[str, ...]
    noise_share: float
    """Noise over signal, summed over the outputs."""


def measure_sensitivities(
    original: Network, int8: Network, scorer: Scorer, executions: int, evaluator: Evaluator, progress: Progress
) -> list[Sensitivity]:
    swaps = dict(_swaps(original, int8, evaluator))
    names = list(swaps)
    size = -(-len(names) // MOST_PROBES) or 1
    probes = [tuple(names[first : first + size]) for first in range(0, len(names), size)]
    tasks = scorer.float_schedule.tasks
    positions = {key: index for index, task in enumerate(tasks) for key in task.outputs}
    variants = []
    for probe in probes:
        swapped = {positions[task.outputs[0]]: task for name in probe for task in swaps[name]}
        variants.append((min(swapped), swapped))

    def probe_all(item: tuple[int, Execution]) -> list[float]:
        index, execution = item
        results = _run_variants(scorer.float_schedule, variants, execution)
        return [float(scorer.noise_shares([each], [index]).sum()) for each in results]

    chosen = {index * len(scorer.data) // executions for index in range(executions)}
    totals = np.zeros(len(probes))
    progress.step("Measuring sensitivities", 0, len(chosen))
    for done, shares in enumerate(in_order(probe_all, (each for each in enumerate(scorer.data) if each[0] in chosen))):
        totals += shares
        progress.step("Measuring sensitivities", done + 1, len(chosen))
    return [Sensitivity(probe, float(total) / len(chosen)) for probe, total in zip(probes, totals, strict=True)]


def _run_variants(
    schedule: Schedule, variants: Sequence[tuple[int, Mapping[int, Task]]], execution: Execution
) -> Iterator[Arrays]:
    """Each variant starts from the float values before its first swapped task."""
    values, reached = schedule.start(execution), 0
    for first, swapped in variants:
        for index in range(reached, first):
            schedule.advance(index, values)
        reached = first
        branch = dict(values)
        for index in range(first, len(schedule.tasks)):
            schedule.advance(index, branch, swapped.get(index))
        yield [branch[key] for key in schedule.outputs]


def _swaps(original: Network, int8: Network, evaluator: Evaluator) -> Iterator[tuple[str, list[Task]]]:
    """For each layer, tasks that stand in for its float ones and round what BF16 would spare."""
    for (step, graph), (_, quantized) in zip(graphs_of(original), graphs_of(int8), strict=True):
        outputs = set(graph.outputs)
        for layer in graph.layers:
            twin = quantized.producers[layer.output]
            if layer.output not in outputs:
                twin = replace(twin, stages=(*twin.stages[:-1], replace(twin.stages[-1], result=FLOAT32)))
            is_fixed = isinstance(layer.stages[0].weights, IntegerWeights)
            if not is_fixed and (layer.output in outputs or not only_selects(layer)):
                indexes = range(len(layer.stages))
                yield layer.name, [_swap(step, layer, quantized, twin, index, evaluator) for index in indexes]


def _swap(step: int, layer: Layer, quantized: Graph, twin: Layer, index: int, evaluator: Evaluator) -> Task:
    task = evaluator.stage_task(step, quantized, twin, index)
    stage = layer.stages[index]
    originals = dict(zip(stage_inputs(twin, stage), stage_inputs(layer, stage), strict=True))
    inputs: list[Key] = [(step, originals.get(name, name)) for _, name in task.inputs]
    types = [quantized.tensors[name].type if name in originals else FLOAT32 for _, name in task.inputs]
    return Task(tuple(inputs), task.outputs, partial(_round_and_run, task, types))


def _round_and_run(task: Task, types: Sequence[NumberType], arrays: Arrays) -> Arrays:
    return task.run([round_to(each, number) for each, number in zip(arrays, types, strict=True)])
