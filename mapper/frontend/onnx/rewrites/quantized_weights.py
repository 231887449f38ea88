"""Products whose weights alone have fixed scales. Each becomes a float product with those weights."""

from typing import Final

import numpy as np

from mapper.frontend.model import Array, Codes, Node, Operand
from mapper.frontend.onnx.protos import copy_of
from mapper.frontend.onnx.scope import Protos, Replacement, Scope

_DYNAMIC: Final = "dynamic quantization"


def dynamically_quantized(node: Node, scope: Scope) -> Protos | None:
    """`Cast(MatMulInteger(DynamicQuantizeLinear(x), codes)) * (x's scale * scale)` stands for a float product.

    The NPU has no scales that follow the data, so x is quantized like any other tensor. Likewise for ConvInteger.
    """
    first, second = node.proto.input
    cast, scales = scope.producer(first, "Cast"), scope.producer(second, "Mul")
    if cast is None or scales is None:
        return None
    sums, bias = cast.proto.input[0], None
    if (biased := scope.producer(sums, "Add")) is not None:
        if (bias := _rounded_bias(biased.input(1), scales, scope)) is None:
            return None
        sums = biased.proto.input[0]
    if (product := scope.producer(sums, "MatMulInteger", "ConvInteger")) is None:
        return None
    quantizer = scope.producer(product.proto.input[0], "DynamicQuantizeLinear")
    if quantizer is None or scales.proto.input[0] != quantizer.proto.output[1]:
        return None
    codes = _weight_codes(product, scales.input(1))
    if codes is None or product.proto.input[2:3] != quantizer.proto.output[2:3] or cast.output.dtype != "float32":
        return None
    new, scope.dropped_scales[product.name] = Replacement(product, scope), _DYNAMIC
    operands = [quantizer.proto.input[0], new.constant(codes.dequantized())]
    result = new.add(product.op_type.removesuffix("Integer"), operands, **product.attributes)
    if bias is None:
        new.protos[-1].output[0] = node.proto.output[0]
    else:
        new.add("Add", [result, new.constant(bias)], output=node.proto.output[0])
    return new.protos


def _rounded_bias(addend: Operand, scales: Node, scope: Scope) -> Array | None:
    """Older quantizers add `Reshape(Cast(Floor(bias / scales)))` to the integer sums."""
    value = addend
    for kind in ("Reshape", "Cast", "Floor", "Div"):
        if (producer := scope.producer(value.name, kind)) is None:
            return None
        value, last = producer.input(0), producer
    divisor = scope.producers.get(last.proto.input[1])
    if value.data is None or divisor is None or (divisor.kind, divisor.inputs) != (scales.kind, scales.inputs):
        return None
    return value.data.reshape(addend.shape)


def dynamic_matmul(node: Node, scope: Scope) -> Protos | None:
    """DynamicQuantizeMatMul, and MatMulIntegerToFloat behind DynamicQuantizeLinear: the optimiser's forms of that."""
    names, positions = [*node.proto.input, "", "", ""], (1, 2, 3, 4)
    source = names[0]
    if node.op_type == "MatMulIntegerToFloat":
        quantizer, positions = scope.producer(source, "DynamicQuantizeLinear"), (1, 3, 5, 6)
        if quantizer is None or node.input(3).dtype != "float32":
            return None
        if list(quantizer.proto.output) != [names[0], names[2], names[4]]:
            return None
        source = quantizer.proto.input[0]
    values, scales, zero_points = (node.constant(position) for position in positions[:3])
    if values is None or values.ndim != 2 or scales is None or (zero_points is None and names[positions[2]]):
        return None
    weights = Codes(values, scales, np.zeros(()) if zero_points is None else zero_points).dequantized()
    scope.dropped_scales[node.name] = _DYNAMIC
    return _dense(Replacement(node, scope), source, weights, names[positions[3]])


def dynamic_lstm(node: Node, scope: Scope) -> Protos | None:
    """Its weights are transposed, with a scale for each direction, or for each sum of each."""
    if any(not node.input(position).is_constant for position in (1, 2, 8, 9, 10, 11)):
        return None
    new, inputs = Replacement(node, scope), list(node.proto.input[:8])
    for position, first in ((1, 8), (2, 10)):
        values = node.input(position).values
        scales, zero_points = (node.input(each).values.reshape(len(values), 1, -1) for each in (first, first + 1))
        inputs[position] = new.constant(Codes(values, scales, zero_points).dequantized().swapaxes(1, 2))
    scope.dropped_scales[node.name] = _DYNAMIC
    proto = copy_of(node.proto)
    proto.op_type, proto.domain, proto.input[:] = "LSTM", "", inputs
    return [proto]


def matmul_n_bits(node: Node, scope: Scope) -> Protos | None:
    """Its rule takes only a constant bias."""
    if (bias := node.optional(5)) is None or bias.is_constant:
        return None
    new = Replacement(node, scope)
    product = new.add(node.op_type, node.proto.input[:5], main=True, domain=node.proto.domain, **node.attributes)
    return new.finish("Add", [product, bias.name], main=False)


def _dense(new: Replacement, source: str, weights: Array, bias: str) -> Protos:
    operands = [source, new.constant(weights)]
    if not bias:
        return new.finish("MatMul", operands)
    return new.finish("Add", [new.add("MatMul", operands, main=True), bias], main=False)


def _weight_codes(product: Node, scales: Operand) -> Codes | None:
    values, zero_points = product.constant(1), product.constant(3) if product.optional(3) else np.zeros(())
    if values is None or zero_points is None or scales.data is None:
        return None
    by_column = product.kind == "MatMulInteger" and values.ndim == 2
    if any(each.shape not in ((), (1,)) and not (by_column and each.ndim == 1) for each in (scales.data, zero_points)):
        return None
    return Codes(values, scales.data, zero_points)
