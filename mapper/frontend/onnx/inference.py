"""The types and shapes of one node's outputs.

ONNX's inference gives most. onnxruntime is asked where that has no answer, or is known to give another.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import Final, NamedTuple

import numpy as np
import onnx

from mapper.errors import MapperError
from mapper.frontend.model import NOT_A_TENSOR, SHAPE_ARGUMENT_ELEMENTS, Node, Operand, Versions
from mapper.frontend.onnx.control_flow import CONTROL_FLOW
from mapper.frontend.onnx.limits import check_tensor_size, shape_text
from mapper.frontend.onnx.protos import subgraphs
from mapper.frontend.onnx.submodels import OnnxRuntimeError, node_model, open_session, run_node

_SHAPED_BY_DATA: Final = frozenset((
    "NonZero", "NonMaxSuppression", "Unique", "Compress", "If", "Loop", "Scan", "Range", "OneHot", "StringNormalizer",
    "StringSplit", "ImageDecoder", "Tokenizer", "BeamSearch", "GreedySearch", "Sampling", "WhisperBeamSearch",
    "RemovePadding", "DynamicTimeWarping",
))  # fmt: skip
_SHAPED_BY_FIRST_INPUT: Final = ("Resize", "Upsample")
_MAKE_SCALARS: Final = ("Reduce", "Reshape", "Size", "Sequence")
_POOLS: Final = ("MaxPool", "AveragePool", "LpPool")
_INTEGERS_ARE_DATA: Final = frozenset((
    "Attention", "MultiHeadAttention", "EmbedLayerNormalization", "QEmbedLayerNormalization", "QAttention",
    "RotaryEmbedding", "GatherBlockQuantized", "GreaterOrEqual", "LessOrEqual",
))  # fmt: skip
_RUNTIME_TYPES: Final = {f"tensor({name.lower()})": number for name, number in onnx.TensorProto.DataType.items()}
_ONNX_ERRORS: Final = (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError, RuntimeError)


class Inferred(NamedTuple):
    """What ONNX's inference says of a node. Nothing has been run for it."""

    outputs: tuple[Operand, ...]
    onnx_error: str | None


def onnx_inference(node: Node, versions: Versions, shapes: Mapping[str, tuple[int, ...] | None]) -> Inferred:
    """`shapes` are those that the subgraphs of an If, Loop or Scan were found to give its outputs."""
    _check_steps(node)
    onnx_error = None
    try:
        types = _inferred_types(node, versions)
    except _ONNX_ERRORS as error:
        types, onnx_error = {}, " ".join(str(error).split())
    outputs = tuple(Operand.of_type(name, types.get(name, onnx.TypeProto())) for name in node.proto.output if name)
    if node.kind in CONTROL_FLOW:
        outputs = tuple(
            each if each.dtype == NOT_A_TENSOR else each.with_shape(shapes.get(each.name)) for each in outputs
        )
    elif not node.has_fixed_inputs and not node.op_type.startswith(_MAKE_SCALARS):
        # ONNX leaves the axes of some results unwritten if it lacks an input's rank, which reads as a scalar.
        ranked = all(each.type.tensor_type.HasField("shape") for each in node.inputs)
        outputs = tuple(each if ranked or each.known_shape != () else each.with_shape(None) for each in outputs)
    for output in outputs:
        check_tensor_size(output.name, output.known_shape or ())
    return Inferred(outputs, onnx_error)


def infer_outputs(node: Node, versions: Versions, inferred: Inferred) -> tuple[Operand, ...]:
    outputs, onnx_error = inferred
    may_differ = _runtime_may_differ(node)
    if (may_differ or any(output.known_shape is None for output in outputs)) and _shape_follows_from_shapes(node):
        try:
            outputs = (_probed_pool if node.kind in _POOLS else _probed)(node, versions, outputs)
        except OnnxRuntimeError as error:
            raise invalid_node(node, onnx_error or f"onnxruntime says: {error}") from error
    elif onnx_error and node.has_fixed_inputs and not any(subgraphs(node.proto)):
        # Of shapes that it half knows, ONNX also complains where onnxruntime does not.
        raise invalid_node(node, onnx_error)
    elif may_differ and not (node.kind == "Resize" and node.argument("sizes", 3)):
        outputs = tuple(each if each.dtype == NOT_A_TENSOR else each.with_shape(None) for each in outputs)
    _check_fit(node, outputs)
    return _with_runtime_types(node, versions, outputs)


