"""What a round's end, and each layer, waited for: the chains of the simulator's `waited_for` that lead to them."""

import numpy as np

from mapper.machine.timeline import ROUND_START
from mapper.report.runs import Integers, RoundRuns, counts, integers
from snapshot_format.details.mapping import Steps, Waits


def round_waits(runs: RoundRuns, lane: Integers, item: Integers) -> Waits:
    """`lane` and `item` are those of each kernel run, then of each transfer."""
    row_of_operation = np.argsort(runs.of_all("operation"))
    layer_ends = _layer_ends(runs, runs.of_all("layer")[row_of_operation].tolist())
    numbers: dict[int, int] = {}
    for operation in (*runs.critical_path[-1:], *layer_ends):
        chain = []
        while operation != ROUND_START and operation not in numbers:
            chain.append(operation)
            operation = runs.waited_for[operation]
        for each in reversed(chain):
            numbers[each] = len(numbers)
    rows = row_of_operation[integers(numbers)]
    start = runs.of_all("start")[rows]
    steps = Steps(
        lane=counts(lane[rows]),
        item=counts(item[rows]),
        unit=counts(runs.of_all("unit")[rows]),
        start_cycles=counts(start),
        cycles=counts(runs.of_all("end")[rows] - start),
        waited_for=tuple(numbers.get(runs.waited_for[operation], number) for operation, number in numbers.items()),
    )
    last = numbers[runs.critical_path[-1]] if runs.critical_path else None
    return Waits(steps, last, tuple(numbers[operation] for operation in layer_ends))


def _layer_ends(runs: RoundRuns, layers: list[int]) -> list[int]:
    """A layer that computes on the critical path ends where the path leaves it, and any other with its last kernel.

    `layers` holds each operation's.
    """
    kernels, order = runs.kernels, np.argsort(runs.kernels.end, kind="stable")
    ends = dict(zip(kernels.layer[order].tolist(), kernels.operation[order].tolist(), strict=True))
    on_path = set(kernels.layer[np.isin(kernels.operation, runs.critical_path)].tolist())
    ends.update((layers[operation], operation) for operation in runs.critical_path if layers[operation] in on_path)
    return [ends[layer] for layer in sorted(ends)]
