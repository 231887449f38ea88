"""Nodes that lower, but whose results must not be rounded as the NPU would round them."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Final

import numpy as np

from mapper.frontend.lowering.builder import LARGEST_CONSTANT
from mapper.frontend.lowering.rule import RULES
from mapper.frontend.model import Model, Node
from mapper.frontend.partition.accumulators import accumulating_nodes
from mapper.frontend.partition.macs import node_macs
from mapper.frontend.partition.standardising import standardising_nodes

INTEGER_ARITHMETIC: Final = "float arithmetic on integer inputs must not lead back to the CPU, which may need it exact"
INFINITY: Final = "a constant beyond BF16's range must end in a Softmax, a maximum or a clamp"
ANGLES: Final = (
    "a sine or cosine must not encode an input, such as a position or a time step, whose angles may be large"
)
COORDINATES: Final = "arithmetic must not make only the coordinates at which the CPU samples a map"
NAN_TEST: Final = "a Softmax must not be tested for NaN, which a finite stand-in for infinity would not make"
_SAMPLERS: Final = ("GridSample", "RoiAlign")
_QUANTIZERS: Final = ("QuantizeLinear", "DequantizeLinear")
_LARGE_FACTOR: Final = 16
_SATURATING: Final = frozenset((
    "Softmax", "MaxPool", "GlobalMaxPool", "ReduceMax", "Max", "Min", "Clip", "Relu", "Sigmoid", "Tanh", "Exp",
))  # fmt: skip


def inexact_nodes(model: Model, reasons: Mapping[str, str]) -> dict[str, str]:
    """Those that must join `reasons` on the CPU, with their own."""
    from_integers = _made_from_integers(model)
    tested = _tested_for_nan(model)
    wanted = standardising_nodes(model) | _encodings(model) | _coordinates(model, reasons) | tested
    wanted |= accumulating_nodes(model)
    found = {name: why for name, why in wanted.items() if name not in reasons}
    cpu_consumer: dict[str, str] = {}
    escapes: dict[str, bool] = defaultdict(bool, {output.name: True for output in model.outputs})
    for node in reversed(model.nodes):
        saturates = node.kind in _SATURATING and node.name not in tested
        escaping = not saturates and any(escapes[output.name] for output in node.outputs)
        consumer = node.output_entry(cpu_consumer)
        if node.name not in reasons and node.name not in found:
            if node.name in from_integers and consumer is not None:
                found[node.name] = f"{INTEGER_ARITHMETIC}: {consumer!r} reads it there"
            elif escaping and (extreme := _extreme_constant(node)) is not None:
                found[node.name] = f"{INFINITY}: it has {extreme:g}"
        on_cpu = node.name in reasons or node.name in found
        for name in node.reads:
            escapes[name] |= escaping or (on_cpu and not saturates)
            if on_cpu:
                cpu_consumer[name] = node.name
    return found


def _made_from_integers(model: Model) -> set[str]:
    """The nodes with no float input of the model, and no Conv or MatMul, at or before them."""
    values = {operand.name for operand in model.inputs if not operand.is_float}
    names = set()
    for node in model.nodes:
        if all(operand.name in values for operand in node.variables) and not node_macs(node):
            names.add(node.name)
            values.update(output.name for output in node.outputs)
    return names


def _tested_for_nan(model: Model) -> dict[str, str]:
    """Softmaxes behind a guard that the frontend could not replace. The guard needs their NaN."""
    found, tester_of = {}, dict[str, str]()
    for node in reversed(model.nodes):
        if node.kind == "IsNaN":
            tester_of[node.input(0).name] = node.name
        elif node.kind == "Cast" and node.output.name in tester_of:
            tester_of[node.input(0).name] = tester_of[node.output.name]
        elif node.kind == "Softmax" and node.output.name in tester_of:
            found[node.name] = f"{NAN_TEST}: {tester_of[node.output.name]!r} does"
    return found


def _encodings(model: Model) -> dict[str, str]:
    """Sines and cosines of multiples of an input, and what leads to them. BF16 rounds 500 by up to a radian."""
    is_large = {operand.name: not operand.is_float for operand in model.inputs}
    cheap = []
    for node in model.nodes:
        if all(each.name in is_large for each in node.variables) and not _sums_products(node):
            cheap.append(node)
            large = node.kind != "DequantizeLinear" and any(is_large[each.name] for each in node.variables)
            is_large |= dict.fromkeys((output.name for output in node.outputs), large or _may_make_large_angles(node))
    found, angle_of = {}, dict[str, str]()
    for node in reversed(cheap):
        own = node.name if node.kind in ("Sin", "Cos") and is_large.get(node.input(0).name) else None
        if consumer := own or node.output_entry(angle_of):
            found[node.name] = f"{ANGLES}: {consumer!r} does"
            angle_of |= dict.fromkeys(node.reads, consumer)
    return found


def _coordinates(model: Model, reasons: Mapping[str, str]) -> dict[str, str]:
    """A small offset plus a pixel's place loses most of its digits in BF16, so the CPU adds them."""
    found, sampler_of, read_on_npu = {}, dict[str, str](), set[str]()
    for node in reversed(model.nodes):
        sampler = node.output_entry(sampler_of)
        if node.op_type in _SAMPLERS and node.name in reasons:
            sampler_of[node.proto.input[1]] = node.name
        elif sampler and _is_arithmetic(node) and read_on_npu.isdisjoint(each.name for each in node.outputs):
            found[node.name] = f"{COORDINATES}: {sampler!r} does"
            sampler_of |= dict.fromkeys(node.reads, sampler)
        if node.name not in reasons and node.name not in found:
            read_on_npu.update(node.reads)
    return found


def _is_arithmetic(node: Node) -> bool:
    """Or only rearranges. A quantizer stays with the layer that it rounds."""
    rearranges = node.kind in RULES and not RULES[node.kind].computes and node.op_type not in _QUANTIZERS
    return rearranges or node.kind in ("Add", "Sub", "Mul", "Div")


def _sums_products(node: Node) -> bool:
    """An outer product does not."""
    macs = node_macs(node)
    return macs > 0 and (node.output.known_shape is None or macs > node.output.size)


def _may_make_large_angles(node: Node) -> bool:
    """By a row of frequencies, or by a large number."""
    if node.kind not in ("Mul", "Div", "MatMul", "Einsum") or node.output.known_shape is None:
        return False
    constants = [each.data for each in node.inputs if each.data is not None and each.size]
    if node.kind != "Div" and any(np.abs(each).max() > _LARGE_FACTOR for each in constants):
        return True
    if node.kind == "Div" and (divisor := node.constant(1)) is not None and (abs(divisor) < 1 / _LARGE_FACTOR).any():
        return True
    return bool(constants) and all(
        each.known_shape is not None and each.size < node.output.size for each in node.variables
    )


def _extreme_constant(node: Node) -> float | None:
    if RULES[node.kind].data_inputs is not None and node.kind != "Pad":
        return None
    arrays = [each.data for each in node.inputs if each.data is not None and each.is_float and each.size]
    ends = (float(end) for array in arrays for end in (array.min(), array.max()))
    fill = node.attribute("value", 0.0)
    return next((end for end in (*ends, fill) if abs(end) > LARGEST_CONSTANT), None)
