"""Which keys each query sees. This is integer arithmetic, which folds or runs on the CPU before the NPU starts.

Positions and conditions broadcast to (samples, heads, queries, keys).
"""

import functools
from collections.abc import Sequence

import numpy as np

from mapper.frontend.model import Operand
from mapper.frontend.onnx.scope import Replacement


def counts(new: Replacement, operand: Operand) -> str:
    """A number for each sample."""
    return new.reshape(new.to_int64(operand.name), (-1, 1, 1, 1))


def query_positions(new: Replacement, first: str, queries: int) -> str:
    return new.add("Add", [first, new.integers(np.arange(queries).reshape(1, 1, -1, 1))])


def key_positions(new: Replacement, keys: int) -> str:
    return new.integers(np.arange(keys).reshape(1, 1, 1, -1))


def within(new: Replacement, queries: str, keys: str, before: int, after: int) -> list[str]:
    """The conditions under which a key is at most so far from a query. A negative distance is no bound."""
    conditions = []
    if before >= 0:
        conditions.append(new.add("Greater", [keys, new.add("Sub", [queries, new.integers(before + 1)])]))
    if after >= 0:
        conditions.append(new.add("Less", [keys, new.add("Add", [queries, new.integers(after + 1)])]))
    return conditions


def additive_mask(new: Replacement, conditions: Sequence[str], dtype: str) -> str:
    """Zero where all the conditions hold, and else the type's least value."""
    visible = functools.reduce(lambda first, second: new.add("And", [first, second]), conditions)
    return new.add("Where", [visible, new.constant(0, dtype), new.constant(np.finfo(dtype).min, dtype)])
