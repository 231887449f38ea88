"""Small rewrites of single operators, most of them for what exporters write."""

import numpy as np
import onnx

from mapper.frontend.model import Node, Operand
from mapper.frontend.onnx.protos import copy_of, defined_names, in_order, rename_values
from mapper.frontend.onnx.reading import tensor_values
from mapper.frontend.onnx.rewrites.cheap_values import is_cheap
from mapper.frontend.onnx.scope import Protos, Replacement, Scope


def without_blanks(node: Node) -> Protos | None:
    """onnxruntime reads an empty auto_pad, or empty axes of a Squeeze or Resize, as the default. ONNX does not."""
    key = "axes" if node.kind in ("Squeeze", "Resize") else "auto_pad"
    no_axes = node.kind == "Squeeze" and (axes := node.constant(1)) is not None and not axes.size
    if node.attribute(key) not in ("", []) and not no_axes:
        return None
    proto = copy_of(node.proto)
    del proto.attribute[:]
    proto.attribute.extend(each for each in node.proto.attribute if each.name != key)
    if no_axes:
        del proto.input[1:]
    return [proto]


def take_branch(node: Node, scope: Scope) -> Protos | None:
    condition = node.constant(0)
    if condition is None or condition.size != 1:
        return None
    branch = node.attribute("then_branch" if condition.item() else "else_branch")
    if branch is None or len(branch.output) != len(node.proto.output) or branch.sparse_initializer:
        return None
    rename_values(branch, {name: scope.names.fresh(f"{node.name}/{name}") for name in defined_names(branch)})
    for tensor in branch.initializer:
        scope.operands[tensor.name] = Operand.constant(tensor.name, tensor_values(tensor))
    pairs = zip(branch.output, node.proto.output, strict=True)
    copies = [onnx.helper.make_node("Identity", [inner.name], [outer], node.name) for inner, outer in pairs if outer]
    return in_order(branch.node) + copies


def cast_like(node: Node, scope: Scope) -> Protos | None:
    element = node.input(1).type.tensor_type.elem_type if len(node.inputs) == 2 else 0
    if not element:
        return None
    return Replacement(node, scope).finish("Cast", [node.input(0).name], to=element, **node.attributes)


def scalar_range(node: Node, scope: Scope) -> Protos | None:
    """onnxruntime takes bounds of shape (1,), which exporters write, unless it can see that shape in advance."""
    odd = [operand.data is not None and operand.shape == (1,) for operand in node.inputs]
    if not any(odd):
        return None
    new = Replacement(node, scope)
    pairs = zip(node.inputs, odd, strict=True)
    return new.finish(
        "Range",
        [new.constant(each.values.reshape(())) if is_odd else each.name for each, is_odd in pairs],
    )


def stft_of_rows(node: Node, scope: Scope) -> Protos | None:
    """Likewise it takes real signals without their last axis of 1."""
    signal = node.input(0)
    if len(signal.type.tensor_type.shape.dim) != 2:
        return None
    new = Replacement(node, scope)
    widened = new.add("Unsqueeze", [signal.name, new.constant([2], np.int64)])
    return new.finish("STFT", [widened, *node.proto.input[1:]], **node.attributes)


def sequence_element(node: Node, scope: Scope) -> Protos | None:
    """An element of a sequence that was just built or split, as PyTorch's exporter writes chunk and unbind."""
    source, position = scope.producers.get(node.proto.input[0]), node.constant(1)
    if source is None or position is None:
        return None
    index = int(position.item())
    new = Replacement(node, scope)
    if source.kind == "SequenceConstruct" and -len(source.inputs) <= index < len(source.inputs):
        return new.finish("Identity", [source.inputs[index].name])
    if source.kind != "SplitToSequence" or source.input(0).known_shape is None:
        return None
    whole, axis, split = source.input(0), source.axis(0), source.constant(1)
    if source.optional(1) is None and not source.attribute("keepdims", 1):
        return new.finish("Gather", [whole.name, node.input(1).name], axis=axis)
    if source.optional(1) is not None and split is None:
        return None
    if split is None or split.ndim == 0:
        edges = [*range(0, whole.shape[axis], 1 if split is None else max(int(split), 1)), whole.shape[axis]]
    else:
        edges = [0, *np.cumsum(split).tolist()]
    if not -len(edges) < index < len(edges) - 1:
        return None
    index %= len(edges) - 1
    bounds = (new.constant([value], np.int64) for value in (edges[index], edges[index + 1], axis))
    return new.finish("Slice", [whole.name, *bounds])


def concat_without_empties(node: Node, scope: Scope) -> Protos | None:
    """An empty cache, or a roll by nothing."""
    filled = [each.name for each in node.inputs if each.known_shape is None or each.shape[node.attribute("axis")]]
    if len(filled) in (0, len(node.inputs)):
        return None
    return Replacement(node, scope).finish("Concat", filled, **node.attributes)


def split_without_empties(node: Node, scope: Scope) -> Protos | None:
    sizes = node.argument("split", 1)
    if not sizes or all(sizes) or not any(sizes) or (shape := node.input(0).known_shape) is None:
        return None
    new, axis = Replacement(node, scope), node.axis(0)
    if sum(sizes) != shape[axis]:
        return None
    parts = list(zip(node.proto.output, sizes, strict=True))
    empty = np.zeros((*shape[:axis], 0, *shape[axis + 1 :]), node.input(0).dtype)
    for name in (name for name, size in parts if not size):
        new.add("Identity", [new.constant(empty)], output=name)
    names, kept = zip(*(part for part in parts if part[1]), strict=True)
    if "split" in node.attributes:
        return [*new.protos, onnx.helper.make_node("Split", node.proto.input, names, node.name, axis=axis, split=kept)]
    inputs = [node.input(0).name, new.constant(kept, np.int64)]
    return [*new.protos, onnx.helper.make_node("Split", inputs, names, node.name, axis=axis)]


def constant_base(node: Node, scope: Scope) -> Protos | None:
    base, exponent = node.constant(0), node.input(1)
    if base is None or exponent.is_constant or not exponent.is_float or exponent.dtype != base.dtype.name:
        return None
    if not (np.isfinite(base) & (base > 0)).all():
        return None
    new = Replacement(node, scope)
    return new.finish("Exp", [new.add("Mul", [exponent.name, new.constant(np.log(base))])])


def triangle(node: Node, scope: Scope) -> Protos | None:
    source, offset = node.input(0), node.constant(1) if node.optional(1) else np.zeros((), int)
    if offset is None or not source.is_float or source.known_shape is None or is_cheap(source, scope):
        return None
    new, everything = Replacement(node, scope), np.ones(source.shape[-2:], bool)
    kept = (np.triu if node.attribute("upper", 1) else np.tril)(everything, offset.item())
    return new.finish("Where", [new.constant(kept), source.name, new.constant(0, source.dtype)])
