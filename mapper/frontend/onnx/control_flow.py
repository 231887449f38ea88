"""What an If, a Loop or a Scan runs, how often, and the shapes that it makes where they do not depend on the data.

Their subgraphs declare the shapes that the exporter happened to see, so those are not trusted.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Final, NamedTuple

import numpy as np
import onnx

from mapper.frontend.model import NOT_A_TENSOR, Array, Node, Operand, Versions
from mapper.frontend.onnx.protos import dataflow, in_order, read_names
from mapper.frontend.onnx.submodels import OnnxRuntimeError, run_node

CONTROL_FLOW: Final = ("If", "Loop", "Scan")
FIRST_CARRIED: Final = 2
"""The count and the condition come before, among the inputs of both a Loop and its body."""
_FIRST_PLAIN_SCAN: Final = 9
"""Before this opset, a Scan has a batch of sequences with lengths of their own."""
_MAX_COUNTED_TURNS: Final = 1 << 16
_COUNTER_OPERATORS: Final = frozenset((
    "Constant", "Identity", "Cast", "Add", "Sub", "Mul", "Div", "Less", "LessOrEqual", "Greater", "GreaterOrEqual",
    "Equal", "And", "Or", "Not", "Min", "Max", "Squeeze", "Unsqueeze",
))  # fmt: skip
Shapes = list[tuple[int, ...] | None]


class Body(NamedTuple):
    nodes: tuple[Node, ...]
    results: tuple[Operand, ...]


FoldBody = Callable[[onnx.GraphProto, Sequence[Operand]], Body]
"""Folds a subgraph of the node, given its inputs."""


class ScanAxis(NamedTuple):
    axis: int
    backwards: bool


def scan_axes(node: Node, side: str, count: int) -> list[ScanAxis]:
    """`side` is "input" or "output"."""
    axes, directions = (node.attribute(f"scan_{side}_{key}") or [0] * count for key in ("axes", "directions"))
    return [ScanAxis(axis, bool(direction)) for axis, direction in zip(axes, directions, strict=True)]


def carried_and_scanned(node: Node) -> tuple[list[Operand], list[tuple[Operand, ScanAxis]]]:
    """The first values of a Loop's or Scan's state, and the inputs from which each turn takes a slice."""
    if node.kind == "Loop":
        return [node.reads[name] for name in node.proto.input[FIRST_CARRIED:]], []
    if node.opset < _FIRST_PLAIN_SCAN:
        raise ValueError("a Scan of opset 8")
    count, inputs = node.attribute("num_scan_inputs"), list(node.inputs)
    return inputs[:-count], list(zip(inputs[-count:], scan_axes(node, "input", count), strict=True))


def loop_counters(body: onnx.GraphProto, turn: int) -> list[Array]:
    """A turn's number and condition. As in onnxruntime, they are scalars only if the body declares them so."""
    shapes = ((1,) * len(value.type.tensor_type.shape.dim) for value in body.input[:FIRST_CARRIED])
    return [np.full(shape, value) for shape, value in zip(shapes, (np.int64(turn), True), strict=False)]


def count_turns(node: Node, versions: Versions) -> int | None:
    """Of a Loop or Scan, or None if that depends on the data."""
    if node.kind == "Scan":
        scanned = carried_and_scanned(node)[1]
        lengths = {each.shape[axis] if each.known_shape else None for each, (axis, _) in scanned}
        return lengths.pop() if len(lengths) == 1 else None
    if any(each.data is None or each.size != 1 for position in (0, 1) if (each := node.optional(position))):
        return None
    limit, condition, body = node.constant(0), node.constant(1), node.attribute("body")
    if condition is not None and not condition.all():
        return 0
    most = None if limit is None else max(int(limit.item()), 0)
    return most if body.output[0].name in _always_true(node, body) else _run_counter(node, body, most, versions)


def _always_true(node: Node, body: onnx.GraphProto) -> set[str]:
    true = {
        name for name, each in node.reads.items() if each.data is not None and each.dtype == "bool" and each.data.all()
    }
    true = true.difference(value.name for value in body.input) | {body.input[1].name}
    for proto in body.node:
        if proto.op_type == "Identity" and proto.input[0] in true:
            true.add(proto.output[0])
    return true


