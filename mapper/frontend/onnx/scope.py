"""What is known so far while folding, and the means to write new nodes into it."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike

from mapper.frontend.model import Codes, Node, Operand, Versions
from mapper.frontend.onnx.rewrites.finiteness import Finiteness
from mapper.ir.names import UniqueNames

Protos = list[onnx.NodeProto]


@dataclass
class Scope:
    versions: Versions
    operands: dict[str, Operand]
    names: UniqueNames
    producers: dict[str, Node] = field(default_factory=dict)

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

    def __init__(self, node: Node, scope: Scope) -> None:
        self.protos: Protos = []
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

    def finish_reshaped(self, name: str, shape: Sequence[int], *, main: bool = True) -> Protos:
        return self.finish("Reshape", [name, self.constant(shape, np.int64)], main=main)

    def finish(self, op_type: str, inputs: Sequence[str], *, main: bool = True, **attributes: Any) -> Protos:
        """Adds the node that makes the first output."""
        self.add(op_type, inputs, output=self._node.proto.output[0], main=main, **attributes)
        return self.protos
