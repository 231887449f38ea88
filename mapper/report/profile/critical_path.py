"""The chain of kernels and transfers that sets the latency, which charges each cycle to one layer and cause."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Final, Literal, NamedTuple

import numpy as np

from mapper.report.runs import NO_CHANNEL, Flags, KernelRuns, ProgramRuns, RoundRuns, TransferRuns
from snapshot_format.details.mapping import ROLES
from snapshot_format.details.profile import Limit
from snapshot_format.target import Device

Cause = Literal["compute", "overhead", "streams", "moves", "weights", "feature_maps", "spills", "control"]
LIMITS: Final[dict[Cause, Limit]] = {
    "compute": "cores",
    "overhead": "cores",
    "streams": "links",
    "moves": "links",
    "weights": "ddr",
    "feature_maps": "ddr",
    "spills": "ddr",
    "control": "control",
}
_DDR_CAUSES: Final[dict[str, Cause]] = {
    "weights": "weights",
    "ifm": "feature_maps",
    "ofm": "feature_maps",
    "spill": "spills",
}

Phase = Literal["running", "setup", "waiting", "short_runs", "writes", "tokens", "routes"]
"""A transfer moves data, starts, waits for a DDR memory, or does so over bytes that it does not want.
A controller has the other three. A kernel's overhead is `setup` to start its layer, and `running` for spills."""


class Charge(NamedTuple):
    layer: int
    """Counts through all programs."""
    cause: Cause
    channel: int = NO_CHANNEL
    phase: Phase = "running"


def critical_cycles(programs: Sequence[ProgramRuns], device: Device) -> Counter[Charge]:
    """A subgraph's first layer pays for setting the switches, and its last for clearing them."""
    charged: Counter[Charge] = Counter()
    first_layer = 0
    for runs in programs:
        last_layer = first_layer + len(runs.program.layers) - 1
        charged[Charge(first_layer, "control", phase="routes")] += runs.set_cycles
        charged[Charge(last_layer, "control", phase="routes")] += runs.clear_cycles
        for each in runs.rounds:
            for charge, cycles in _round_charges(each, first_layer, device):
                charged[charge] += int(cycles) * each.repeats
        first_layer = last_layer + 1
    return +charged


def _round_charges(runs: RoundRuns, first_layer: int, device: Device) -> Iterator[tuple[Charge, int]]:
    """The time before an operation goes to its layer, and that after the last one to the last one's."""
    rows: dict[int, tuple[KernelRuns | TransferRuns, int]] = {}
    for kind in (runs.kernels, runs.transfers):
        for row in np.flatnonzero(np.isin(kind.operation, runs.critical_path)).tolist():
            rows[int(kind.operation[row])] = kind, row
    starting_cycles = _turns_to_layer(runs.kernels) * device.profile.layer_overhead_cycles
    now, layer, reaction_cycles = 0, first_layer, 0
    for own, row in map(rows.__getitem__, runs.critical_path):
        layer = first_layer + int(own.layer[row])
        yield from _control_charges(layer, own.start[row] - now, reaction_cycles)
        if isinstance(own, KernelRuns):
            yield from _kernel_charges(own, row, layer, starting_cycles[row])
        else:
            yield from _transfer_charges(own, row, layer)
        now, reaction_cycles = own.end[row], device.control.token_cycles
    yield from _control_charges(layer, runs.cycles - now, reaction_cycles)


def _turns_to_layer(kernels: KernelRuns) -> Flags:
    """Whether a call is its column's first, or follows one of another layer."""
    order = np.lexsort((kernels.operation, kernels.column))
    turns = np.ones(len(order), np.bool_)
    turns[order[1:]] = (np.diff(kernels.column[order]) != 0) | (np.diff(kernels.layer[order]) != 0)
    return turns


def _control_charges(layer: int, cycles: int, reaction_cycles: int) -> Iterator[tuple[Charge, int]]:
    if cycles:
        yield Charge(layer, "control", phase="tokens"), min(cycles, reaction_cycles)
        yield Charge(layer, "control", phase="writes"), max(cycles - reaction_cycles, 0)


def _kernel_charges(kernels: KernelRuns, row: int, layer: int, starting_cycles: int) -> Iterator[tuple[Charge, int]]:
    setup, vector = kernels.setup[row], kernels.vector[row]
    yield Charge(layer, "compute"), vector
    yield Charge(layer, "overhead", phase="setup"), min(starting_cycles, setup)
    yield Charge(layer, "overhead"), max(setup - starting_cycles, 0)
    yield Charge(layer, "streams"), kernels.end[row] - kernels.start[row] - setup - vector


def _transfer_charges(transfers: TransferRuns, row: int, layer: int) -> Iterator[tuple[Charge, int]]:
    channel, setup, running = int(transfers.channel[row]), transfers.setup[row], transfers.running[row]
    cause = "moves" if channel == NO_CHANNEL else _DDR_CAUSES[ROLES[transfers.role[row]]]
    yield Charge(layer, cause, channel, "running"), running
    yield Charge(layer, cause, channel, "setup"), setup
    waiting = transfers.end[row] - transfers.start[row] - setup - running
    wasted = int(
        waiting * (1 - transfers.size_bytes[row] / max(transfers.charged_bytes[row], transfers.size_bytes[row]))
    )
    yield Charge(layer, cause, channel, "waiting"), waiting - wasted
    yield Charge(layer, cause, channel, "short_runs"), wasted
