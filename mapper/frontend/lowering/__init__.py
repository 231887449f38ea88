"""From ONNX operators to the NPU's primitives."""

from mapper.frontend.lowering.subgraph import lower_subgraph
from mapper.frontend.lowering.support import cpu_reason, overlong_cells

__all__ = ["cpu_reason", "lower_subgraph", "overlong_cells"]
