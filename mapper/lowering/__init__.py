"""From ONNX operators to the NPU's primitives."""

from mapper.lowering.subgraph import lower_subgraph
from mapper.lowering.support import cpu_reason

__all__ = ["cpu_reason", "lower_subgraph"]
