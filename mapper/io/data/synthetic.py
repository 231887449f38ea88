"""Seeded stand-in data, for when the user gives none."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mapper.io.data.executions import Execution, Executions, InputSpec, fixed_shape

SHARE_OF_ONES = 0.75


def synthetic_data(inputs: Sequence[InputSpec], count: int, seed: int = 0) -> Executions:
    """Normal floats, any byte, and zeros and ones for wider integers, which are indices or masks."""

    def read() -> Iterator[Execution]:
        generator = np.random.default_rng(seed)
        for _ in range(count):
            yield tuple(_random_array(generator, each) for each in inputs)

    return Executions(count, read)


def _random_array(generator: np.random.Generator, spec: InputSpec) -> NDArray[Any]:
    shape, dtype = fixed_shape(spec), np.dtype(spec.dtype)
    if spec.fixed_value is not None:
        return np.full(shape, spec.fixed_value, dtype)
    if dtype.kind in "OUS":
        return np.full(shape, "text", dtype=object)
    if dtype.kind in "iu" and dtype.itemsize == 1:
        limits = np.iinfo(dtype)
        return np.asarray(generator.integers(limits.min, limits.max + 1, shape)).astype(dtype)
    if dtype.kind in "iub":
        flags = np.asarray(generator.random(shape) < SHARE_OF_ONES)
        flags.reshape(-1)[:1] = True  # A mask must not hide everything, nor a lone count be zero.
        return flags.astype(dtype)
    return np.asarray(generator.standard_normal(shape, dtype=np.float32)).astype(dtype)
