"""Measures a changed network against the float one, output by output."""

from collections.abc import Iterator, Sequence

import numpy as np

from mapper.ir.network import Network
from mapper.quantize.calibration.holdout import TestData
from mapper.quantize.evaluation import HOST, Arrays, CpuStepError, Evaluator, Key, Schedule, Task
from mapper.quantize.parallel import in_order
from mapper.quantize.rounding import Reals
from mapper.quantize.sqnr import LIMIT_DB, limited_sqnr_db, signal_and_noise
from mapper.quantize.structure import graphs_of, only_selects

SMALL_PART = 0.01
"""A part of an output with less than this share of its mean power is measured on its own too."""


class Scorer:
    def __init__(self, network: Network, data: TestData, evaluator: Evaluator, least_power: float = 0.0) -> None:
        """Values whose mean square is under `least_power` are not measured."""
        self.data = data
        self._network = network
        self._evaluator = evaluator
        tasks, parts = evaluator.schedule(network).tasks, dict(_parts(network))
        self._keys = list(dict.fromkeys([*_measured_values(network), *parts, *parts.values()]))
        results = list(in_order(self._schedule(tasks).run, data.executions))
        arrays = {key: [each[place] for each in results] for place, key in enumerate(self._keys)}
        energies = {key: np.array([signal_and_noise(each, each)[0] for each in arrays[key]]) for key in arrays}
        powers = {key: energies[key].mean() / max(np.size(arrays[key][0]), 1) for key in arrays}
        small = (part for part, whole in parts.items() if powers[part] < SMALL_PART * powers[whole])
        self._keys = [key for key in (*_measured_values(network), *small) if powers[key] >= least_power]
        self._expected = [[arrays[key][index] for key in self._keys] for index in range(len(results))]
        self._signals = np.array([energies[key] for key in self._keys]).reshape(-1, len(results)).T
        self.float_schedule = self._schedule(tasks)
        """Its outputs are the values that are measured."""

    def noise_share(self, results: Arrays, execution: int) -> float:
        """The noise in one execution over the signal of a typical one, summed over the measured values."""
        signals = self._signals.mean(axis=0)
        return float((self._noises(results, execution)[signals > 0] / signals[signals > 0]).sum())

    def sqnr_db(self, quantized: Network) -> float:
        """Of the worst value: on the held-out executions or on all, whichever is lower."""
        schedule = self._schedule(self._evaluator.schedule(quantized).tasks)
        try:
            results = enumerate(in_order(schedule.run, self.data.executions))
            noises = np.array([self._noises(arrays, index) for index, arrays in results])
        except CpuStepError:  # Rounding has pushed a value, such as an index, out of what the CPU accepts.
            return -LIMIT_DB
        ratios = (
            limited_sqnr_db(signal, noise)
            for count in (self.data.held_out, len(noises))
            for signal, noise in zip(self._signals[:count].sum(axis=0), noises[:count].sum(axis=0), strict=True)
            if signal > 0
        )
        return min(ratios, default=LIMIT_DB)

    def _noises(self, results: Arrays, execution: int) -> Reals:
        return np.array([signal_and_noise(*pair)[1] for pair in zip(results, self._expected[execution], strict=True)])

    def _schedule(self, tasks: Sequence[Task]) -> Schedule:
        return Schedule(tasks, [(HOST, each.name) for each in self._network.inputs], self._keys)


def _measured_values(network: Network) -> list[Key]:
    """The outputs. For one that has no SQNR, such as a label or a list of boxes, the NPU results behind it."""
    measurable = {each.name for each in network.outputs if each.shape is not None and np.dtype(each.dtype).kind in "fb"}
    measured = [(HOST, each.name) for each in network.outputs if each.name in measurable]
    wanted = {each.name for each in network.outputs} - measurable
    for subgraph in reversed(network.cpu_subgraphs):
        if any(each.name in wanted for each in subgraph.outputs):
            wanted.update(each.name for each in subgraph.inputs)
    ports = (port for subgraph in network.npu_subgraphs for port in subgraph.outputs)
    return measured + [(HOST, port.value.name) for port in ports if port.value.name in wanted - measurable]


def _parts(network: Network) -> Iterator[tuple[Key, Key]]:
    """Each operand of a final Concat, with its output. One ratio over the whole would hide scores beside boxes."""
    for step, graph in graphs_of(network):
        wholes = {name: name for name in graph.outputs}
        for layer in reversed(graph.layers):
            if layer.output in wholes and only_selects(layer):
                for name in filter(graph.producers.__contains__, layer.inputs):
                    wholes.setdefault(name, wholes[layer.output])
                    if len(layer.inputs) > 1:
                        yield (step, name), (step, wholes[name])
