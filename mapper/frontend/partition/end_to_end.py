"""Nodes that the NPU could run, but that are quicker on the CPU once calls and conversions are counted.

Only what borders on a CPU node is weighed, so a model that the NPU can take whole stays whole.
"""

import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Final

from mapper.frontend.model import Model, Node, Operand, node_dataflow
from mapper.frontend.partition.cut import Crossing, cheapest_on_cpu
from mapper.frontend.partition.grouping import Groups, group_nodes
from mapper.frontend.partition.macs import node_macs
from mapper.frontend.partition.prices import Prices

ISLAND: Final = "an island beside CPU nodes must repay its calls and conversions"
EDGE: Final = "nodes at the edge of an NPU subgraph must not hand the CPU more to convert than they save it"
UNPLANNED: Final = "the given Plan has no layer for it"
_DECODER_ISLAND: Final = "a decoder's step must not take an NPU subgraph of its own for nodes with no MACs"
_MINOR_MAC_SHARE: Final = 0.01
_LEAST_EDGE_GAIN: Final = 0.02
"""Of the whole time. A smaller gain is within the error of the estimate."""
_QUANTIZERS: Final = ("QuantizeLinear", "DequantizeLinear")


@dataclass(frozen=True)
class EndToEnd:
    prices: Prices
    planned_layers: frozenset[str] | None = None
    """Those of a Plan that must fit the result."""


def with_quicker_on_cpu(model: Model, reasons: Mapping[str, str], choice: EndToEnd) -> dict[str, str]:
    """`reasons` for running on the CPU, with those of the nodes that are quicker there."""
    groups, reasons = group_nodes(model, reasons)
    while reasons:
        scales = _Scales(model, groups, reasons, choice)
        if moved := scales.islands():
            groups, reasons = group_nodes(model, reasons | moved)
            continue
        moved = scales.edges()
        trimmed = group_nodes(model, reasons | moved)
        if not moved or len(trimmed[0]) > len(groups):
            break
        groups, reasons = trimmed
    return reasons


