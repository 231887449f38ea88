"""Functions of one variable, written as a short list of steps."""

import functools
import math
from collections.abc import Callable
from typing import Final, Literal

import numpy as np
from numpy.typing import NDArray

from snapshot_format.record import Natural, Record

Reals = NDArray[np.float64]
FunctionName = Literal[
    "constant", "add", "sub", "mul", "div", "pow", "max", "min", "neg", "abs", "exp", "log",
    "sqrt", "sigmoid", "softplus", "tanh", "erf", "sin", "cos", "if_negative",
]  # fmt: skip


class Step(Record, frozen=True):
    """Value 0 is the variable, and step i makes value i + 1 from earlier values."""

    function: FunctionName
    operands: tuple[Natural, ...] = ()
    constant: float = 0.0


@functools.cache
def _erf_samples() -> tuple[Reals, Reals]:
    points = np.linspace(0.0, 6.0, 1 << 15)
    return points, np.array([math.erf(point) for point in points])


def _erf(values: Reals) -> Reals:
    # numpy has no erf; this grid is within 1e-8 of it.
    return np.copysign(np.interp(np.abs(values), *_erf_samples()), values)


def _if_negative(test: Reals, then: Reals, otherwise: Reals) -> Reals:
    return np.where(test < 0, then, otherwise)


FUNCTIONS: Final[dict[str, tuple[int, Callable[..., Reals]]]] = {
    "add": (2, np.add),
    "sub": (2, np.subtract),
    "mul": (2, np.multiply),
    "div": (2, np.divide),
    "pow": (2, np.power),
    "max": (2, np.maximum),
    "min": (2, np.minimum),
    "neg": (1, np.negative),
    "abs": (1, np.abs),
    "exp": (1, np.exp),
    "log": (1, np.log),
    "sqrt": (1, np.sqrt),
    "sigmoid": (1, lambda x: 1.0 / (1.0 + np.exp(-x))),
    "softplus": (1, lambda x: np.logaddexp(0.0, x)),
    "tanh": (1, np.tanh),
    "erf": (1, _erf),
    "sin": (1, np.sin),
    "cos": (1, np.cos),
    "if_negative": (3, _if_negative),
}
"""Each function's operand count and definition."""


def evaluate(steps: tuple[Step, ...], variable: Reals) -> Reals:
    """The last step's value; with no steps, the variable."""
    values = [variable]
    with np.errstate(all="ignore"):
        for step in steps:
            if step.function == "constant":
                values.append(np.array(step.constant))
            else:
                values.append(FUNCTIONS[step.function][1](*(values[i] for i in step.operands)))
    return np.broadcast_to(values[-1], variable.shape)
