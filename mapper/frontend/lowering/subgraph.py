"""Lowers the nodes of one NPU subgraph, and joins it to the host."""

import math
from collections import Counter, defaultdict, deque
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Final

from mapper.frontend.lowering.builder import Builder
from mapper.frontend.lowering.caches import by_rows, cache_layout
from mapper.frontend.lowering.layout import Layout, host_layout, with_channels
from mapper.frontend.lowering.rule import RULES
from mapper.frontend.lowering.rules.quantized import code_type
from mapper.frontend.lowering.strided import Strided, cut, simplified
from mapper.frontend.model import CODE_TYPES, Node, Operand
from mapper.ir.dataflow import Dataflow
from mapper.ir.graph import Graph, Layer, Tensor
from mapper.ir.names import UniqueNames
from mapper.ir.network import NpuSubgraph, Port, Value
from snapshot_format import operators as ops
from snapshot_format.layout import HostLayout
from snapshot_format.numbers import NumberType
from snapshot_format.state import State

_CHANNELS_FIRST: Final = frozenset((
    "Conv", "ConvTranspose", "MaxPool", "AveragePool", "GlobalAveragePool", "GlobalMaxPool", "BatchNormalization",
    "InstanceNormalization", "GroupNormalization", "DepthToSpace", "SpaceToDepth", "LRN",
))  # fmt: skip
_CHANNELS_LAST: Final = frozenset(
    ("MatMul", "Gemm", "LayerNormalization", "RMSNormalization", "Softmax", "com.microsoft.MatMulNBits")
)
_LOOKAHEAD_NODES: Final = 32
_COLOUR_CHANNELS: Final = 4


def lower_subgraph(
    nodes: Sequence[Node],
    outputs: Sequence[Operand],
    tensor_names: UniqueNames,
    layer_names: UniqueNames,
    states: Sequence[State] = (),
) -> NpuSubgraph:
    builder = Builder(tensor_names, layer_names)
    consumers: dict[str, list[Node]] = defaultdict(list)
    for node in nodes:
        for operand in node.variables:
            consumers[operand.name].append(node)
    producers = {output.name: node for node in nodes for output in node.outputs}
    entering = {each.name: each for node in nodes for each in node.variables if each.name not in producers}
    # A state's update leaves in the layout in which the state enters, so that it can stay in DDR.
    axes = {name: state.axis for state in states if state.takes_rows for name in (state.input, state.update)}
    fixed = {
        each.name: by_rows(each.shape, axes[each.name]) for each in (*entering.values(), *outputs) if each.name in axes
    }
    for state in states:
        if state.kind == "replaced" and state.update and state.input in entering:
            fixed[state.input] = fixed[state.update] = _entering_layout(entering[state.input], consumers)
    inputs = [
        _enter(builder, each, fixed.get(each.name) or _entering_layout(each, consumers), consumers)
        for each in entering.values()
    ]
    for node in nodes:
        builder.start(node.name, node.output.name, list(node.reads))
        results = RULES[node.kind].lower(builder, node)
        builder.finish(node, [results] if isinstance(results, Strided) else results)
    leaving: dict[str, Port] = {}
    for operand in outputs:
        port = _leave(builder, operand, producers[operand.name], leaving, fixed.get(operand.name))
        leaving[port.tensor] = port
    kept = {name for state in states for name in (state.input, state.update)}
    for port in (each for each in (*inputs, *leaving.values()) if each.value.name in kept):
        builder.tensors[port.tensor] = replace(builder.tensors[port.tensor], is_state=True)
    return _assemble(builder, inputs, list(leaving.values()), fixed.keys())


def _port(operand: Operand, view: Strided) -> Port:
    return Port(
        Value(operand.name, operand.shape, operand.dtype), view.tensor, host_layout(view), operand.dtype in CODE_TYPES
    )


def _entering_layout(operand: Operand, consumers: Mapping[str, list[Node]]) -> Layout:
    return cache_layout(operand, consumers) or with_channels(operand.shape, _channel_axis(operand, consumers))


def _enter(builder: Builder, operand: Operand, layout: Layout, consumers: Mapping[str, list[Node]]) -> Port:
    name = operand.name
    given_type = code_type(consumers[name][0]) if operand.dtype in CODE_TYPES else None
    if operand.dtype == "int32":  # The lengths of sequences, which must not be rounded.
        given_type = NumberType("uint8", 1.0, 0)
    builder.tensors[name] = Tensor(name, layout.tensor_shape, given_type=given_type)
    builder.values[name] = layout.view(name)
    return _port(operand, builder.values[name])


