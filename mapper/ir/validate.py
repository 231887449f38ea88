"""What every network must satisfy, whichever stage made it. Each check relies on those before it."""

import math
from collections import Counter
from collections.abc import Iterator
from typing import assert_never

from mapper.errors import IllegalProgramError, MapperError
from mapper.ir.graph import Graph, Layer, Stage
from mapper.ir.network import Network, NpuSubgraph, Port
from snapshot_format import operators as ops
from snapshot_format.numbers import CHANNELS
from snapshot_format.validate.layer import layer_fault


class InvalidGraphError(IllegalProgramError):
    """The same kind of fault as an illegal program, found before there is one."""

    def __init__(self, fault: str) -> None:
        MapperError.__init__(
            self,
            f"the compiler made an invalid graph, so nothing was written: {fault}. "
            "This is a fault in mapper, not in the model: please report it.",
        )


def validate_network(network: Network) -> None:
    """Takes time in proportion to the layers, and reads no weights."""
    for fault in _network_faults(network):
        raise InvalidGraphError(fault)


def _graph_faults(graph: Graph) -> Iterator[str]:
    for name, tensor in graph.tensors.items():
        if tensor.name != name or (tensor.data is not None and tensor.data.shape != tensor.shape):
            yield f"tensor {name!r} is stored under another name, or has data of another shape"
    ready = set(graph.inputs) | {name for name, tensor in graph.tensors.items() if tensor.data is not None}
    for layer in graph.layers:
        for name in (*layer.inputs, layer.output):
            if name not in graph.tensors:
                yield f"layer {layer.name!r} uses the unknown tensor {name!r}"
        for name in graph.sources(layer):
            if name not in ready:
                yield f"layer {layer.name!r} reads {name!r} before it is made"
        if layer.output in ready:
            yield f"tensor {layer.output!r} is made twice"
        ready.add(layer.output)
        yield from (f"layer {layer.name!r}: {fault}" for fault in _layer_faults(graph, layer))
    outputs = {piece.tensor for name in graph.outputs for piece in graph.pieces(name)}
    if len(set(graph.outputs)) < len(graph.outputs) or not outputs <= graph.producers.keys():
        yield "the outputs are not distinct, or not each made by a layer"
    for layer in graph.layers:
        if layer.output not in outputs and not graph.consumers[layer.output]:
            yield f"layer {layer.name!r} is dead"


def _layer_faults(graph: Graph, layer: Layer) -> Iterator[str]:
    # A window may still be too large for a snapshot: fusion splits it, or placement sends it to the CPU.
    if fault := layer_fault(graph.spec(layer), max_window=math.inf):
        yield fault
    output = graph.tensors[layer.output]
    if output.type != layer.stages[-1].result:
        yield "its output has another type than its last stage"
    for stage in layer.stages:
        wanted, weights = _weights_shape(graph, layer, stage), stage.weights
        if (wanted is None) != (weights is None):
            yield "convolutions have weights, and nothing else does"
        if wanted and weights and (weights.values.shape != wanted or weights.bias.shape != wanted[:1]):
            yield f"its weights have shape {weights.values.shape}, not {wanted}"


def _weights_shape(graph: Graph, layer: Layer, stage: Stage) -> tuple[int, ...] | None:
    """Fusion takes any stage with weights for a Conv, so another primitive with weights needs changes there."""
    match operator := stage.operator:
        case ops.Conv(window, groups):
            source, output = graph.tensors[layer.inputs[stage.operands[0]]], graph.tensors[layer.output]
            return output.shape[CHANNELS], *window.size, source.shape[CHANNELS] // groups
        case ops.MatMul() | ops.Pool() | ops.Elementwise() | ops.Lookup() | ops.Reduce() | ops.Softmax():
            return None
        case ops.Normalize() | ops.Recurrent() | ops.Resize() | ops.Move() | ops.Concat():
            return None
        case _:
            assert_never(operator)


def _network_faults(network: Network) -> Iterator[str]:
    for subgraph in network.npu_subgraphs:
        yield from _graph_faults(subgraph.graph)
    layers = [layer for subgraph in network.npu_subgraphs for layer in subgraph.graph.layers]
    for names in ([layer.name for layer in layers], [stage.name for layer in layers for stage in layer.stages]):
        yield from (f"the name {name!r} is used twice" for name, count in Counter(names).items() if count > 1)
    ready = {value.name for value in network.inputs}
    for index, step in enumerate(network.steps):
        if isinstance(step, NpuSubgraph):
            yield from _port_faults(step.graph, step.inputs, step.graph.inputs)
            yield from _port_faults(step.graph, step.outputs, step.graph.outputs)
        reads, makes = (
            [(each.value if isinstance(each, Port) else each).name for each in side]
            for side in (step.inputs, step.outputs)
        )
        yield from (f"step {index} reads {name!r} before it is made" for name in reads if name not in ready)
        ready.update(makes)
    yield from (f"no step makes the output {value.name!r}" for value in network.outputs if value.name not in ready)


def _port_faults(graph: Graph, ports: tuple[Port, ...], tensors: tuple[str, ...]) -> Iterator[str]:
    if tuple(port.tensor for port in ports) != tensors:
        yield "a subgraph's ports are not its graph's inputs and outputs"
    for port in ports:
        shapes = (port.value.shape or (), port.layout.dims, graph.tensors[port.tensor].shape)
        if len({math.prod(shape) for shape in shapes}) > 1:
            yield f"the layout of {port.value.name!r} does not fit its tensor"
