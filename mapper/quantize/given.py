"""The types that an already quantized model brings with it."""

from collections.abc import Mapping
from dataclasses import replace

from mapper.ir.graph import BlockWeights, Graph, IntegerWeights, Stage
from mapper.ir.network import Network
from mapper.quantize.structure import graphs_of, multiplies, only_selects, stage_inputs
from snapshot_format.numbers import NumberType
from snapshot_format.operators import Conv

_PLAIN_BYTES = frozenset((NumberType("uint8", 1.0, 0), NumberType("int8", 1.0, 0)))


def with_implied_types(graph: Graph) -> Graph:
    """Carries given types across layers that only select values, since rounding commutes with them."""
    given = {name: tensor.given_type for name, tensor in graph.tensors.items() if tensor.given_type}
    given.update({layer.output: number for layer in graph.layers if (number := layer.stages[-1].given_type)})
    if not given:
        return graph
    selecting = [layer for layer in graph.layers if only_selects(layer)]
    for layer in selecting:
        shared = {given.get(name) for name in layer.inputs}
        if len(shared) == 1 and (number := shared.pop()):
            given.setdefault(layer.output, number)
    outputs = set(graph.outputs)
    for layer in reversed(selecting):
        for name in layer.inputs:
            if layer.output in given and len(graph.consumers[name]) == 1 and name not in outputs:
                given.setdefault(name, given[layer.output])
    tensors = {name: replace(tensor, given_type=given.get(name)) for name, tensor in graph.tensors.items()}
    return replace(graph, tensors=tensors)


def with_unpacked_weights(graph: Graph) -> Graph:
    """Weights in blocks become float ones, which may then be quantized anew."""

    def unpacked(stage: Stage) -> Stage:
        if not isinstance(stage.weights, BlockWeights) or not isinstance(stage.operator, Conv):
            return stage
        return replace(stage, operator=Conv(stage.operator.window), weights=stage.weights.unpacked())

    return replace(
        graph, layers=tuple(replace(each, stages=tuple(map(unpacked, each.stages))) for each in graph.layers)
    )


def given_types(graph: Graph) -> Mapping[str, NumberType]:
    return {name: each.given_type for name, each in graph.tensors.items() if each.given_type and each.data is None}


def is_prequantized(network: Network) -> bool:
    """The model rounds some of its own activations. Reading an input of plain bytes, such as an image, is not that."""
    for _, graph in graphs_of(network):
        stages = [stage for layer in graph.layers for stage in layer.stages]
        types = {*given_types(graph).values(), *(stage.given_type for stage in stages if stage.given_type)}
        if types - (_PLAIN_BYTES & {graph.tensors[name].given_type for name in graph.inputs}):
            return True
        if any(isinstance(stage.weights, IntegerWeights) for stage in stages):
            return True
    return False


def lacks_types(network: Network) -> bool:
    """Some Conv or MatMul reads an activation to which the model gives no type."""
    return any(
        graph.tensors[name].given_type is None and graph.tensors[name].data is None
        for _, graph in graphs_of(network)
        for layer in graph.layers
        if multiplies(layer.stages[0])
        for name in stage_inputs(layer, layer.stages[0])
    )
