"""The values of a node whose outputs do not depend on the model's inputs."""

from dataclasses import replace
from typing import Final

import numpy as np

from mapper.frontend.blocks import CODE_BITS, of_quantized_matrix
from mapper.frontend.model import Array, Codes, Node, Operand, Versions
from mapper.frontend.onnx.inference import invalid_node
from mapper.frontend.onnx.protos import subgraphs
from mapper.frontend.onnx.submodels import OnnxRuntimeError, run_node

RESHAPES: Final = ("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity")
RANDOM: Final = ("RandomNormal", "RandomUniform", "RandomNormalLike", "RandomUniformLike", "Multinomial", "Bernoulli")


def evaluate(node: Node, versions: Versions) -> tuple[Operand, ...] | None:
    """Its outputs as constants, or None if they cannot be known now."""
    if node.kind in ("Shape", "Size") and node.input(0).known_shape is not None:
        shape = node.input(0).shape[node.attribute("start", 0) : node.attribute("end")]
        values = np.array(shape if node.kind == "Shape" else node.input(0).size, np.int64)
        return (Operand.constant(node.output.name, values),)
    if node.outputs and all(each.known_shape and not each.size and each.is_float for each in node.outputs):
        return tuple(Operand.constant(each.name, np.zeros(each.shape, each.dtype)) for each in node.outputs)
    if node.variables or node.too_large_to_fold or not is_foldable(node):
        return None
    if (quick := _without_runtime(node)) is not None:
        return (_with_origin(node, quick),)
    if not all(each.is_plain or not each.type.WhichOneof("value") for each in node.outputs):
        return None
    try:
        results = run_node(node, versions, {})
    except OnnxRuntimeError as error:  # It would fail on the CPU too.
        raise invalid_node(node, f"onnxruntime says: {error}") from error
    if not all(isinstance(result, np.ndarray) for result in results):
        return None
    return tuple(
        _with_origin(node, Operand.constant(output.name, result))
        for output, result in zip(node.outputs, results, strict=True)
    )


def _with_origin(node: Node, result: Operand) -> Operand:
    result = replace(result, was_quantized=any(each.was_quantized for each in node.inputs))
    if node.kind == "Cast" and result.is_float:
        return replace(result, blocks=node.input(0).blocks)
    if node.op_type != "DequantizeLinear":
        return result
    arrays = node.input(0).values, node.input(1).values, node.constant(2)
    blocks = of_quantized_matrix(*arrays, node.axis(1), node.attribute("block_size", 0))
    return replace(result, blocks=blocks, was_quantized=node.input(0).dtype in CODE_BITS)


def is_foldable(node: Node) -> bool:
    """Nothing bounds the time and memory that a subgraph takes."""
    return node.op_type not in RANDOM and not any(subgraphs(node.proto))


def _without_runtime(node: Node) -> Operand | None:
    """The commonest cases, and those that apply to weights, which need then not be copied."""
    data = node.constant(0)
    if data is None or node.output.known_shape is None:
        return None
    name = node.output.name
    if node.kind in RESHAPES:
        return replace(node.input(0).reshaped(node.output.shape), name=name)
    if node.kind == "Transpose":
        return replace(node.input(0).transposed(node.attribute("perm")), name=name)
    if node.kind == "Concat":
        return Operand.constant(name, np.concatenate([each.values for each in node.inputs], node.axis(0)))
    if node.kind == "Cast" and node.input(0).is_float and node.output.is_float:
        with np.errstate(over="ignore"):
            return Operand.constant(name, data.astype(node.output.dtype, copy=False))
    if node.op_type == "DequantizeLinear" and data.dtype.kind in "iu" and not node.attribute("block_size"):
        return _dequantized(node, data)
    return None


def _dequantized(node: Node, values: Array) -> Operand | None:
    scales, zero_points = node.input(1).values, node.constant(2)
    if zero_points is None:
        zero_points = np.zeros(scales.shape, values.dtype)
    shape = [1] * values.ndim
    if scales.size > 1:
        if not 0 <= node.axis(1) < values.ndim or values.shape[node.axis(1)] != scales.size:
            return None
        shape[node.axis(1)] = scales.size
    if zero_points.size != scales.size:
        return None
    codes = Codes(values, scales.reshape(shape), zero_points.reshape(shape))
    return Operand.constant(node.output.name, codes.dequantized().astype(node.output.dtype, copy=False), codes)
