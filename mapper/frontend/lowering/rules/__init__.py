"""The rules, a file for each family of operators. Importing this package registers them."""

from mapper.frontend.lowering.rules import (
    activations,
    arithmetic,
    convolution,
    einsum,
    joining,
    matmul,
    movement,
    normalization,
    pooling,
    quantized,
    recurrent,
    reduction,
    resize,
)

__all__ = [
    "activations", "arithmetic", "convolution", "einsum", "joining", "matmul", "movement", "normalization",
    "pooling", "quantized", "recurrent", "reduction", "resize",
]  # fmt: skip
