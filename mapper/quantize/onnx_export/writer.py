"""Collects ONNX nodes and constants under names that do not collide."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike
from onnx import helper, numpy_helper

from mapper.ir.names import UniqueNames

OPSET = 19
"""The first in which an AveragePool has dilations."""


class OnnxWriter:
    def __init__(self, taken: Iterable[str] = ()) -> None:
        self.graph = onnx.GraphProto(name="mapper")
        self.names = UniqueNames(taken)
        self.scope = ""
        """Begins the names of the nodes that follow."""

    def node(self, op_type: str, *inputs: str, output: str | None = None, **attributes: Any) -> str:
        name = self.names.fresh(f"{self.scope}/{op_type}")
        self.graph.node.append(helper.make_node(op_type, inputs, [output or name], name, **attributes))
        return output or name

    def constant(self, values: ArrayLike, dtype: DTypeLike = np.float32) -> str:
        name = self.names.fresh(f"{self.scope}/constant")
        self.graph.initializer.append(numpy_helper.from_array(np.asarray(values, dtype=dtype), name))
        return name

    def integers(self, values: ArrayLike) -> str:
        return self.constant(values, np.int64)

    def reshape(self, value: str, shape: Sequence[int]) -> str:
        return self.node("Reshape", value, self.integers(shape))

    def transpose(self, value: str, order: Sequence[int]) -> str:
        return value if list(order) == sorted(order) else self.node("Transpose", value, perm=list(order))

    def slice(self, value: str, axis: int, start: int, stop: int, step: int = 1) -> str:
        return self.node("Slice", value, *(self.integers([each]) for each in (start, stop, axis, step)))

    def model(self, opset: int = OPSET) -> onnx.ModelProto:
        imports = [helper.make_opsetid("", opset)]
        version = helper.find_min_ir_version_for(imports)
        return helper.make_model(self.graph, opset_imports=imports, ir_version=version, producer_name="mapper")
