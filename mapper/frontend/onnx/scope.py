"""What is known so far while folding, and the means to write new nodes into it."""

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Final

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike

from mapper.frontend.model import Codes, Node, Operand, RowWrite, Versions
from mapper.frontend.onnx.limits import MAX_STEP_LAYERS
from mapper.frontend.onnx.rewrites.finiteness import Finiteness
from mapper.ir.names import UniqueNames

Protos = list[onnx.NodeProto]
_FIRST_WITH_SLICE_INPUTS: Final = 10
_FIRST_WITH_AXES_AS_INPUT: Final = 18


@dataclass
class Scope:
    versions: Versions
    operands: dict[str, Operand]
    names: UniqueNames
    producers: dict[str, Node] = field(default_factory=dict)
    unrolled: list[str] = field(default_factory=list)
    unrolled_nodes_left: int = 0
    unrolled_products_left: int = MAX_STEP_LAYERS
    dropped_scales: dict[str, str] = field(default_factory=dict)
    """By node, what they were the scales of."""
    read: Collection[str] = ()
    """The values that some node of the model reads."""
    declared_shapes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    """Of the model's outputs, with 0 for an open dimension."""
    row_writes: dict[str, RowWrite] = field(default_factory=dict)
    shared_values: dict[Hashable, str] = field(default_factory=dict)

    @cached_property
    def finiteness(self) -> Finiteness:
        return Finiteness(self.producers)

    def producer(self, name: str, *kinds: str) -> Node | None:
        """The producer of a value, if it is of one of these kinds."""
        node = self.producers.get(name)
        return node if node is not None and node.kind in kinds else None

    def producer_before_casts(self, name: str, dtypes: Collection[str]) -> Node | None:
        """The producer of a value, looking through any Casts from and to these types."""
        node = self.producers.get(name)
        while (
            node is not None and node.kind == "Cast" and node.input(0).dtype in dtypes and node.output.dtype in dtypes
        ):
            node = self.producers.get(node.input(0).name)
        return node


Rewrite = Callable[[Node, Scope], Protos | None]
"""Gives the nodes that replace one, or None to keep it."""


class Replacement:
    """The nodes that stand in for one. They are named after it."""

    def __init__(self, node: Node, scope: Scope, protos: Protos | None = None) -> None:
        self.protos: Protos = [] if protos is None else protos
        self._node = node
        self._scope = scope

    def constant(self, values: ArrayLike, dtype: DTypeLike | None = None, codes: Codes | None = None) -> str:
        name = self._scope.names.fresh(f"{self._node.name}/constant")
        self._scope.operands[name] = Operand.constant(name, np.asarray(values, dtype), codes)
        return name

    def add(
        self, op_type: str, inputs: Sequence[str], *, output: str = "", main: bool = False, **attributes: Any
    ) -> str:
        """Returns the output's name. The `main` node takes the name of the node that is replaced."""
        name = self._node.name if main else f"{self._node.name}/{op_type}"
        output = output or self._scope.names.fresh(f"{self._node.proto.output[0]}/{op_type}")
        self.protos.append(onnx.helper.make_node(op_type, inputs, [output], name, **attributes))
        return output

    def reshape(self, name: str, shape: Sequence[int]) -> str:
        return self.add("Reshape", [name, self.constant(shape, np.int64)])

    def integers(self, values: ArrayLike) -> str:
        return self.constant(values, np.int64)

    def to_int64(self, name: str) -> str:
        return self.add("Cast", [name], to=onnx.TensorProto.INT64)

    def slice(self, name: str, axis: int, start: int, end: int) -> str:
        if self._scope.versions.opsets[""] < _FIRST_WITH_SLICE_INPUTS:
            return self.add("Slice", [name], starts=[start], ends=[end], axes=[axis])
        return self.add("Slice", [name, *(self.integers([each]) for each in (start, end, axis))])

    def row_maxima(self, name: str) -> str:
        if self._scope.versions.opsets[""] < _FIRST_WITH_AXES_AS_INPUT:
            return self.add("ReduceMax", [name], axes=[-1])
        return self.add("ReduceMax", [name, self.integers([-1])])

    def checked_index(self, name: str, size: int, rule: str) -> str:
        """The same index, counted from the front. Past `size` the run fails, at a node that is named after `rule`."""
        count = len(self.protos)
        result = self.add("Gather", [self.integers(np.arange(size)), name])
        for added in self.protos[count:]:
            added.name = f"{self._node.name}/{rule}"
        return result

    @property
    def values(self) -> frozenset[str]:
        """Those that its nodes make, and those of the node that it replaces."""
        return frozenset(name for proto in (*self.protos, self._node.proto) for name in proto.output)

    @property
    def shared(self) -> "Replacement":
        """Adds to the same nodes, but only what no rewrite has shared yet: every layer of a decoder has one mask."""
        return _Shared(self._node, self._scope, self.protos)

    def finish_reshaped(self, name: str, shape: Sequence[int], *, main: bool = True) -> Protos:
        return self.finish("Reshape", [name, self.constant(shape, np.int64)], main=main)

    def finish(self, op_type: str, inputs: Sequence[str], *, main: bool = True, **attributes: Any) -> Protos:
        """Adds the node that makes the first output."""
        self.add(op_type, inputs, output=self._node.proto.output[0], main=main, **attributes)
        return self.protos


class _Shared(Replacement):
    def constant(self, values: ArrayLike, dtype: DTypeLike | None = None, codes: Codes | None = None) -> str:
        array = np.asarray(values, dtype)
        key = (array.dtype, array.shape, array.tobytes(), codes)
        if key not in self._scope.shared_values:
            self._scope.shared_values[key] = super().constant(array, codes=codes)
        return self._scope.shared_values[key]

    def add(
        self, op_type: str, inputs: Sequence[str], *, output: str = "", main: bool = False, **attributes: Any
    ) -> str:
        key = (op_type, tuple(inputs), output, repr(attributes))
        known = self._scope.shared_values.get(key)
        # A rewrite that gave up has left names that nothing makes.
        if known is None or not (known in self._scope.operands or any(known in each.output for each in self.protos)):
            known = self._scope.shared_values[key] = super().add(
                op_type, inputs, output=output, main=main, **attributes
            )
        return known
