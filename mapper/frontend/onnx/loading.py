"""The frontend's steps, in order."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from types import MappingProxyType

import numpy as np
import onnx

from mapper.errors import MapperError
from mapper.frontend.model import Model, Operand, Versions
from mapper.frontend.onnx.batch import cut_batch
from mapper.frontend.onnx.decoders import DecoderStep, decoder_inputs
from mapper.frontend.onnx.dialects.blocked_layout import plain_layout
from mapper.frontend.onnx.dialects.quark import uses_quark, without_quark
from mapper.frontend.onnx.folding import fold
from mapper.frontend.onnx.functions import inlined
from mapper.frontend.onnx.input_shapes import Shapes, fixed_inputs, with_fixed_values
from mapper.frontend.onnx.limits import MAX_NESTING, MAX_NODES
from mapper.frontend.onnx.protos import check_names, nested_nodes, stored_tensors, subgraphs
from mapper.frontend.onnx.reading import embed, open_model, sparse_values, tensor_values
from mapper.frontend.onnx.states import Pairs, matched_pairs
from mapper.frontend.onnx.submodels import newest_opset

OLDEST_OPSET = 7
_NO_SHAPES: Shapes = MappingProxyType({})
_IR_VERSIONS = (4, 10)
"""Initializers need not be inputs from the first; onnxruntime lags behind the newest."""
_FunctionKey = tuple[str, str, str]


def load_model(
    source: Path | onnx.ModelProto,
    *,
    input_shapes: Shapes = _NO_SHAPES,
    input_values: Mapping[str, int] | None = None,
    data_shapes: Shapes = _NO_SHAPES,
    states: Pairs | None = None,
    step: DecoderStep | None = None,
) -> Model:
    """`data_shapes` are those of the calibration arrays; the key "" stands for a model's only input."""
    name, skeleton, constants, stored_bytes = _split_off_constants(source)
    versions = _versions(skeleton)
    variables = [value for value in skeleton.graph.input if value.name not in constants]
    graph, decoder = skeleton.graph, None
    pairs = matched_pairs(states or {}, [value.name for value in variables], [value.name for value in graph.output])
    if step is not None:
        decoder, shapes, caches = decoder_inputs(graph, constants, step, input_shapes)
        input_shapes, pairs = {**shapes, **input_shapes}, caches | pairs
    inputs = with_fixed_values(fixed_inputs(variables, input_shapes, data_shapes), input_values or {})
    for each in (each for each in inputs if each.fixed_value is not None):
        constants[each.name] = Operand.constant(each.name, np.full(each.shape, each.fixed_value, each.dtype))
    protos, assumed = plain_layout(graph.node, constants, versions.opsets[""])
    model = fold(name, versions, inputs, constants.values(), protos, graph.output, stored_bytes, pairs)
    return replace(cut_batch(model), decoder=decoder, warnings=tuple(filter(None, [assumed])))


def _split_off_constants(source: Path | onnx.ModelProto) -> tuple[str, onnx.ModelProto, dict[str, Operand], int]:
    """Its name, a copy without initializers or functions, the initializers, and the bytes that it stores.

    The file's own record is then freed.
    """
    model, path = open_model(source)
    _check_node_count(model)
    check_names(model)
    skeleton = onnx.ModelProto(ir_version=model.ir_version, opset_import=model.opset_import, functions=model.functions)
    skeleton.graph.node.extend(model.graph.node)
    skeleton.graph.input.extend(model.graph.input)
    skeleton.graph.output.extend(model.graph.output)
    for tensor in stored_tensors(skeleton):
        embed(tensor, path)
    arrays = {tensor.name: tensor_values(tensor, path) for tensor in model.graph.initializer}
    stored_bytes = sum(array.nbytes for array in arrays.values())
    stored_bytes += sum(len(tensor.raw_data) or tensor.ByteSize() for tensor in stored_tensors(skeleton))
    arrays |= {tensor.values.name: sparse_values(tensor, path) for tensor in model.graph.sparse_initializer}
    if skeleton.functions:
        skeleton = inlined(skeleton, arrays)
    if uses_quark(skeleton.graph.node):
        without_quark(skeleton, arrays.get)
    for node in nested_nodes(skeleton.graph.node):
        if node.domain == "ai.onnx":
            node.domain = ""
    name = path.stem if path else model.graph.name or "model"
    return name, skeleton, {key: Operand.constant(key, array) for key, array in arrays.items()}, stored_bytes


def _versions(model: onnx.ModelProto) -> Versions:
    opsets = {"" if each.domain == "ai.onnx" else each.domain: each.version for each in model.opset_import}
    opset = opsets.setdefault("", 13)
    if not OLDEST_OPSET <= opset <= newest_opset():
        raise MapperError(
            f"the model has opset {opset}; opsets {OLDEST_OPSET} to {newest_opset()} are supported. "
            "Export it with one of them, or convert it with onnx.version_converter."
        )
    return Versions(opsets, min(max(model.ir_version, _IR_VERSIONS[0]), _IR_VERSIONS[1]))


def _check_node_count(model: onnx.ModelProto) -> None:
    bodies = {(function.domain, function.name, function.overload): function.node for function in model.functions}
    if _node_count(model.graph.node, bodies, {}, 0) > MAX_NODES:
        raise MapperError(f"the model has more than the limit of {MAX_NODES:,} nodes. Cut it into smaller models.")


def _node_count(
    nodes: Sequence[onnx.NodeProto],
    bodies: Mapping[_FunctionKey, Sequence[onnx.NodeProto]],
    counted: dict[_FunctionKey, int],
    depth: int,
) -> int:
    """Counts as if functions were inlined, without inlining them."""
    if depth > MAX_NESTING:
        raise MapperError(
            f"the model nests subgraphs or functions past the limit of {MAX_NESTING} levels. Export it flattened."
        )
    count = len(nodes)
    for node in nodes if count <= MAX_NODES else ():
        key = (node.domain, node.op_type, node.overload)
        if key in bodies and key not in counted:
            counted[key] = _node_count(bodies[key], bodies, counted, depth + 1)
        count += counted.get(key, 0) + sum(
            _node_count(each.node, bodies, counted, depth + 1) for each in subgraphs(node)
        )
    return count
