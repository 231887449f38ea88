"""Measures a changed network against the float one, output by output."""

from collections.abc import Iterable, Sequence

import numpy as np

from mapper.data import Execution
from mapper.ir.network import Network
from mapper.quantize.evaluation import HOST, Arrays, Evaluator, Key, Schedule, Task
from mapper.quantize.parallel import in_order
from mapper.quantize.rounding import Reals, sqnr_db
from mapper.quantize.statistics import GraphStatistics
from mapper.quantize.structure import graphs_of, only_selects

SMALL_PART = 0.01
"""A part of an output with less than this share of its mean power is judged on its own too."""


class Scorer:
    def __init__(
        self, network: Network, statistics: dict[int, GraphStatistics], data: Sequence[Execution], evaluator: Evaluator
    ) -> None:
        self.data = data
        self._network = network
        self._evaluator = evaluator
        self._keys = [*_judged_values(network), *_small_parts(network, statistics)]
        self.float_schedule = self.schedule(evaluator.schedule(network).tasks)
        self._expected = list(in_order(self.float_schedule.run, data))
        self._signals = sum(np.array([_energy(each) for each in arrays]) for arrays in self._expected)

    def schedule(self, tasks: Sequence[Task]) -> Schedule:
        """One whose outputs are the values that are judged."""
        return Schedule(tasks, [(HOST, each.name) for each in self._network.inputs], self._keys)

    def noise_shares(self, results: Iterable[Arrays], executions: Iterable[int]) -> Reals:
        """For each judged value, the noise in those executions over the signal of a typical one."""
        noise = np.zeros(len(self._keys))
        for index, arrays in zip(executions, results, strict=True):
            with np.errstate(all="ignore"):
                noise += [_error(*pair) for pair in zip(arrays, self._expected[index], strict=True)]
        return np.divide(noise * len(self.data), self._signals, out=np.zeros_like(noise), where=self._signals > 0)

    def sqnr_db(self, quantized: Network) -> float:
        """Of the worst of the judged values."""
        schedule = self.schedule(self._evaluator.schedule(quantized).tasks)
        shares = self.noise_shares(in_order(schedule.run, self.data), range(len(self.data)))
        return sqnr_db(len(self.data), float(shares.max(initial=0)))


def _energy(values: Reals) -> float:
    return float(np.square(values[np.isfinite(values)], dtype=np.float64).sum())


def _error(found: Reals, expected: Reals) -> float:
    finite = np.isfinite(expected)
    errors = np.nan_to_num(found[finite].astype(np.float64) - expected[finite], nan=1e30, posinf=1e30, neginf=1e30)
    return float(np.square(errors).sum())


def _judged_values(network: Network) -> list[Key]:
    """The outputs. For one that has no SQNR, such as a label or a list of boxes, the NPU results behind it."""
    measurable = {each.name for each in network.outputs if each.shape is not None and np.dtype(each.dtype).kind == "f"}
    judged = [(HOST, each.name) for each in network.outputs if each.name in measurable]
    wanted = {each.name for each in network.outputs} - measurable
    for subgraph in reversed(network.cpu_subgraphs):
        if any(each.name in wanted for each in subgraph.outputs):
            wanted.update(each.name for each in subgraph.inputs)
    ports = (port for subgraph in network.npu_subgraphs for port in subgraph.outputs)
    return judged + [(HOST, port.value.name) for port in ports if port.value.name in wanted - measurable]


def _small_parts(network: Network, statistics: dict[int, GraphStatistics]) -> list[Key]:
    """Operands of a final Concat that one ratio over the whole would hide, such as scores beside boxes."""
    parts = []
    for step, graph in graphs_of(network):
        power = {name: float(statistics[step][name].powers.mean()) for name in graph.outputs}
        for layer in reversed(graph.layers):
            if layer.output in power and only_selects(layer):
                for name in filter(statistics[step].__contains__, layer.inputs):
                    power.setdefault(name, power[layer.output])
                    own = float(statistics[step][name].powers.mean())
                    if len(layer.inputs) > 1 and own < SMALL_PART * power[name] and name in graph.producers:
                        parts.append((step, name))
    return parts
