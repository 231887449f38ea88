"""A graph that is being rewritten."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from mapper.ir.graph import Graph, Layer, Stage, Tensor
from mapper.ir.names import UniqueNames
from snapshot_format.numbers import Shape


class Editor:
    """Layers are keyed by their result's name. One that loses its last consumer is dropped."""

    def __init__(self, graph: Graph, names: UniqueNames) -> None:
        self.tensors = dict(graph.tensors)
        self.layers = {layer.output: layer for layer in graph.layers}
        self.inputs = list(graph.inputs)
        self.outputs = graph.outputs
        self.uses = Counter([*graph.outputs, *(name for layer in graph.layers for name in layer.inputs)])
        self.names = names
        """Of the whole network's tensors and layers."""
        self._places: dict[str, tuple[int, ...]] = {name: (index, 1) for index, name in enumerate(self.layers)}
        self.depths: dict[str, int] = {}
        """The longest path to each result, in layers as they were at the start."""
        for layer in graph.layers:
            self.depths[layer.output] = 1 + max(self.depths.get(name, 0) for name in layer.inputs)

    def in_order(self) -> list[str]:
        return sorted(self.layers, key=self.place)

    def place(self, tensor: str) -> tuple[int, ...]:
        return self._places.get(tensor, ())

    def single_use_producer(self, tensor: str) -> Layer | None:
        """The layer that makes a tensor which is used just once."""
        return self.layers.get(tensor) if self.uses[tensor] == 1 else None

    def put(self, layer: Layer) -> None:
        """Replaces the layer with the same result."""
        old = self.layers[layer.output]
        self.layers[layer.output] = layer
        self.tensors[layer.output] = replace(self.tensors[layer.output], given_type=layer.stages[-1].given_type)
        self.uses.update(layer.inputs)
        self._release(old.inputs)

    def insert(self, layer: Layer, before: Layer, shape: Shape) -> None:
        """Adds a layer, which must then be given a consumer."""
        self.layers[layer.output] = layer
        self.tensors[layer.output] = Tensor(layer.output, shape, given_type=layer.stages[-1].given_type)
        self._places[layer.output] = (self.place(before.output)[0], 0, len(self._places))
        self.uses.update(layer.inputs)

    def _release(self, tensors: Iterable[str]) -> None:
        pending = list(tensors)
        while pending:
            name = pending.pop()
            self.uses[name] -= 1
            if not self.uses[name] and name in self.layers:
                pending += self.layers.pop(name).inputs

    def graph(self) -> Graph:
        layers = tuple(self.layers[name] for name in self.in_order())
        used = [*self.inputs, *(name for layer in layers for name in (*layer.inputs, layer.output))]
        return Graph({name: self.tensors[name] for name in used}, layers, tuple(self.inputs), self.outputs)


def nodes_of(*layers: Layer) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for layer in layers for name in layer.nodes))


def is_exact(stage: Stage) -> bool:
    """Nothing clamps or rounds its result."""
    return not stage.is_clamped and stage.given_type is None
