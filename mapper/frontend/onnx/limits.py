"""The largest model that is accepted. Each limit is far above real models."""

import math
from typing import Final

from mapper.errors import MapperError

MAX_NODES: Final = 200_000
MAX_MODEL_BATCH: Final = 1024
"""A longer axis 0 is not treated as a batch."""
MAX_NESTING: Final = 16
MAX_UNROLLED_NODES: Final = 8192
"""Of all Loops and Scans together. One that would pass it stays on the CPU."""
MAX_STEP_LAYERS: Final = 1024
"""Of the layers that the steps of all recurrent nodes become, and of the products in all unrolled turns.

Each costs a compile about a tenth of a second and 3 MB.
"""
MAX_TENSOR_ELEMENTS: Final = 1 << 31
MAX_COMPUTED_BYTES: Final = 1 << 33
"""Of the constants that a model computes, beyond the size of what they are computed from."""
MAX_FILLED_WEIGHT_BYTES: Final = 640 << 20
"""Folded on top of the budget: models that are exported for timing alone fill their weights by ConstantOfShape."""


def folding_budget_bytes(stored_bytes: int) -> int:
    """What folding may allocate in all. Quantized weights grow fourfold, and may then pass a few more nodes."""
    return (128 << 20) + 16 * stored_bytes


def check_tensor_size(name: str, shape: tuple[int, ...]) -> None:
    if math.prod(shape) > MAX_TENSOR_ELEMENTS:
        raise MapperError(
            f"tensor {name!r} has shape {shape_text(shape)}, past the limit of {MAX_TENSOR_ELEMENTS:,} elements. "
            "Give a smaller --input-shape, or export a smaller model."
        )


def shape_text(shape: tuple[int | str, ...] | None) -> str:
    return "unknown" if shape is None else "x".join(map(str, shape)) or "scalar"
