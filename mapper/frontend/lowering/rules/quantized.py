"""The scales and zero points of an already quantized model."""

import math

from mapper.frontend.lowering.builder import Builder
from mapper.frontend.lowering.rule import limit, rule
from mapper.frontend.lowering.rules.activations import lookup
from mapper.frontend.lowering.strided import Strided
from mapper.frontend.model import CODE_TYPES, Node
from mapper.ir.formula import VARIABLE
from snapshot_format.numbers import NumberType


def _code_dtype(node: Node) -> str:
    return (node.output if node.op_type == "QuantizeLinear" else node.input(0)).dtype


def code_type(node: Node) -> NumberType:
    parameters = node.scale_and_zero_point()
    assert parameters is not None
    return NumberType("int8" if _code_dtype(node) == "int8" else "uint8", *parameters)


@limit("a feature map's codes must be int8 or uint8")
def _eight_bits(node: Node) -> str | None:
    return None if _code_dtype(node) in CODE_TYPES else f"they are {_code_dtype(node)}"


@limit("a feature map must have one positive scale")
def _one_scale(node: Node) -> str | None:
    if any(each.size != 1 for each in node.inputs[1:]):
        return f"it has {max(each.size for each in node.inputs[1:])}"
    scale = float(node.input(1).values.item())
    return None if 0 < scale < math.inf else f"it is {scale:g}"


_LIMITS = (_eight_bits, _one_scale)


@rule(
    "QuantizeLinear",
    "com.microsoft.QuantizeLinear",
    becomes="The type of the result before it",
    limits=_LIMITS,
    computes=False,
)
def _quantize(builder: Builder, node: Node) -> Strided:
    view, wanted = builder.view(node.input(0)), code_type(node)
    return view if builder.tensors[view.tensor].given_type == wanted else lookup(builder, view, given_type=wanted)


@rule(
    "DequantizeLinear",
    "com.microsoft.DequantizeLinear",
    becomes="Nothing. Weights keep their codes, with a scale and zero point for each output channel",
    limits=_LIMITS,
    computes=False,
)
def _dequantize(builder: Builder, node: Node) -> Strided:
    view, wanted = builder.view(node.input(0)), code_type(node)
    held = builder.tensors[view.tensor].given_type
    assert held is not None
    if held == wanted:
        return view
    same_codes = (VARIABLE / held.scale + (held.zero_point - wanted.zero_point)) * wanted.scale
    return lookup(builder, view, same_codes, given_type=wanted)
