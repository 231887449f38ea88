"""How much of a latency hangs on each cost that is in doubt."""

from collections import Counter
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from mapper.machine.simulator import simulate
from mapper.machine.timeline import Round, Timeline
from mapper.placement.cuts import whole_output
from mapper.target.kernel_work import kernel_work
from snapshot_format.program import Program
from snapshot_format.target import Device, Leanings, Target


def leanings_of(timed: Sequence[tuple[Program, Timeline]], target: Target) -> Leanings:
    """Dearer control or DDR moves the critical path, so those two are simulated. Kernels are read off the path."""
    cycles, device = sum(timeline.cycles for _, timeline in timed), target.device

    def share(dearer: Device, factor: float) -> float:
        if factor == 1:
            return 0.0
        slower = sum(simulate(program, replace(target, device=dearer)).cycles for program, _ in timed)
        return min(max((slower / cycles - 1) / (factor - 1), 0.0), 1.0)

    on_path: Counter[str] = Counter()
    for program, timeline in timed:
        for each in timeline.rounds:
            for name, own_cycles in _critical_kernels(program, each, device):
                on_path[name] += round(own_cycles * each.repeats)
    return Leanings(
        control=share(_dearer_control(device), device.evidence.control_factor),
        ddr=share(_dearer_ddr(device), device.evidence.ddr_factor),
        **{name: min(own_cycles / cycles, 1.0) for name, own_cycles in on_path.items()},
    )


def _critical_kernels(program: Program, timed: Round, device: Device) -> Iterator[tuple[str, float]]:
    for operation in timed.critical_path():
        if timed.kernel_costs[operation]:
            layer = program.layers[program.instructions[timed.control.operations[operation].instruction].layer].spec
            work = kernel_work(layer, whole_output(layer, 1), device.core)
            yield "overheads", timed.setup_cycles[operation]
            if not work.integer:
                yield "bf16", timed.running_cycles[operation]
            elif work.kind != "matrix":
                yield work.kind, timed.running_cycles[operation]


def _dearer_control(device: Device) -> Device:
    costs, factor = device.control, device.evidence.control_factor
    dearer = replace(
        costs,
        write_cycles=costs.write_cycles * factor,
        word_cycles=costs.word_cycles * factor,
        token_cycles=round(costs.token_cycles * factor),
    )
    # The profile's spills were fitted as a time, so their transfers must not grow dearer too.
    profile = replace(device.profile, spill_transfers_per_mb=device.profile.spill_transfers_per_mb / factor)
    return replace(device, control=dearer, profile=profile)


def _dearer_ddr(device: Device) -> Device:
    return replace(device, ddr=replace(device.ddr, efficiency=device.ddr.efficiency / device.evidence.ddr_factor))
