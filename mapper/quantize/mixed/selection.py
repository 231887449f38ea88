"""The layers that run in BF16 because the user or a fixed rule says so."""

import difflib
import math
import re
from collections.abc import Iterator, Sequence

from mapper.errors import MapperError
from mapper.ir.graph import FloatWeights, Graph, Layer
from mapper.ir.network import CpuSubgraph, Network
from mapper.quantize.structure import graphs_of, multiplies
from mapper.target.kernel_work import layer_macs


def layers_of(network: Network) -> Iterator[Layer]:
    return (layer for _, graph in graphs_of(network) for layer in graph.layers)


def named_layers(network: Network, patterns: Sequence[str]) -> set[str]:
    """The layers whose own name, or that of one of whose ONNX nodes, matches. Only * and ? are special."""
    owners: dict[str, set[str]] = {node.name: set() for node in network.nodes}
    for layer in layers_of(network):
        for name in (layer.name, *layer.nodes):
            owners.setdefault(name, set()).add(layer.name)
    found: set[str] = set()
    for pattern in patterns:
        expression = re.compile(re.sub(r"(\\\*)+", ".*", re.escape(pattern)).replace(r"\?", "."), re.DOTALL)
        matches = [pattern] if pattern in owners else list(filter(expression.fullmatch, owners))
        if not matches:
            near = difflib.get_close_matches(pattern, owners, n=1)
            hint = f"Did you mean {near[0]!r}? " if near else ""
            raise MapperError(f"no layer or node is named {pattern!r}. {hint}Give the name of a node of the model.")
        found.update(*(owners[name] for name in matches))
    return found


def float_weight_layers(network: Network) -> set[str]:
    return {layer.name for layer in layers_of(network) if isinstance(layer.stages[0].weights, FloatWeights)}


def last_layers(network: Network, ratio: float) -> set[str]:
    """The fewest last layers that hold this share of the operations."""
    counts = {layer.name: operations(graph, layer) for _, graph in graphs_of(network) for layer in graph.layers}
    names, left = set(), round(ratio * sum(counts.values()), 6)
    for name in reversed(counts):
        if left > 0:
            names.add(name)
            left -= counts[name]
    return names


def operations(graph: Graph, layer: Layer) -> int:
    """Its MACs, or for a layer with none, one for each element of its result."""
    return layer_macs(graph.spec(layer)) or math.prod(graph.tensors[layer.output].shape)


def tail_layers(network: Network, with_last_convs: bool) -> set[str]:
    """The layers that no Conv or MatMul follows on any path to an output."""
    followed_values: set[str] = set()
    tail = set()
    for subgraph in reversed(network.steps):
        if isinstance(subgraph, CpuSubgraph):
            if any(each.name in followed_values for each in subgraph.outputs):
                followed_values.update(each.name for each in subgraph.inputs)
            continue
        followed = {port.tensor for port in subgraph.outputs if port.value.name in followed_values}
        for layer in reversed(subgraph.graph.layers):
            is_conv = multiplies(layer.stages[0])
            if layer.output not in followed and (with_last_convs or not is_conv):
                tail.add(layer.name)
            if layer.output in followed or is_conv:
                followed.update(layer.inputs)
        followed_values.update(port.value.name for port in subgraph.inputs if port.tensor in followed)
    return tail
