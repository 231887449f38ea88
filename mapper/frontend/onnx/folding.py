"""One pass over the nodes that fixes shapes, folds constants and applies the rewrites."""

import copy
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Final

import numpy as np
import onnx

from mapper.errors import MapperError
from mapper.frontend.model import Array, Model, Node, Operand, Versions, node_dataflow
from mapper.frontend.onnx.control_flow import CONTROL_FLOW, Body, Shapes, looked_into
from mapper.frontend.onnx.evaluation import evaluate, is_foldable
from mapper.frontend.onnx.folding_budget import FoldingBudget
from mapper.frontend.onnx.inference import infer_outputs, onnx_inference
from mapper.frontend.onnx.limits import MAX_UNROLLED_NODES
from mapper.frontend.onnx.protos import (
    attributes_of,
    copy_of,
    dataflow,
    defined_names,
    in_order,
    nested_nodes,
    read_names,
)
from mapper.frontend.onnx.reading import sparse_values, tensor_values
from mapper.frontend.onnx.rewrites.dispatch import rewrite
from mapper.frontend.onnx.running_sums import exact_values
from mapper.frontend.onnx.scope import Scope
from mapper.frontend.onnx.states import Pairs, states_of
from mapper.ir.names import UniqueNames

_WITH_OPTIONAL_OUTPUTS: Final = frozenset((
    "Dropout", "MaxPool", "LayerNormalization", "SimplifiedLayerNormalization", "SkipLayerNormalization",
    "SkipSimplifiedLayerNormalization",
))  # fmt: skip
"""Their first output is the same whether or not the others are asked for."""


def fold(
    name: str,
    versions: Versions,
    inputs: Sequence[Operand],
    constants: Iterable[Operand],
    protos: Sequence[onnx.NodeProto],
    outputs: Sequence[onnx.ValueInfoProto],
    stored_bytes: int,
    state_pairs: Pairs | None = None,
) -> Model:
    operands = {operand.name: operand for operand in (*inputs, *constants)}
    scope = Scope(
        versions, operands, UniqueNames([*operands, *_made_names(protos)]), unrolled_nodes_left=MAX_UNROLLED_NODES
    )
    scope.read = {value for proto in protos for value in read_names(proto)}
    scope.declared_shapes = {each.name: [dim.dim_value for dim in each.type.tensor_type.shape.dim] for each in outputs}
    folder = _Folder(scope, FoldingBudget(stored_bytes, protos))
    names = [value.name for value in outputs]
    folder.run(_without_unread_outputs(dataflow(in_order(protos)).needed_for(names), names))
    results = tuple(_result(scope, value) for value in outputs)
    states = states_of(state_pairs or {}, scope)
    results = tuple(each for each in results if each.name not in {state.output for state in states})
    shown = [each.name for each in results]
    hidden = list(dict.fromkeys(value for state in states for value in state.needs if value not in shown))
    results, names = (*results, *(scope.operands[value] for value in hidden)), shown + hidden
    live = node_dataflow(folder.nodes).needed_for(names)
    kept = {node.name for node in live}
    folded = folder.folded + [(node.name, node.op_type) for node in folder.nodes if node.name not in kept]
    finite = scope.finiteness.finite_inputs
    inputs = [replace(each, must_be_finite=True) if each.name in finite else each for each in inputs]
    model = Model(name, versions, tuple(inputs), results, tuple(live), tuple(folded), tuple(scope.unrolled))
    return replace(model, states=states, state_outputs=len(hidden), dropped_scales=tuple(scope.dropped_scales.items()))


