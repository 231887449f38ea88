"""Inlining a model's local functions."""

from collections.abc import Iterable
from typing import Final

import onnx
import onnx.inliner

from mapper.errors import MapperError
from mapper.frontend.onnx.protos import nested_nodes

_OUTERMOST: Final = "/outermost"
"""Marks the overloads of the calls that one round inlines."""


def inlined(skeleton: onnx.ModelProto, constants: Iterable[str]) -> onnx.ModelProto:
    """ONNX's inliner forgets the defaults of attributes. So it gets one level a round, with the defaults written in."""
    # The inliner must see the initializers' names, so as not to reuse one.
    skeleton.graph.initializer.extend(
        onnx.TensorProto(name=name, data_type=onnx.TensorProto.FLOAT) for name in constants
    )
    _share_opsets(skeleton)
    functions = {(each.domain, each.name, each.overload): each for each in skeleton.functions}
    for function in functions.values():
        function.overload += _OUTERMOST
    while calls := [
        (node, functions[key])
        for node in nested_nodes(skeleton.graph.node)
        if (key := (node.domain, node.op_type, node.overload)) in functions
    ]:
        for node, function in calls:
            given = {attribute.name for attribute in node.attribute}
            node.attribute.extend(default for default in function.attribute_proto if default.name not in given)
            node.overload = function.overload
        skeleton = _one_round(skeleton, functions.values())
    return skeleton


def _share_opsets(model: onnx.ModelProto) -> None:
    """ONNX requires a function's operators to mean the same in the model's opset."""
    versions = {each.domain: each.version for each in model.opset_import}
    for function in model.functions:
        for opset in function.opset_import:
            if opset.domain not in versions:
                versions[opset.domain] = opset.version
                model.opset_import.append(opset)
            opset.version = versions[opset.domain]


def _one_round(model: onnx.ModelProto, functions: Iterable[onnx.FunctionProto]) -> onnx.ModelProto:
    whole = onnx.ModelProto(
        ir_version=model.ir_version, opset_import=model.opset_import, graph=model.graph, functions=functions
    )
    try:
        return onnx.inliner.inline_local_functions(whole)
    except (RuntimeError, ValueError, onnx.checker.ValidationError) as error:
        raise MapperError(
            f"the model's local functions cannot be inlined ({error}). Export it without them."
        ) from error
