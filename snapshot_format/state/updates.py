"""A state's next value, in the model's form."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from snapshot_format.state import State


def next_value(state: State, value: NDArray[Any], update: NDArray[Any], positions: NDArray[Any] | None) -> NDArray[Any]:
    """A new array, since a call's results may hold the old one."""
    if positions is not None:
        value = value.copy()
        np.moveaxis(value, state.axis, 0)[positions.ravel()] = np.moveaxis(update, state.axis, 0)
        return value
    if state.kind == "appended":
        joined = np.concatenate([value, update], state.axis)
        return joined.take(range(update.shape[state.axis], joined.shape[state.axis]), state.axis)
    return np.array(update)
