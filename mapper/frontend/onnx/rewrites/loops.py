"""A Loop or Scan with a fixed count, as a copy of its body for each turn."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Final

import onnx

from mapper.frontend.model import Node, Operand
from mapper.frontend.onnx.control_flow import FIRST_CARRIED, carried_and_scanned, count_turns, loop_counters, scan_axes
from mapper.frontend.onnx.evaluation import RANDOM
from mapper.frontend.onnx.protos import (
    dataflow,
    defined_names,
    in_order,
    nested_nodes,
    read_names,
    rename_values,
    subgraphs,
)
from mapper.frontend.onnx.reading import tensor_values
from mapper.frontend.onnx.scope import Protos, Replacement, Scope

_FIRST_WITH_AXES_AS_INPUT: Final = 13
_PRODUCTS: Final = ("Conv", "ConvTranspose", "Gemm", "MatMul", "MatMulNBits", "Einsum")


def unroll(node: Node, scope: Scope) -> Protos | None:
    body, is_loop = node.attribute("body"), node.kind == "Loop"
    if not scope.unrolled_nodes_left or body is None or body.sparse_initializer:
        return None
    if (turns := count_turns(node, scope.versions)) is None:
        return None
    carried, scanned = carried_and_scanned(node)
    results = [value.name for value in body.output[is_loop:]]
    outputs = [*node.proto.output, *[""] * (len(results) - len(node.proto.output))]
    inputs = [value.name for value in body.input]
    if len(outputs) != len(results) or len(inputs) != is_loop * FIRST_CARRIED + len(carried) + len(scanned):
        return None
    once, repeated = _apart(node, body, dataflow(in_order(body.node)).needed_for(results))
    cost = turns * max(sum(1 for _ in nested_nodes(repeated)), 1)
    products = turns * sum(proto.op_type in _PRODUCTS for proto in nested_nodes(repeated))
    is_too_long = cost > scope.unrolled_nodes_left or products > scope.unrolled_products_left
    if is_too_long or (not turns and any(outputs[len(carried) :])):
        return None
    scope.unrolled_nodes_left -= cost
    scope.unrolled_products_left -= turns * _own_products(repeated)
    scope.unrolled.append(node.name)

    new = Replacement(node, scope)
    stored = {tensor.name: new.constant(tensor_values(tensor)) for tensor in body.initializer}
    shared = _copy(new, scope, once, stored, node.name)
    state, histories = [each.name for each in carried], [list[str]() for _ in results[len(carried) :]]
    for turn in range(turns):
        given = [*map(new.constant, loop_counters(body, turn)), *state] if is_loop else [*state]
        for each, (axis, backwards) in scanned:
            given.append(
                new.add("Gather", [each.name, new.integers(turns - 1 - turn if backwards else turn)], axis=axis)
            )
        # The last turn makes the state's outputs itself, since before opset 14 no Identity takes a sequence.
        last = dict(zip(results[: len(carried)], outputs, strict=False)) if turn == turns - 1 else {}
        names = _copy(new, scope, repeated, shared | dict(zip(inputs, given, strict=True)), f"{node.name}/{turn}", last)
        made = [names.get(name, name) for name in results]
        state = made[: len(carried)]
        for history, name in zip(histories, made[len(carried) :], strict=True):
            history.append(name)
    for name, output in zip(state, outputs, strict=False):
        if output and name != output:
            new.add("Identity", [name], output=output)
    orders = scan_axes(node, "output", len(histories))
    for history, output, (axis, backwards) in zip(histories, outputs[len(carried) :], orders, strict=True):
        if output:
            _stack(new, scope, history[::-1] if backwards else history, axis, output)
    return new.protos


def _own_products(protos: Iterable[onnx.NodeProto]) -> int:
    """Without those of inner loops, which pay when they are unrolled."""
    outside = (proto for proto in protos if proto.op_type not in ("Loop", "Scan"))
    return sum(
        (proto.op_type in _PRODUCTS) + sum(_own_products(graph.node) for graph in subgraphs(proto)) for proto in outside
    )


def _apart(node: Node, body: onnx.GraphProto, protos: Protos) -> tuple[Protos, Protos]:
    """The nodes that compute constants, such as weights, which all turns can share; and the others."""
    constants = {name for name, each in node.reads.items() if each.is_constant}.difference(defined_names(body))
    constants.update(tensor.name for tensor in body.initializer)
    once, repeated = [], []
    for proto in protos:
        if constants.issuperset(read_names(proto)) and proto.op_type not in RANDOM:
            once.append(proto)
            constants.update(proto.output)
        else:
            repeated.append(proto)
    return once, repeated


def _copy(
    new: Replacement,
    scope: Scope,
    protos: Protos,
    given: Mapping[str, str],
    prefix: str,
    outputs: Mapping[str, str] | None = None,
) -> dict[str, str]:
    """Adds the nodes under new names, and returns the new name of each value."""
    graph = onnx.GraphProto(node=protos)
    made = {name: (outputs or {}).get(name) or scope.names.fresh(f"{prefix}/{name}") for name in defined_names(graph)}
    rename_values(graph, names := {**given, **made})
    for proto, original in zip(graph.node, protos, strict=True):
        proto.name = f"{prefix}/{original.name or original.op_type}"
    new.protos += graph.node
    return names


def _stack(new: Replacement, scope: Scope, names: Sequence[str], axis: int, output: str) -> None:
    if scope.versions.opsets[""] < _FIRST_WITH_AXES_AS_INPUT:
        widened = [new.add("Unsqueeze", [name], axes=[axis]) for name in names]
    else:
        widened = [new.add("Unsqueeze", [name, new.integers([axis])]) for name in names]
    new.add("Concat", widened, output=output, main=True, axis=axis)


def joined_sequence(node: Node, scope: Scope) -> Protos | None:
    """ConcatFromSequence of a list that was appended to, as a loop in TorchScript collects its results."""
    source, parts = scope.producers.get(node.proto.input[0]), list[Operand]()
    while source is not None and source.kind == "SequenceInsert" and source.optional(2) is None:
        parts.append(source.input(1))
        source = scope.producers.get(source.proto.input[0])
    if source is None or source.kind not in ("SequenceEmpty", "SequenceConstruct"):
        return None
    new, names = Replacement(node, scope), [each.name for each in (*source.inputs, *reversed(parts))]
    if not names:
        return None
    if not node.attribute("new_axis"):
        return new.finish("Concat", names, axis=node.attribute("axis"))
    _stack(new, scope, names, node.attribute("axis"), node.proto.output[0])
    return new.protos