def _run_counter(node: Node, body: onnx.GraphProto, most: int | None, versions: Versions) -> int | None:
    """Runs the Loop with nothing but what its condition needs, if that is arithmetic on constant numbers."""
    graph, wanted, known = dataflow(in_order(body.node)), [0], -1
    while len(wanted) > known:
        known, results = len(wanted), [body.output[index].name for index in wanted]
        protos = graph.needed_for(results)
        read = {*results, *(name for proto in protos for name in read_names(proto))}
        wanted = [0, *(index for index, value in enumerate(body.input[FIRST_CARRIED:], 1) if value.name in read)]
    own = {value.name for value in body.input}
    starts = [node.proto.input[index + 1] for index in wanted[1:]]
    reads = {name: node.reads[name] for name in (*starts, *(read - own)) if name in node.reads}
    stored = [tensor for tensor in body.initializer if tensor.name in read]
    stored_dims = (*(tensor.dims for tensor in stored), *(each.t.dims for proto in protos for each in proto.attribute))
    if any(each.data is None or each.size != 1 for each in reads.values()) or any(np.prod(d) != 1 for d in stored_dims):
        return None
    if any(proto.op_type not in _COUNTER_OPERATORS for proto in protos):
        return None
    limit, seen, *finals = (f"{node.proto.output[0]}/counter/{index}" for index in range(len(wanted) + 1))
    counter = onnx.helper.make_graph(
        [*protos, onnx.helper.make_node("Identity", [body.input[0].name], [f"{seen}/turn"])],
        "counter",
        [body.input[0], *(body.input[index + 1] for index in wanted)],
        [*(body.output[index] for index in wanted), onnx.ValueInfoProto(name=f"{seen}/turn")],
        stored,
    )
    reach = _MAX_COUNTED_TURNS + 1 if most is None else min(most, _MAX_COUNTED_TURNS + 1)
    reads[limit] = Operand.constant(limit, np.array(reach, np.int64))
    reads |= {each.name: each for each in filter(None, [node.optional(1)])}
    proto = onnx.helper.make_node("Loop", [limit, node.proto.input[1], *starts], [*finals, seen], body=counter)
    try:
        turns = len(run_node(replace(node, proto=proto, reads=reads), versions, {})[-1])
    except OnnxRuntimeError:
        return None
    return turns if turns <= _MAX_COUNTED_TURNS else None


def looked_into(node: Node, versions: Versions, fold_body: FoldBody) -> tuple[Node, Shapes]:
    """The node with its bodies and turns, and the shapes of its outputs as far as they are fixed."""
    if node.kind == "If":
        taken, other = (fold_body(node.attribute(key), ()) for key in ("then_branch", "else_branch"))
        pairs = zip(taken.results, other.results, strict=True)
        shapes = [first.known_shape if first.known_shape == second.known_shape else None for first, second in pairs]
        return replace(node, bodies=(taken.nodes, other.nodes)), shapes
    carried, scanned = carried_and_scanned(node)
    graph, turns = node.attribute("body"), count_turns(node, versions)
    counters = [replace(Operand.constant("", each), data=None) for each in loop_counters(graph, 0)]
    slices = [_slice_of(each, axis) for each, (axis, _) in scanned]
    state = [each if each.dtype == NOT_A_TENSOR else each.with_shape(each.known_shape) for each in carried]
    nodes, results = fold_body(graph, [*counters, *state] if node.kind == "Loop" else [*state, *slices])
    body = Body(nodes, results[1:] if node.kind == "Loop" else results)
    # If one turn leaves every carried value's shape as it was, all turns do.
    if any(after.known_shape != first.known_shape for first, after in zip(carried, body.results, strict=False)):
        return replace(node, turns=turns), []
    shapes = [each.known_shape for each in carried]
    collected = body.results[len(carried) :]
    for each, (axis, _) in zip(collected, scan_axes(node, "output", len(collected)), strict=True):
        at = axis % (len(each.known_shape or ()) + 1)
        shapes.append((*each.shape[:at], turns, *each.shape[at:]) if turns and each.known_shape is not None else None)
    return replace(node, bodies=(body.nodes,), turns=turns), shapes


def _slice_of(sequence: Operand, axis: int) -> Operand:
    tensor = sequence.type.tensor_type
    if not tensor.HasField("shape"):
        return sequence
    dims = [dim.dim_value if dim.HasField("dim_value") else None for dim in tensor.shape.dim]
    del dims[axis]
    return Operand.of_type(sequence.name, onnx.helper.make_tensor_type_proto(tensor.elem_type, dims))