class _Folder:
    def __init__(self, scope: Scope, budget: FoldingBudget) -> None:
        self.scope = scope
        self.nodes: list[Node] = []
        self.folded: list[tuple[str, str]] = []
        self._node_names = UniqueNames()
        self._budget = budget
        self._unfolded: set[str] = set()
        """The constants that are too large to compute now."""

    def run(self, protos: Sequence[onnx.NodeProto]) -> None:
        exact = exact_values(protos)
        pending = [(each, next(filter(None, map(exact.get, each.output)), None)) for each in reversed(protos)]
        while pending:
            proto, exact_reason = pending.pop()
            if proto.op_type == "Constant" and not proto.domain:
                self._define(Operand.constant(proto.output[0], _constant_value(proto)))
                continue
            node = self._node(proto, exact_reason)
            replacement = rewrite(node, self.scope)
            if replacement is None:
                self._add(node)
            else:
                pending += ((each, exact_reason) for each in reversed(replacement))

    def _node(self, proto: onnx.NodeProto, exact_reason: str | None) -> Node:
        name = proto.name or f"{proto.op_type}_{next((value for value in proto.output if value), '')}"
        reads = {}
        for value in read_names(proto):
            if value not in self.scope.operands:
                raise MapperError(f"node {name!r} reads {value!r}, which nothing in the model makes. Export it again.")
            reads[value] = self.scope.operands[value]
        opset = self.scope.versions.opsets.get(proto.domain, 1)
        return Node(name, copy_of(proto), opset, reads, attributes=attributes_of(proto), exact_reason=exact_reason)

    def _add(self, node: Node) -> None:
        node.proto.name = self._node_names.fresh(node.name)
        node = replace(node, name=node.proto.name)
        node, shapes = self._looked_into(node) if node.kind in CONTROL_FLOW else (node, [])
        inferred = onnx_inference(node, self.scope.versions, dict(zip(node.proto.output, shapes, strict=False)))
        if is_foldable(node) and all(each.name in self._unfolded for each in node.variables):
            node = replace(node, too_large_to_fold=not self._budget.allows(node, inferred.outputs))
        node = replace(node, outputs=infer_outputs(node, self.scope.versions, inferred))
        constants = evaluate(node, self.scope.versions)
        for operand in constants or node.outputs:
            self._define(operand)
        if constants is None:
            self.nodes.append(node)
            self._unfolded.update(output.name for output in node.outputs if node.too_large_to_fold)
            self.scope.producers.update((output.name, node) for output in node.outputs)
        else:
            self.folded.append((node.name, node.op_type))

    def _looked_into(self, node: Node) -> tuple[Node, Shapes]:
        try:
            return looked_into(node, self.scope.versions, partial(self._folded_body, node))
        except (MapperError, LookupError, AttributeError, TypeError, ValueError):
            return (
                node,
                [],
            )  # A branch that is never taken need not fit these shapes. Else onnxruntime says what is wrong.

    def _folded_body(self, node: Node, original: onnx.GraphProto, inputs: Sequence[Operand]) -> Body:
        """Only to learn its shapes and its work: the node itself keeps the subgraph as it is."""
        graph = copy.deepcopy(original)
        own = set(defined_names(graph))
        operands = {name: each for name, each in node.reads.items() if name not in own}
        operands |= {each.name: Operand.constant(each.name, tensor_values(each)) for each in graph.initializer}
        for value, operand in zip(graph.input, inputs, strict=True):
            operands[value.name] = Operand.of_type(value.name, operand.type)
        scope = Scope(self.scope.versions, operands, UniqueNames([*operands, *_made_names(graph.node)]))
        scope.read = {value for proto in graph.node for value in read_names(proto)}
        folder, names = _Folder(scope, copy.copy(self._budget)), [value.name for value in graph.output]
        folder.run(_without_unread_outputs(dataflow(in_order(graph.node)).needed_for(names), names))
        return Body(tuple(node_dataflow(folder.nodes).needed_for(names)), tuple(operands[name] for name in names))

    def _define(self, operand: Operand) -> None:
        if operand.name in self.scope.operands:
            raise MapperError(f"the model makes the tensor {operand.name!r} twice. Export it again.")
        self.scope.operands[operand.name] = operand


def _made_names(protos: Iterable[onnx.NodeProto]) -> list[str]:
    return [value for proto in nested_nodes(protos) for value in proto.output]


def _constant_value(proto: onnx.NodeProto) -> Array:
    if len(proto.attribute) != 1:
        raise MapperError(f"the Constant that makes {proto.output[0]!r} has no single value. Export the model again.")
    value = onnx.helper.get_attribute_value(proto.attribute[0])
    if isinstance(value, onnx.TensorProto):
        return tensor_values(value)
    if isinstance(value, onnx.SparseTensorProto):
        return sparse_values(value)
    key = proto.attribute[0].name
    return np.array(value, np.float32 if "float" in key else np.int64 if "int" in key else object)


def _result(scope: Scope, declared: onnx.ValueInfoProto) -> Operand:
    """Only the declared type is trusted, and only where inference found none."""
    if declared.name not in scope.operands:
        raise MapperError(f"nothing in the model makes its output {declared.name!r}. Export it again.")
    operand = scope.operands[declared.name]
    if not operand.type.WhichOneof("value") and declared.type.tensor_type.elem_type:
        return Operand.of_type(
            operand.name, onnx.helper.make_tensor_type_proto(declared.type.tensor_type.elem_type, None)
        )
    if not operand.type.HasField("tensor_type"):
        raise MapperError(
            f"output {declared.name!r} is a sequence, map or optional, not a tensor. "
            "Export the model with tensor outputs."
        )
    return operand


def _without_unread_outputs(protos: Sequence[onnx.NodeProto], outputs: Iterable[str]) -> list[onnx.NodeProto]:
    """Exporters name optional outputs that nothing reads, such as Dropout's mask."""
    read = {*outputs, *(name for proto in protos for name in read_names(proto))}
    kept = []
    for proto in protos:
        if (
            proto.op_type in _WITH_OPTIONAL_OUTPUTS
            and proto.output[1:]
            and read.isdisjoint(filter(None, proto.output[1:]))
        ):
            proto = copy_of(proto)
            del proto.output[1:]
        elif proto.op_type.startswith("Skip") and proto.op_type in _WITH_OPTIONAL_OUTPUTS and len(proto.output) == 4:
            proto = copy_of(proto)
            proto.output[1:3] = [name if name in read else "" for name in proto.output[1:3]]
        kept.append(proto)
    return kept
