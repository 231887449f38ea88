"""Divides the calibration data between setting the scales and measuring the result."""

import hashlib
import pickle
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from mapper.io.data import Execution, Executions
from mapper.ir.network import Network
from mapper.quantize.budget import PLACING_MACS, QUICK_MACS, affordable_runs, is_light

HELD_OUT_SHARE = 0.25
FEWEST_HELD_OUT = 4
"""Or half of the executions, if that is fewer."""
FEWEST_CALIBRATING = 8
FEWEST_VALUES = 256
MOST_MEASURED = 32
MOST_MEASURED_IF_SLOW = 8
MOST_BLENDS = 224
FEWEST_LEVELS = 16
"""An input with fewer distinct values is a mask or a category, and is not blended."""
DECISIONS = frozenset((
    "ArgMax", "ArgMin", "TopK", "Hardmax", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Sign", "Round",
    "Floor", "Ceil", "Mod", "NonZero", "NonMaxSuppression", "Shrink", "ThresholdedRelu",
))  # fmt: skip


@dataclass(frozen=True, eq=False)
class TestData:
    """What accuracy is measured on. The first `held_out` executions set no scale; the last `blends` are made up."""

    executions: tuple[Execution, ...]
    held_out: int = 0
    blends: int = 0


def divide(data: Executions, network: Network, *, hold_out: bool) -> tuple[Executions, TestData]:
    """The executions that set the scales, and the test data. If all are alike, none is held out.

    A quick model is also tested on some of the first, since a few executions can miss a rare fault.
    """
    affordable = affordable_runs(network, QUICK_MACS + PLACING_MACS * len(network.nodes))
    quick = min(MOST_MEASURED, affordable)
    wanted = max(int(len(data) * HELD_OUT_SHARE), min(len(data) // 2, FEWEST_HELD_OUT), 1)
    held = _spread(len(data), min(wanted, max(MOST_MEASURED_IF_SLOW, quick)))
    others = sorted(set(range(len(data))) - set(held))
    tested = [*held, *(others[place] for place in _spread(len(others), min(len(others), quick - len(held))))]
    chosen, digests = dict[int, Execution](), []
    for index, execution in enumerate(data):
        digests.append(hashlib.sha256(pickle.dumps(execution)).digest())
        chosen |= {index: execution} if index in tested else {}
    executions = tuple(chosen[index] for index in tested)
    if not hold_out or len(set(digests)) == 1:
        return data, TestData(executions)
    # A copy of a held-out execution must set no scale either, but some execution must.
    while (held_digests := {digests[index] for index in held}) == set(digests):
        held.pop()
    decides = is_light(network) and any(node.op_type in DECISIONS for node in network.nodes)
    blends = tuple(_blends(executions, min(MOST_BLENDS, affordable))) if decides else ()
    left_out = {index for index, digest in enumerate(digests) if digest in held_digests}
    return without(data, left_out), TestData(executions + blends, len(held), len(blends))


def is_too_little(calibrating: Executions, test: TestData) -> bool:
    """For INT8's ranges to hold on other inputs, or to be tested."""
    values = len(calibrating) * sum(array.size for array in test.executions[0])
    return not test.held_out or (len(calibrating) < FEWEST_CALIBRATING and values < FEWEST_VALUES)


def _blends(executions: Sequence[Execution], count: int) -> Iterator[Execution]:
    """Executions between the given ones. Rounding flips a decision seldom, so it takes many to see how often."""
    stacks = [np.stack(arrays) for arrays in zip(*executions, strict=True)]
    blended = [
        each.dtype.kind == "f" and np.isfinite(each).all() and len(np.unique(each)) > FEWEST_LEVELS for each in stacks
    ]
    generator = np.random.default_rng(0)
    for _ in range(count if any(blended) else 0):
        (first, second), share = generator.choice(len(executions), 2), generator.uniform(0, 0.5)
        yield tuple(
            np.asarray(each[first] + share * (each[second] - each[first]) if blends else each[first], each.dtype)
            for each, blends in zip(stacks, blended, strict=True)
        )


def without(data: Executions, indexes: Collection[int]) -> Executions:
    return Executions(len(data) - len(indexes), lambda: (each for at, each in enumerate(data) if at not in indexes))


def _spread(total: int, count: int) -> list[int]:
    """Evenly spaced, because data is often sorted by class."""
    return sorted({(2 * index + 1) * total // (2 * count) for index in range(count)})