class _Scales:
    """Weighs moves from one partition."""

    def __init__(self, model: Model, groups: Groups, reasons: Mapping[str, str], choice: EndToEnd) -> None:
        self._model, self._groups, self._reasons, self._prices = model, groups, reasons, choice.prices
        self._makers = {output.name: node.name for node in model.nodes for output in node.outputs}
        self._readers: defaultdict[str, list[str]] = defaultdict(list)
        for node in model.nodes:
            for value in node.variables:
                self._readers[value.name].append(node.name)
        self._results = {each.name for each in model.outputs}
        self._states = {name for state in model.states for name in (state.input, state.output, state.update)}
        self._minor_macs = _MINOR_MAC_SHARE * sum(map(node_macs, model.nodes))
        self._planned = None if choice.planned_layers is None else nodes_named_in(choice.planned_layers)

    def islands(self) -> dict[str, str]:
        """Whole connected parts of NPU subgraphs."""
        moved: dict[str, str] = {}
        for place, group in self._npu_groups():
            islands = node_dataflow(group).components()
            free = [island for island in islands if self._may_leave(island)]
            if self._planned is not None:
                unplanned = (each for each in islands if self._planned.isdisjoint(_names(each)) and self._borders(each))
                moved |= {node.name: UNPLANNED for island in unplanned for node in island}
            elif self._model.decoder:  # Its program for prompts must divide alike, whatever the sizes.
                if len(free) == len(islands) and not any(map(node_macs, group)):
                    moved |= dict.fromkeys(_names(group), _DECODER_ISLAND)
            else:
                # Without a subgraph in the middle, the CPU's two on either side become one.
                calls = 2 if 0 < place < len(self._groups) - 1 else 1
                whole = self._if_quicker(ISLAND, group, group, calls) if len(free) == len(islands) else {}
                moved |= whole or {k: v for each in free for k, v in self._if_quicker(ISLAND, each, each).items()}
        return moved

    def edges(self) -> dict[str, str]:
        """Nodes with no MACs beside the CPU's, where the cut then passes through fewer values."""
        if self._model.decoder:
            return {}
        least_gain_ms = max(self._prices.call_ms, _LEAST_EDGE_GAIN * self._whole_ms())
        moved: dict[str, str] = {}
        for _, group in self._npu_groups():
            extra_ms = {
                node.name: self._prices.on_cpu_ms(node) - self._prices.on_npu_ms(node)
                for node in group
                if self._may_be_trimmed(node)
            }
            chosen = cheapest_on_cpu(extra_ms, self._crossings(group, group))
            for part in node_dataflow([node for node in group if node.name in chosen]).components():
                if self._borders(part):
                    moved |= self._if_quicker(EDGE, part, group, least_gain_ms=least_gain_ms)
        return moved

    def _npu_groups(self) -> Iterator[tuple[int, Sequence[Node]]]:
        return ((place, group) for place, group in enumerate(self._groups) if group[0].name not in self._reasons)

    def _may_leave(self, island: Sequence[Node]) -> bool:
        """Real work stays on the NPU, which the user asked for, unless it has the CPU on both sides anyway."""
        if not self._borders(island) or any(each.name in self._states for each in _values(island)):
            return False
        return sum(map(node_macs, island)) <= self._minor_macs or not any(map(self._is_the_models, _values(island)))

    def _may_be_trimmed(self, node: Node) -> bool:
        """The model's inputs and outputs keep their native forms, and a quantized model its types."""
        if node_macs(node) or node.op_type in _QUANTIZERS or node.name in (self._planned or ()):
            return False
        return all(each.is_float and not self._is_the_models(each) for each in _values([node]))

    def _is_the_models(self, value: Operand) -> bool:
        return value.name in self._results or value.name not in self._makers

    def _borders(self, nodes: Sequence[Node]) -> bool:
        """Whether they read from a CPU node or write to one."""
        makers = (self._makers.get(each.name) for node in nodes for each in node.variables)
        readers = (name for node in nodes for each in node.outputs for name in self._readers[each.name])
        return any(name in self._reasons for name in (*makers, *readers))

    def _if_quicker(
        self, rule: str, nodes: Sequence[Node], group: Sequence[Node], calls: int = 0, least_gain_ms: float = 0.0
    ) -> dict[str, str]:
        """A reason for each of these nodes of a group, if they are quicker on the CPU, sparing so many calls."""
        crossings, before = self._crossings(nodes, group), _names(group)
        after = before - _names(nodes)
        npu_ms = sum(map(self._prices.on_npu_ms, nodes)) + sum(each.cost_ms(before) for each in crossings)
        cpu_ms = sum(map(self._prices.on_cpu_ms, nodes)) + sum(each.cost_ms(after) for each in crossings)
        npu_ms += calls * self._prices.call_ms
        if npu_ms - cpu_ms <= least_gain_ms:
            return {}
        reason = f"{rule}: an estimated {npu_ms:.3g} ms a batch on the NPU, and {cpu_ms:.3g} ms on the CPU"
        return dict.fromkeys(_names(nodes), reason)

    def _crossings(self, nodes: Sequence[Node], group: Sequence[Node]) -> list[Crossing]:
        """Of the values that these nodes read and make. All that lies outside their group is behind the host."""
        inside = _names(group)
        crossings = []
        for value in _values(nodes):
            maker, readers = self._makers.get(value.name), self._readers[value.name]
            is_read_inside = inside.issuperset(readers)
            is_result = value.name in self._results
            crossings.append(
                Crossing(
                    maker if maker in inside else None,
                    (*(each for each in readers if each in inside), *([None] * (is_result or not is_read_inside))),
                    self._prices.crossing_ms(value, enters=True, is_direct=maker is None and is_read_inside),
                    self._prices.crossing_ms(value, enters=False, is_direct=is_result and not readers),
                )
            )
        return crossings

    def _whole_ms(self) -> float:
        prices, nodes = self._prices, self._model.nodes
        times = [(prices.on_cpu_ms if node.name in self._reasons else prices.on_npu_ms)(node) for node in nodes]
        for _, group in self._npu_groups():
            inside = _names(group)
            times += (each.cost_ms(inside) for each in self._crossings(group, group))
        return math.fsum(times) + len(self._groups) * prices.call_ms


def _names(nodes: Sequence[Node]) -> set[str]:
    return {node.name for node in nodes}


def _values(nodes: Sequence[Node]) -> Collection[Operand]:
    return {each.name: each for node in nodes for each in (*node.variables, *node.outputs)}.values()


def nodes_named_in(layers: Collection[str]) -> set[str]:
    """A layer has its node's name, perhaps with a suffix."""
    return {*layers, *(re.sub(r"(/move|/part|~\d+)+$", "", name) for name in layers)}