def _channel_axis(operand: Operand, consumers: Mapping[str, list[Node]]) -> int:
    """The axis that the first operator with a preference takes as channels."""
    if operand.rank < 3:
        return operand.rank - 1
    frontier = deque([(operand.name, tuple(range(operand.rank)))])
    for _ in range(_LOOKAHEAD_NODES):
        name, axes = frontier.popleft() if frontier else ("", ())
        for node in consumers.get(name, ())[:_LOOKAHEAD_NODES]:
            if node.kind in _CHANNELS_FIRST or node.kind in _CHANNELS_LAST:
                return axes[1 if node.kind in _CHANNELS_FIRST else -1]
            if node.kind == "Transpose":
                frontier.append((node.output.name, tuple(axes[i] for i in node.permutation())))
            elif node.output.rank == operand.rank and node.kind != "Reshape":
                frontier.append((node.output.name, axes))
    channels_last = operand.rank == 3 or operand.shape[-1] <= _COLOUR_CHANNELS < operand.shape[1]
    return operand.rank - 1 if channels_last else 1


def _leave(
    builder: Builder, operand: Operand, producer: Node, taken: Mapping[str, Port], layout: Layout | None
) -> Port:
    builder.start(producer.name, operand.name, [operand.name])
    view = builder.values[operand.name]
    if layout or not view.is_whole:
        view = builder.materialize(view, layout)
    if view.tensor not in builder.layers or view.tensor in taken:
        given_type = builder.tensors[view.tensor].given_type
        view = replace(view, tensor=builder.emit(ops.Lookup(), [view.tensor], view.tensor_shape, given_type=given_type))
    builder.attribute_to_producer(operand.name, view.tensor)
    return _port(operand, view)


def _assemble(builder: Builder, inputs: Sequence[Port], outputs: Sequence[Port], fixed: Collection[str]) -> NpuSubgraph:
    leaving = {port.tensor for port in outputs}
    dataflow = Dataflow(list(builder.layers.values()), lambda layer: layer.inputs, lambda layer: [layer.output])
    layers = dataflow.needed_for(leaving)
    counts = Counter(name for layer in layers for name in layer.inputs)
    counts.update(port.tensor for port in outputs)
    only_consumer = {name: layer for layer in layers for name in layer.inputs if counts[name] == 1}
    names = {tensor: value for value, tensor in builder.result_tensors.items()}
    tensors, entering = builder.tensors, []
    for port in (port for port in inputs if counts[port.tensor]):
        consumer = None if port.value.name in fixed else only_consumer.get(port.tensor)
        layout = (
            None if consumer is None or consumer.output in leaving else _host_layout_with_move(port, consumer, tensors)
        )
        if consumer is not None and layout is not None:
            names[consumer.output] = port.tensor
            port = replace(port, tensor=consumer.output, layout=layout)
        entering.append(port)
    hosted = {port.tensor for port in entering}
    layers = [layer for layer in layers if layer.output not in hosted]
    used = [*(port.tensor for port in entering), *(name for layer in layers for name in (*layer.inputs, layer.output))]
    new = {name: names.get(name, name) for name in used}
    graph = Graph(
        {new[name]: replace(tensors[name], name=new[name]) for name in new},
        tuple(_renamed(layer, new) for layer in layers),
        tuple(new[port.tensor] for port in entering),
        tuple(new[port.tensor] for port in outputs),
    )
    return NpuSubgraph(
        graph, *(tuple(replace(port, tensor=new[port.tensor]) for port in ports) for ports in (entering, outputs))
    )


def _host_layout_with_move(port: Port, consumer: Layer, tensors: Mapping[str, Tensor]) -> HostLayout | None:
    """The host reorders an input anyway, so it can also do a Move that only permutes it."""
    move = consumer.stages[0].operator
    if not isinstance(move, ops.Move):
        return None
    view = Strided(port.tensor, tensors[port.tensor].shape, move.first, move.digits)
    if not view.is_whole:
        return None
    dims = port.layout.dims
    as_stored = sorted(view.digits, key=lambda digit: -digit[1])
    pieces = cut(
        simplified((dims[axis], math.prod(dims[axis + 1 :])) for axis in port.layout.order),
        [each[0] for each in as_stored],
    )
    if pieces is None:
        return None
    digits = [piece for digit in view.digits for piece in pieces[as_stored.index(digit)]] or [(1, 1)]
    on_host = sorted(digits, key=lambda digit: -digit[1])
    return HostLayout(tuple(extent for extent, _ in on_host), tuple(on_host.index(digit) for digit in digits))


def _renamed(layer: Layer, names: Mapping[str, str]) -> Layer:
    stage = replace(layer.stages[0], name=names[layer.output])
    return Layer(layer.name, tuple(names[name] for name in layer.inputs), (stage,), tuple(dict.fromkeys(layer.nodes)))
