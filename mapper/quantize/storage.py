"""Chooses the type in which each feature map is stored."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from mapper.ir.graph import Graph
from mapper.quantize.calibration.ranges import Distribution
from mapper.quantize.calibration.statistics import GraphStatistics, Statistics
from mapper.quantize.fragile import fragile_tensors
from mapper.quantize.given import given_types
from mapper.quantize.rounding import symmetric_type
from mapper.quantize.structure import Groups, is_recurrent, multiplies, only_selects, stage_inputs
from snapshot_format import operators as ops
from snapshot_format.numbers import BF16, NumberType

ALIKE_RATIO = 4.0
"""A tensor with consumers of its own shares a Concat's type only if the ranges are within this ratio."""
RUINED_DB = 22.0
OUTPUT_RUINED_DB = 34.0
"""Below these, a tensor is stored in BF16 if any consumer can use that."""
RUINED_CHANNEL_SHARE = 0.1
LOST_SHARES = 0.1
"""A Softmax that would lose more stays in BF16, and so does the product that reads it."""


@dataclass(frozen=True)
class Storage:
    stored: Mapping[str, NumberType]
    as_bytes: Mapping[str, NumberType]
    """The type to which a tensor stored in BF16 is converted for an integer Conv or MatMul."""


class StoragePlanner:
    """Works out the 8-bit types once; `storage` then answers for any choice of BF16 layers."""

    def __init__(
        self,
        graph: Graph,
        statistics: GraphStatistics | None,
        power_of_two: bool,
        in_bf16: Collection[str],
        symmetric: Collection[str],
    ) -> None:
        self._graph = graph
        self._given = given_types(graph)
        self._outputs = set(graph.outputs)
        free = [name for name, each in graph.tensors.items() if each.data is None and name not in self._given]
        self._as_bytes: dict[str, NumberType] = {}
        if statistics is None:
            self.groups = [tuple(free)]
            self._in_bf16 = set(free)
            return
        self._statistics = statistics
        self.groups = list(self._sharing_groups(free))
        # One call's calibration does not show the range that a state grows to.
        states = (name for name in free if graph.tensors[name].is_state)
        self._in_bf16 = {*in_bf16, *fragile_tensors(graph), *states}
        for group in self.groups:
            members = [statistics[name] for name in group]
            if all(each.is_finite for each in members):
                number = Distribution(members).best_type(power_of_two)
                if any(name in symmetric for name in group):
                    number = symmetric_type(number, power_of_two)
                if all(self._lost_shares(name, number) <= LOST_SHARES for name in group):
                    self._as_bytes.update(dict.fromkeys(group, number))
                    if not (self._has_flexible_consumer(group) and self._is_ruined(group, number)):
                        continue
            self._in_bf16.update(group)

    def storage(self, float_layers: Collection[str]) -> Storage:
        """A BF16 layer reads BF16, and so does the host after one."""
        in_bf16 = set(self._in_bf16)
        for layer in self._graph.layers:
            if layer.name in float_layers:
                in_bf16.update(layer.inputs)
                if layer.output in self._outputs:
                    in_bf16.add(layer.output)
        stored = dict(self._given)
        for group in self.groups:
            wide = not in_bf16.isdisjoint(group)
            stored.update({name: BF16 if wide else self._as_bytes[name] for name in group})
        return Storage(stored, self._as_bytes)

    def _sharing_groups(self, names: Sequence[str]) -> Groups[str]:
        """Tensors that take one type, so that nothing is rounded twice and addressing can do a Concat."""
        groups = Groups(names)
        for layer in self._graph.layers:
            if only_selects(layer) and layer.output in groups:
                reach = self._statistics[layer.output].magnitude / ALIKE_RATIO
                for name in filter(groups.__contains__, layer.inputs):
                    if is_recurrent(self._graph.producers.get(name)):
                        continue  # Beside the hidden states lies an LSTM's cell, whose range is far wider.
                    alone = len(self._graph.consumers[name]) == 1 and name not in self._outputs
                    if alone or self._statistics[name].magnitude >= reach:
                        groups.join(layer.output, name)
        return groups

    def _has_flexible_consumer(self, group: Sequence[str]) -> bool:
        """Something other than an integer Conv or MatMul uses the values."""
        return not self._outputs.isdisjoint(group) or any(
            name in stage_inputs(layer, stage)
            for name in group
            for layer in self._graph.consumers[name]
            if not only_selects(layer)
            for stage in layer.stages
            if not multiplies(stage)
        )

    def _lost_shares(self, name: str, number: NumberType) -> float:
        """How much of a Softmax's sum of 1 lies in shares that round to zero. Over many keys that can be most of it."""
        layer = self._graph.producers.get(name)
        if layer is None or not isinstance(softmax := layer.stages[0].operator, ops.Softmax):
            return 0.0
        samples, shape = self._statistics[name].samples, self._graph.tensors[name].shape
        lost = samples[np.abs(samples) < number.scale / 2].sum() / len(samples)
        return float(lost) * math.prod(shape[axis] for axis in softmax.axes)

    def _is_ruined(self, group: Sequence[str], number: NumberType) -> bool:
        producers = [self._graph.producers[name] for name in group if name in self._graph.producers]
        parts = dict.fromkeys([*group, *(name for layer in producers if only_selects(layer) for name in layer.inputs)])
        for name in filter(self._statistics.__contains__, parts):
            statistics, is_output = self._statistics[name], name in self._outputs
            if Distribution([statistics]).sqnr_db(number) < (OUTPUT_RUINED_DB if is_output else RUINED_DB):
                return True
            if is_output and _ruined_channel_share(statistics, number) > RUINED_CHANNEL_SHARE:
                return True
        return all(self._statistics[name].magnitude == 0 for name in group)


def _ruined_channel_share(statistics: Statistics, number: NumberType) -> float:
    powers = statistics.powers[statistics.powers > 0]
    return float(np.mean(powers < number.scale**2 / 12 * 10 ** (RUINED_DB / 10))) if len(powers) else 0.0
