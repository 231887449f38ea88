"""What quantization needs to know of a graph's shape."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Generic, Literal, TypeVar, assert_never

from mapper.ir.graph import Graph, Layer, Stage, Tensor
from mapper.ir.names import UniqueNames
from mapper.ir.network import Network, NpuSubgraph
from mapper.quantize.onnx_export.operators import OnnxCall
from snapshot_format import operators as ops
from snapshot_format.layer import PREVIOUS

Member = TypeVar("Member", str, int)


def graphs_of(network: Network) -> Iterator[tuple[int, Graph]]:
    """Each NPU subgraph with its step in the network."""
    return ((step, each.graph) for step, each in enumerate(network.steps) if isinstance(each, NpuSubgraph))


def map_graphs(network: Network, change: Callable[[int, Graph], Graph]) -> Network:
    steps = tuple(
        replace(each, graph=change(step, each.graph)) if isinstance(each, NpuSubgraph) else each
        for step, each in enumerate(network.steps)
    )
    return replace(network, steps=steps)


def names_in(graph: Graph) -> UniqueNames:
    stages = (stage.name for layer in graph.layers for stage in layer.stages)
    return UniqueNames([*graph.tensors, *(layer.name for layer in graph.layers), *stages])


def operand_tensor(graph: Graph, layer: Layer, operand: int) -> Tensor | None:
    """None for the result of the stage before."""
    return None if operand == PREVIOUS else graph.tensors[layer.inputs[operand]]


def stage_inputs(layer: Layer, stage: Stage) -> list[str]:
    return [layer.inputs[operand] for operand in stage.operands if operand != PREVIOUS]


def stage_call(graph: Graph, layer: Layer, index: int) -> OnnxCall:
    stage, shape = layer.stages[index], graph.tensors[layer.output].shape
    shapes = tuple(shape if each == PREVIOUS else graph.tensors[layer.inputs[each]].shape for each in stage.operands)
    return OnnxCall(stage.operator, shapes, shape, stage.minimum, stage.maximum)


def stage_class(stage: Stage) -> Literal["multiplies", "selects", "needs_float", "computes"]:
    """What quantization may do with a stage. The first three are explained by the functions of those names."""
    match operator := stage.operator:
        case ops.Conv() | ops.MatMul():
            return "multiplies"
        case ops.Move() | ops.Concat():
            return "selects"
        case ops.Pool() | ops.Reduce():
            return "selects" if operator.function in ("max", "min") else "computes"
        case ops.Resize(rows=rows, width=width):
            return "selects" if all(position == int(position) for position in (*rows, *width)) else "computes"
        case ops.Softmax() | ops.Normalize() | ops.Recurrent():
            return "needs_float"
        case ops.Elementwise() | ops.Lookup():
            return "needs_float" if operator == ops.Elementwise("div") else "computes"
        case _:
            assert_never(operator)


def multiplies(stage: Stage) -> bool:
    """It runs on the matrix unit, and takes only 8-bit integers or only BF16."""
    return stage_class(stage) == "multiplies"


def selects(stage: Stage) -> bool:
    """Its result holds only values of its operands, so their type serves it without rounding."""
    return stage_class(stage) == "selects"


def only_selects(layer: Layer) -> bool:
    stage = layer.stages[0]
    return len(layer.stages) == 1 and selects(stage) and stage.minimum is None and stage.maximum is None


def is_recurrent(layer: Layer | None) -> bool:
    return layer is not None and isinstance(layer.stages[0].operator, ops.Recurrent)


def needs_float(stage: Stage) -> bool:
    """It divides or keeps a state, which the integer kernels cannot."""
    return stage_class(stage) == "needs_float"


class Groups(Generic[Member]):
    """Disjoint sets, in an order that does not depend on hashes."""

    def __init__(self, names: Iterable[Member]) -> None:
        self._members: dict[Member, list[Member]] = {name: [name] for name in names}

    def __contains__(self, name: Member) -> bool:
        return name in self._members

    def join(self, first: Member, second: Member) -> None:
        large, small = sorted((self._members[first], self._members[second]), key=len, reverse=True)
        if large is not small:
            large.extend(small)
            self._members.update(dict.fromkeys(small, large))

    def __iter__(self) -> Iterator[tuple[Member, ...]]:
        return (tuple(members) for name, members in self._members.items() if members[0] == name)
