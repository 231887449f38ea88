"""Small layers that run as a prologue in the kernels that read them, since starting a layer takes longer than they do.

Such are the normalization before a dense layer of one token, the softmax before attention's values, and a gate's
product. The results stay the same to the bit.
"""

from collections.abc import Collection, Iterator
from dataclasses import replace

from mapper.ir.graph import Graph, Layer, Tensor
from mapper.ir.names import UniqueNames
from mapper.ir.passes.views import resolve_views
from mapper.placement.cost.layer import kernel_cycles
from mapper.placement.cuts import whole_output
from snapshot_format import operators as ops
from snapshot_format.layer import PREVIOUS, Prologue
from snapshot_format.numbers import CHANNELS
from snapshot_format.target import Device
from snapshot_format.validate.layer import layer_fault


def graph_to_place(graph: Graph, device: Device, samples: int = 1, planned: Collection[str] = ()) -> Graph:
    """With views and prologues. The layers that a given Plan has `planned` stay as they are."""
    graph = resolve_views(graph)
    if not any(isinstance(layer.stages[0].operator, ops.MatMul) for layer in graph.layers):
        return graph  # Dense layers alone wait for their weights, which hides a small layer's start.
    editor = _Editor(graph, device, samples)
    stored = {*graph.outputs, *(piece.tensor for view in graph.views.values() for piece in view.pieces)}
    free = [each for each in graph.layers if each.name not in planned and each.output not in stored]
    small = [layer for layer in free if _has_few_pixels(graph, layer, device) and layer.stages[0].arithmetic == "float"]
    for layer in small:
        if _ends_with_sibling(graph, layer):
            editor.part_from_sibling(layer.name)
    for layer in small:
        if isinstance(layer.stages[0].operator, ops.Normalize | ops.Softmax | ops.Elementwise | ops.Lookup):
            editor.absorb(layer.name)
    return editor.graph()


def _has_few_pixels(graph: Graph, layer: Layer, device: Device) -> bool:
    """No more than one native step takes. With more, columns can share the work where a prologue repeats it."""
    rows, width, _ = graph.tensors[layer.output].shape
    is_by_heads = isinstance(layer.stages[0].operator, ops.Softmax)
    return rows * (1 if is_by_heads else width) <= device.core.bf16_matrix[0]


def _ends_with_sibling(graph: Graph, layer: Layer) -> bool:
    """A Conv whose last stage takes in another Conv of the same input, as in a gated unit.

    Only one of a single pixel: what its readers then add is lost to a Plan that runs the two in turn.
    """
    sibling = graph.producers.get(layer.inputs[-1])
    return (
        sibling is not None
        and graph.tensors[layer.output].shape[:CHANNELS] == (1, 1)
        and set(layer.stages[-1].operands) == {PREVIOUS, len(layer.inputs) - 1}
        and all(isinstance(each.stages[0].operator, ops.Conv) for each in (layer, sibling))
        and sibling.inputs[0] == layer.inputs[0]
    )


class _Editor:
    def __init__(self, graph: Graph, device: Device, samples: int) -> None:
        self._samples = samples
        self._tensors, self._device, self._consumers = dict(graph.tensors), device, graph.consumers
        self._graph = replace(graph, tensors=self._tensors)
        self._layers = {layer.name: layer for layer in graph.layers}
        """In order, by the names that they had at first."""
        self._names = UniqueNames(self._layers)

    def graph(self) -> Graph:
        return replace(self._graph, layers=tuple(self._layers.values()))

    def absorb(self, name: str) -> None:
        if self._runs_in_readers(self._layers[name]):
            del self._layers[name]

    def part_from_sibling(self, name: str) -> None:
        """The readers join the two, which can then run side by side."""
        layer = self._layers[name]
        *earlier, last = layer.stages
        if layer.prologues:
            return
        own = Tensor(earlier[-1].name, self._tensors[layer.output].shape, earlier[-1].result)
        self._tensors[own.name] = own
        joining = replace(last, operands=tuple(int(each == PREVIOUS) for each in last.operands))
        if self._runs_in_readers(Layer(name, (layer.inputs[-1], own.name), (joining,), layer.nodes[-1:])):
            nodes = layer.nodes[:-1] or layer.nodes
            self._layers[name] = Layer(self._names.fresh(f"{name}/part"), layer.inputs[:-1], (*earlier,), nodes)
        else:
            del self._tensors[own.name]

    def _runs_in_readers(self, small: Layer) -> bool:
        """Puts it into all of them, or into none."""
        names = [reader.name for reader in self._consumers[small.output]]
        fused = {name: layer for name in names if (layer := next(self._with_prologue(name, small), None))}
        if small.prologues or len(fused) < len(names) or not self._pays(small, fused):
            return False
        self._layers |= fused
        del self._tensors[small.output]
        return True

    def _with_prologue(self, name: str, small: Layer) -> Iterator[Layer]:
        """Each legal way in which one of the small layer's inputs takes its result's place, and the others go last."""
        reader, spec = self._layers[name], self._graph.spec(small)
        if reader.inputs.count(small.output) != 1:
            return
        position, count = reader.inputs.index(small.output), len(reader.inputs)
        for chosen in (index for index, each in enumerate(spec.inputs) if each.shape == spec.shape):
            inputs = [*reader.inputs, *small.inputs[:chosen], *small.inputs[chosen + 1 :]]
            inputs[position] = small.inputs[chosen]
            indexes = (*range(count, count + chosen), position, *range(count + chosen, len(inputs)))
            layer = replace(
                reader,
                inputs=tuple(inputs),
                nodes=tuple(dict.fromkeys((*small.nodes, *reader.nodes))),
                prologues=(*reader.prologues, Prologue(position, indexes, spec.stages)),
            )
            if layer_fault(self._graph.spec(layer)) is None:
                yield layer

    def _pays(self, small: Layer, fused: dict[str, Layer]) -> bool:
        """On one column; and on many, each of which repeats the prologue unless it has heads of its own."""
        start_cycles, all_cycles = self._device.profile.layer_overhead_cycles, 0.0
        for name, layer in fused.items():
            operator, added_cycles = layer.stages[0].operator, self._cycles(layer) - self._cycles(self._layers[name])
            if not added_cycles < start_cycles * (operator.matrices(1) if isinstance(operator, ops.MatMul) else 1):
                return False
            all_cycles += added_cycles
        return all_cycles < start_cycles + self._cycles(small)

    def _cycles(self, layer: Layer) -> float:
        """For the whole batch, since a layer starts only once for it."""
        spec = self._graph.spec(layer)
        return kernel_cycles(spec, whole_output(spec, self._samples), self._device)
