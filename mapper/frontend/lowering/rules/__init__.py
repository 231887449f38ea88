"""The rules, a file for each family of operators. Importing this package registers them."""

from mapper.frontend.lowering.rules import (
    activations,
    arithmetic,
    convolution,
    cumulative,
    einsum,
    grid_sample,
    joining,
    matmul,
    movement,
    normalization,
    pooling,
    quantized,
    recurrent,
    reduction,
    resize,
    spreading,
)

__all__ = [
    "activations", "arithmetic", "convolution", "cumulative", "einsum", "grid_sample", "joining", "matmul", "movement",
    "normalization", "pooling", "quantized", "recurrent", "reduction", "resize", "spreading",
]  # fmt: skip
