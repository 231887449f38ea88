"""The whole model's data flow at each stage, as boxes and arrows. A box is named by the page's selection key."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Final, Literal

from snapshot_format.details import Details
from snapshot_format.details.graph import OnnxNode
from snapshot_format.details.partition import NpuPartition

Stage = Literal["onnx", "lowered", "optimized"]
STAGES: Final[tuple[Stage, ...]] = ("onnx", "lowered", "optimized")

_Value = str | tuple[int, int]
"""An ONNX name, or a partition and one of its tensors."""


@dataclass(frozen=True)
class Diagram:
    keys: tuple[str, ...]
    arrows: tuple[tuple[int, int], ...]
    """These index `keys`."""


@dataclass
class _Flow:
    reads: dict[str, tuple[_Value, ...]] = field(default_factory=dict)
    writers: dict[_Value, str] = field(default_factory=dict)
    aliases: dict[_Value, _Value] = field(default_factory=dict)

    def add(self, key: str, reads: Iterable[_Value], writes: Iterable[_Value]) -> None:
        self.reads[key] = tuple(reads)
        self.writers.update(dict.fromkeys(writes, key))

    def writer(self, value: _Value) -> str | None:
        seen = set()
        while value not in self.writers and value in self.aliases and value not in seen:
            seen.add(value)
            value = self.aliases[value]
        return self.writers.get(value)

    def diagram(self) -> Diagram:
        indexes = {key: index for index, key in enumerate(self.reads)}
        arrows = (
            (indexes[writer], indexes[key])
            for key, values in self.reads.items()
            for writer in map(self.writer, values)
            if writer is not None and writer != key
        )
        return Diagram(tuple(indexes), tuple(dict.fromkeys(arrows)))


def diagram(details: Details, stage: Stage) -> Diagram:
    flow = _Flow()
    for index, value in enumerate(details.inputs):
        flow.add(f"input:{index}", (), [value.name])
    for index, value in enumerate(details.outputs):
        flow.add(f"output:{index}", [value.name], ())
    if stage == "onnx":
        _add_onnx_nodes(flow, details.nodes)
        return flow.diagram()
    own_nodes: list[list[int]] = [[] for _ in details.partitions]
    for index, node in enumerate(details.nodes):
        if node.partition is not None:
            own_nodes[node.partition].append(index)
        elif len(node.inputs) == 1:
            flow.aliases.update(dict.fromkeys(node.outputs, node.inputs[0]))
    for number, partition in enumerate(details.partitions):
        if isinstance(partition, NpuPartition):
            _add_primitives(flow, partition, number, stage)
        else:
            for index in own_nodes[number]:
                _add_node(flow, index, details.nodes[index])
    return flow.diagram()


def _add_node(flow: _Flow, index: int, node: OnnxNode) -> None:
    # ONNX gives an omitted operand or result an empty name.
    flow.add(f"node:{index}", filter(None, node.inputs), filter(None, node.outputs))


def _add_onnx_nodes(flow: _Flow, nodes: Iterable[OnnxNode]) -> None:
    """Leaves out the folded nodes that only compute constants, which would bury the rest."""
    for index, node in enumerate(nodes):
        if node.partition is not None or any(name in flow.writers for name in node.inputs):
            _add_node(flow, index, node)


def _add_primitives(flow: _Flow, partition: NpuPartition, number: int, stage: Stage) -> None:
    graph = partition.lowered if stage == "lowered" else partition.optimized
    for name, tensor in zip(partition.inputs, graph.inputs, strict=False):
        flow.aliases[number, tensor] = name
    for name, tensor in zip(partition.outputs, graph.outputs, strict=False):
        flow.aliases[name] = (number, tensor)
    for index, view in enumerate(graph.views if stage == "optimized" else ()):
        flow.add(f"view:{number}:{index}", ((number, tensor) for tensor in view.sources), [(number, view.tensor)])
    for index, layer in enumerate(graph.layers):
        flow.add(f"{stage}:{number}:{index}", ((number, tensor) for tensor in layer.inputs), [(number, layer.output)])