def _with_runtime_types(node: Node, versions: Versions, outputs: tuple[Operand, ...]) -> tuple[Operand, ...]:
    """Where ONNX found no type, and the node cannot be probed. onnxruntime knows them without a run."""
    if all(each.type.WhichOneof("value") for each in outputs):
        return outputs
    reads = {name: each.with_shape(None) if _is_open(each) else each for name, each in node.reads.items()}
    try:
        results = open_session(node_model(replace(node, reads=reads), versions)).get_outputs()
    except OnnxRuntimeError:  # Its CPU subgraph, which knows more of its inputs, decides.
        return outputs
    # The later outputs of such operators are caches and the like, whose lengths may follow an input's values.
    trusted = node.has_fixed_inputs and node.op_type not in _SHAPED_BY_DATA and not any(subgraphs(node.proto))
    first = results[0].shape if trusted and all(isinstance(dim, int) for dim in results[0].shape) else None
    return tuple(
        Operand.of_type(each.name, onnx.helper.make_tensor_type_proto(_RUNTIME_TYPES[result.type], shape))
        if result.type in _RUNTIME_TYPES
        else each
        for each, result, shape in zip_longest(outputs, results, [first or None])
    )


def _is_open(operand: Operand) -> bool:
    return operand.known_shape is None and operand.dtype != NOT_A_TENSOR


def _check_steps(node: Node) -> None:
    """ONNX's inference divides by these unchecked."""
    for key in ("strides", "dilations", "kernel_shape", "blocksize", "group", "num_groups", "num_outputs"):
        numbers = np.ravel(node.attribute(key, 1))
        if not node.proto.domain and (numbers.dtype.kind != "i" or numbers.min() < 1):
            raise invalid_node(node, f"its {key} must be positive integers")


def _inferred_types(node: Node, versions: Versions) -> dict[str, onnx.TypeProto]:
    if not onnx.defs.has(node.op_type, node.opset, node.proto.domain):
        return {}
    if not all(operand.type.WhichOneof("value") for operand in node.reads.values()):
        return {}
    schema = onnx.defs.get_schema(node.op_type, node.opset, node.proto.domain)
    if any(subgraphs(node.proto)) or not schema.has_type_and_shape_inference_function:
        graph = onnx.shape_inference.infer_shapes(node_model(node, versions)).graph
        return {value.name: _without_declared_shapes(node, value.type) for value in (*graph.output, *graph.value_info)}
    arguments = {
        name: onnx.numpy_helper.from_array(operand.data, name)
        for name, operand in node.reads.items()
        if operand.data is not None and operand.data.size <= SHAPE_ARGUMENT_ELEMENTS and operand.data.ndim <= 1
    }
    types = {name: operand.type for name, operand in node.reads.items()}
    opsets = [onnx.helper.make_opsetid(node.proto.domain, node.opset)]
    return onnx.shape_inference.infer_node_outputs(
        schema, node.proto, types, arguments, None, opsets, versions.ir_version
    )


def _without_declared_shapes(node: Node, kind: onnx.TypeProto) -> onnx.TypeProto:
    """A subgraph declares the shapes of one run, which others need not keep."""
    copy = onnx.TypeProto()
    copy.CopyFrom(kind)
    if node.kind in CONTROL_FLOW and copy.HasField("tensor_type"):
        copy.tensor_type.ClearField("shape")
    for dim in copy.tensor_type.shape.dim:
        dim.ClearField("dim_param")
    return copy


def _runtime_may_differ(node: Node) -> bool:
    if node.op_type in (*_POOLS, "ConvTranspose"):
        automatic = node.attribute("auto_pad", "NOTSET") != "NOTSET"
        return automatic or bool(node.attribute("ceil_mode") or node.attribute("output_shape"))
    if node.op_type == "Slice":
        return any(step < 0 for step in node.argument("steps", 4) or ())
    return node.op_type in _SHAPED_BY_FIRST_INPUT and not _resizes_exactly(node)


def _resizes_exactly(node: Node) -> bool:
    """Whole scales and plain sizes leave nothing to round, which spares running it on a large image."""
    if node.attribute("keep_aspect_ratio_policy", "stretch") != "stretch" or node.attribute("axes"):
        return False
    if node.attribute("coordinate_transformation_mode") == "tf_crop_and_resize":
        return False
    scales, sizes = node.argument("scales", 1 if node.opset < 11 else 2), node.argument("sizes", 3)
    numbers = scales or sizes or []
    return bool(scales) != bool(sizes) and all(each >= 1 and each % 1 == 0 for each in numbers)


