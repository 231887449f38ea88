"""Measures a changed network against the float one, output by output."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mapper.ir.network import Network
from mapper.quantize.budget import is_light
from mapper.quantize.calibration.holdout import TestData
from mapper.quantize.evaluation import HOST, Arrays, CpuStepError, Evaluator, Key, Schedule, Task
from mapper.quantize.parallel import in_order
from mapper.quantize.rounding import Reals
from mapper.quantize.sqnr import LIMIT_DB, SILENT_POWER, both_energies, limited_sqnr_db, signal_and_noise
from mapper.quantize.structure import graphs_of, only_selects

SMALL_PART = 0.01
"""A part of an output with less than this share of its mean power is measured on its own too."""
GROUP = 8
LOUD_RATIO = 100.0
"""The executions whose signal is under this many times the median's are measured without the others too."""


class Scorer:
    """Each value is measured twice, whole and without its masked elements, so arrays of energies are (values, 2)."""

    def __init__(
        self,
        network: Network,
        data: TestData,
        evaluator: Evaluator,
        *,
        least_power: float = 0.0,
        decisions: bool = False,
    ) -> None:
        """Values whose mean square is under `least_power` are not measured, and `decisions` measures every output."""
        self.data = data
        self._network = network
        self._evaluator = evaluator
        tasks, parts = evaluator.schedule(network).tasks, dict(_parts(network))
        measured = _measured_values(network, decisions or is_light(network))
        self._keys = list(dict.fromkeys([*measured, *parts, *parts.values()]))
        results = [
            dict(zip(self._keys, each, strict=True)) for each in in_order(self._schedule(tasks).run, data.executions)
        ]
        powers = {key: np.array([_power(each[key]) for each in results]) for key in self._keys}
        small = (part for part, whole in parts.items() if powers[part].mean() < SMALL_PART * powers[whole].mean())
        self._keys = [key for key in (*measured, *small) if powers[key].mean() >= least_power]
        self._expected = [[each[key] for key in self._keys] for each in results]
        self._signals = np.array([self._energies(each, index)[0] for index, each in enumerate(self._expected)])
        responds = np.array([np.median(powers[key]) >= SILENT_POWER for key in self._keys], bool)[:, None]
        self._is_loud = responds & (self._signals > LOUD_RATIO * np.median(self._signals, axis=0))
        self.float_schedule = self._schedule(tasks)
        """Its outputs are the values that are measured."""

    def noise_share(self, results: Arrays, execution: int) -> float:
        """The noise in one execution over the signal of a typical one like it, summed over the measured values."""
        signals = self._signals.mean(axis=0, where=self._is_loud == self._is_loud[execution])
        noises = self._energies(results, execution)[1]
        return float(
            np.divide(noises, signals, out=np.zeros_like(noises), where=signals > 0).max(axis=1, initial=0).sum()
        )

    def sqnr_db(self, quantized: Network) -> float:
        """Of the worst value, on all executions or in the worst pool of them."""
        schedule = self._schedule(self._evaluator.schedule(quantized).tasks)
        try:
            results = enumerate(in_order(schedule.run, self.data.executions))
            noises = np.array([self._energies(arrays, index)[1] for index, arrays in results])
        except CpuStepError:  # Rounding has pushed a value, such as an index, out of what the CPU accepts.
            return -LIMIT_DB
        # Where a few executions hold most of the noise, other data may well do worse: add one standard error.
        signals = self._signals.sum(axis=0)
        shares = np.divide(self._signals, signals, out=np.zeros_like(noises), where=signals > 0)
        errors = np.hypot.reduce(noises - shares * noises.sum(axis=0), axis=0, initial=0)
        totals = [(signals, noises.sum(axis=0) + errors)]
        totals += [(self._signals.sum(axis=0, where=pool), noises.sum(axis=0, where=pool)) for pool in self._pools()]
        ratios = (
            limited_sqnr_db(signal, noise)
            for signals, noises in totals
            for signal, noise in zip(signals.flat, noises.flat, strict=True)
            if signal > 0
        )
        return min(ratios, default=LIMIT_DB)

    def _pools(self) -> Iterator[NDArray[np.bool_]]:
        """The held-out executions, and those that are not loud.

        One flipped decision can ruin a float output, though it is lost among many executions. So a model that
        decides is also measured a few executions at a time.
        """
        places = np.arange(len(self._signals))[:, None, None]
        yield from (places < self.data.held_out, ~self._is_loud)
        is_float = np.array([each.dtype.kind == "f" for each in self._expected[0]], bool)[:, None]
        for group in range(len(places) // GROUP if self.data.blends else 0):
            yield is_float & (places // GROUP == group)

    def _energies(self, results: Arrays, execution: int) -> Reals:
        """The signals, then the noises."""
        pairs = zip(results, self._expected[execution], strict=True)
        return np.array([both_energies(*pair) for pair in pairs]).reshape(-1, 2, 2).transpose(2, 0, 1)

    def _schedule(self, tasks: Sequence[Task]) -> Schedule:
        return Schedule(tasks, [(HOST, each.name) for each in self._network.inputs], self._keys)


def smooth_outputs(network: Network) -> set[str]:
    """Those that are no decision, as a label is, or a list of boxes."""
    return {each.name for each in network.outputs if each.shape is not None and np.dtype(each.dtype).kind == "f"}


def _power(values: NDArray[Any]) -> float:
    return signal_and_noise(values, values)[0] / max(values.size, 1)


def _measured_values(network: Network, decisions: bool) -> list[Key]:
    """The outputs, and the NPU results behind those that are decisions."""
    measurable = smooth_outputs(network)
    measured = [(HOST, each.name) for each in network.outputs if decisions or each.name in measurable]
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
