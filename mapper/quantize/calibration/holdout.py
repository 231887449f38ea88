"""Divides the calibration data between setting the scales and measuring the result."""

from collections.abc import Collection
from dataclasses import dataclass

from mapper.io.data import Execution, Executions
from mapper.ir.network import Network
from mapper.quantize.budget import PLACING_MACS, QUICK_MACS, affordable_runs

HELD_OUT_SHARE = 0.25
MOST_MEASURED = 32
MOST_MEASURED_IF_SLOW = 8


@dataclass(frozen=True, eq=False)
class TestData:
    """The executions on which accuracy is measured. The first `held_out` of them set no scale."""

    executions: tuple[Execution, ...]
    held_out: int


def divide(data: Executions, network: Network, *, hold_out: bool) -> tuple[Executions, TestData]:
    """The executions that set the scales, and the test data.

    A quick model is also tested on some of the first, since a few executions can miss a rare fault.
    """
    quick = min(MOST_MEASURED, affordable_runs(network, QUICK_MACS + PLACING_MACS * len(network.nodes)))
    count = max(1, min(int(len(data) * HELD_OUT_SHARE), max(MOST_MEASURED_IF_SLOW, quick)))
    held = set(_spread(len(data), count)) if len(data) > 1 else set()
    others = [index for index in range(len(data)) if index not in held]
    extra = {others[place] for place in _spread(len(others), max(quick, count) - len(held))}
    chosen = {index: execution for index, execution in enumerate(data) if index in held or index in extra}
    executions = tuple(chosen[index] for index in (*sorted(held), *sorted(extra)))
    return (without(data, held), TestData(executions, len(held))) if hold_out else (data, TestData(executions, 0))


def without(data: Executions, indexes: Collection[int]) -> Executions:
    return Executions(len(data) - len(indexes), lambda: (each for at, each in enumerate(data) if at not in indexes))


def _spread(total: int, count: int) -> list[int]:
    """Evenly spaced, because data is often sorted by class."""
    return sorted({(2 * index + 1) * total // (2 * count) for index in range(count)})