def _shape_follows_from_shapes(node: Node) -> bool:
    if node.op_type in _SHAPED_BY_DATA or node.too_large_to_fold or not node.has_fixed_inputs:
        return False
    if node.op_type in _SHAPED_BY_FIRST_INPUT:
        return all(operand.is_constant for operand in node.inputs[1:])
    return node.op_type in _INTEGERS_ARE_DATA or not any(each.dtype in ("int64", "int32") for each in node.variables)


def _probed(node: Node, versions: Versions, inferred: Sequence[Operand]) -> tuple[Operand, ...]:
    feeds = {each.name: np.full(each.shape, "" if each.dtype == "object" else 1, each.dtype) for each in node.variables}
    outputs = []
    for guess, result in zip(inferred, run_node(node, versions, feeds), strict=True):
        if not isinstance(result, np.ndarray):
            outputs.append(guess)
            continue
        element = guess.type.tensor_type.elem_type or onnx.helper.np_dtype_to_tensor_dtype(result.dtype)
        outputs.append(Operand.of_type(guess.name, onnx.helper.make_tensor_type_proto(element, result.shape)))
    return tuple(outputs)


def _probed_pool(node: Node, versions: Versions, inferred: Sequence[Operand]) -> tuple[Operand, ...]:
    """One plane shows the shape of all."""
    if len(node.inputs) != 1 or (image := node.inputs[0]).rank < 3 or not image.size:
        return _probed(node, versions, inferred)
    plane = replace(node, reads={image.name: image.with_shape((1, 1, *image.shape[2:]))})
    return tuple(each.with_shape((*image.shape[:2], *each.shape[2:])) for each in _probed(plane, versions, inferred))


def _check_fit(node: Node, outputs: Sequence[Operand]) -> None:
    """Mismatches that ONNX's inference lets through."""
    if any(operand.known_shape is None for operand in (*node.inputs, *outputs)):
        return
    if node.kind == "Reshape" and node.input(0).size != outputs[0].size:
        raise invalid_node(node, f"it cannot make the shape {shape_text(outputs[0].shape)}")
    if node.kind in ("Conv", "ConvTranspose"):
        weights, groups, bias = node.input(1).shape, node.attribute("group", 1), node.optional(2)
        channels = weights[1] * groups if node.kind == "Conv" else weights[0]
        if groups < 1 or node.input(0).shape[1] != channels or weights[0] % groups:
            raise invalid_node(node, f"its weights take {channels} channels in {groups} groups")
        if tuple(node.attribute("kernel_shape", weights[2:])) != weights[2:]:
            raise invalid_node(node, "its kernel_shape is not that of its weights")
        if bias is not None and bias.size != outputs[0].shape[1]:
            raise invalid_node(node, "its bias is not one number a channel")
    if node.kind in ("LSTM", "GRU", "RNN") and any(node.input(position).rank != 3 for position in range(3)):
        raise invalid_node(node, "its input and its weights must have three axes")
    if node.op_type == "GridSample" and not _grid_fits(*(node.input(position).shape for position in (0, 1))):
        raise invalid_node(node, "its grid does not have a point for each image, with a number for each axis")
    if node.kind == "AffineGrid" and node.input(0).shape != (
        outputs[0].shape[0],
        outputs[0].rank - 2,
        outputs[0].rank - 1,
    ):
        raise invalid_node(node, "it does not have a matrix for each image, with a row for each axis")
    if node.kind == "LpNormalization" and not 0 <= node.axis(-1) < node.input(0).rank:
        raise invalid_node(node, "its axis is not one of the input's")
    if node.kind == "Gemm" and (addend := node.optional(2)) is not None:
        pairs = zip(reversed(addend.shape), reversed(outputs[0].shape), strict=False)
        if addend.rank > 2 or any(size not in (1, whole) for size, whole in pairs):
            raise invalid_node(node, "its third input does not broadcast to the result")
    if node.kind in ("Conv", "MaxPool", "AveragePool") and node.input(0).size and not math.prod(outputs[0].shape):
        raise invalid_node(node, "its window is larger than its input")


def _grid_fits(images: tuple[int, ...], grid: tuple[int, ...]) -> bool:
    return len(images) == len(grid) > 2 and (grid[0], grid[-1]) == (images[0], len(images) - 2)


def invalid_node(node: Node, cause: str) -> MapperError:
    shapes = ", ".join(shape_text(operand.known_shape) for operand in node.inputs)
    return MapperError(
        f"node {node.name!r} ({node.kind}) cannot run on inputs of shape {shapes}: {cause}. "
        "Check any --input-shape, and that onnxruntime runs the model."
    )
