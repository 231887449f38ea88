"""The ONNX graph and the graphs of primitives, as details.json holds them."""

from collections.abc import Iterable, Mapping
from typing import assert_never

import msgspec

from mapper.ir.graph import Graph, Layer
from mapper.ir.network import Network
from mapper.ir.text import graph_text
from mapper.target.kernel_work import layer_macs
from snapshot_format import operators as ops
from snapshot_format.details.graph import GraphLayer, GraphStage, GraphTensor, GraphView, OnnxNode, StageGraph
from snapshot_format.layer import LayerSpec
from snapshot_format.numbers import CHANNELS

_AXIS_NAMES = ("rows", "width", "channels")


def onnx_nodes(network: Network) -> tuple[OnnxNode, ...]:
    on_cpu = {node.name: node for step in network.cpu_subgraphs for node in step.nodes}
    return tuple(
        OnnxNode(
            name=node.name,
            op_type=node.op_type,
            inputs=node.inputs,
            outputs=node.outputs,
            output_shapes=node.output_shapes,
            macs=node.macs,
            partition=node.step,
            cpu_reason=on_cpu[node.name].reason if node.name in on_cpu else None,
            failsafe=node.name in on_cpu and on_cpu[node.name].failsafe,
        )
        for node in network.nodes
    )


def stage_graph(graph: Graph, node_indexes: Mapping[str, int]) -> StageGraph:
    tensor_indexes = {name: index for index, name in enumerate(graph.tensors)}

    def tensors(names: Iterable[str]) -> tuple[int, ...]:
        return tuple(tensor_indexes[name] for name in names)

    def nodes(names: Iterable[str]) -> tuple[int, ...]:
        return tuple(node_indexes[name] for name in names if name in node_indexes)

    def graph_layer(layer: Layer) -> GraphLayer:
        spec = graph.spec(layer)
        stages = tuple(_stage(*each) for each in _in_order(spec))
        output = tensor_indexes[layer.output]
        return GraphLayer(layer.name, stages, tensors(layer.inputs), output, nodes(layer.nodes), layer_macs(spec))

    return StageGraph(
        text=graph_text(graph),
        tensors=tuple(
            GraphTensor(
                name=each.name,
                shape=each.shape,
                dtype=each.type.dtype,
                scale=float(each.type.scale),
                zero_point=int(each.type.zero_point),
                size_bytes=each.size_bytes,
                constant=each.data is not None,
            )
            for each in graph.tensors.values()
        ),
        layers=tuple(map(graph_layer, graph.layers)),
        views=tuple(
            GraphView(
                tensor_indexes[name], tensors(dict.fromkeys(each.tensor for each in view.pieces)), nodes(view.nodes)
            )
            for name, view in graph.views.items()
        ),
        inputs=tensors(graph.inputs),
        outputs=tensors(graph.outputs),
    )


def kernel_name(layer: LayerSpec) -> str:
    """Such as `int8 conv + add`."""
    functions = " + ".join(function_name(*each) for each in _in_order(layer))
    return f"{'int8' if layer.stages[0].arithmetic == 'integer' else 'bf16'} {functions}"


def _in_order(layer: LayerSpec) -> list[tuple[LayerSpec, int]]:
    """The stages of the prologues, and then the layer's own."""
    parts = (*map(layer.prologue_layer, layer.prologues), layer)
    return [(part, index) for part in parts for index in range(len(part.stages))]


def function_name(layer: LayerSpec, stage_index: int) -> str:
    stage = layer.stages[stage_index]
    match stage.operator:
        case ops.Conv(_, groups) if groups > 1:
            return "depthwise conv" if groups == layer.inputs[stage.operands[0]].shape[CHANNELS] else "grouped conv"
        case ops.Pool(function):
            return f"{function} pool"
        case ops.Elementwise(function):
            return function
        case ops.Reduce(function):
            return f"reduce {function}"
        case ops.Lookup(steps) if not steps:
            return "convert" if stage.minimum is None and stage.maximum is None else "clamp"
    return ops.kind_of(stage.operator)


def _stage(layer: LayerSpec, index: int) -> GraphStage:
    stage = layer.stages[index]
    limits = {"minimum": stage.minimum, "maximum": stage.maximum}
    parameters = _parameters(stage.operator) | {name: f"{at:g}" for name, at in limits.items() if at is not None}
    kind = ops.kind_of(stage.operator)
    return GraphStage(kind, function_name(layer, index), stage.arithmetic, stage.result.dtype, parameters)


def _parameters(operator: ops.Operator) -> dict[str, str]:
    match operator:
        case ops.Conv(window, groups, blocks):
            packing = {"weights": f"{blocks.bits} bits, in blocks of {blocks.size}"} if blocks else {}
            border = {"border": ", ".join(map(str, operator.border))} if operator.border else {}
            return _window(window) | {"groups": str(groups)} | packing | border
        case ops.Pool(_, window):
            return _window(window)
        case ops.Lookup(steps):
            return {"steps": ", ".join(step.function for step in steps if step.function != "constant")} if steps else {}
        case ops.Reduce() | ops.Softmax() | ops.Normalize():
            return {"axes": ", ".join(_AXIS_NAMES[axis] for axis in operator.axes)}
        case ops.Recurrent(cell):
            return {"cell": cell}
        case ops.Resize(rows, width):
            return {"mode": "linear" if any(at % 1 for at in rows + width) else "nearest"}
        case ops.Concat(axis):
            return {"axis": _AXIS_NAMES[axis]}
        case ops.MatMul() | ops.Move():
            return {name: str(value) for name, value in msgspec.structs.asdict(operator).items()}
        case ops.Elementwise():
            return {}
        case _:
            assert_never(operator)


def _window(window: ops.Window) -> dict[str, str]:
    pairs = {"window": window.size, "stride": window.stride, "dilation": window.dilation, "pad": window.pad_before}
    return {name: f"{rows}x{width}" for name, (rows, width) in pairs.items()}
