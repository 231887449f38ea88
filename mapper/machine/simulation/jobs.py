"""A round's operations, priced from their descriptors and their kernels' shapes and tilings."""

import math
from dataclasses import dataclass
from typing import Final

from mapper.machine.simulation.memories import Demand
from mapper.target.call_overheads import CallOverheads
from mapper.target.dma import ddr_charged_bytes, transfer_setup_cycles
from mapper.target.kernel_cycles import KernelCost, kernel_cost
from mapper.target.kernel_work import Work, kernel_work
from snapshot_format.boxes import box_at
from snapshot_format.control import INTERFACE_ROW, LOCKS, Control, TaskGroup, Walk
from snapshot_format.numbers import WORD_BYTES
from snapshot_format.program import Kernel, L1Tiling, Program
from snapshot_format.target import Target

NO_OPERATION: Final = -1
_RESULT, _MAPS, _CONSTANTS = range(3)
"""The kinds of words that a call's streams carry."""


@dataclass(frozen=True, eq=False)
class Jobs:
    """The last three lists have an entry for each group, and the others one for each operation."""

    control: Control
    groups: list[list[TaskGroup]]
    setup_cycles: list[float]
    running_cycles: list[float]
    kernel_costs: list[KernelCost | None]
    demands: list[Demand | None]
    next_call: list[int]
    """The same column's, for a kernel."""
    acquires: list[list[tuple[int, int]]]
    releases: list[list[tuple[int, int]]]
    """Locks by their `lock_number`, each with the value awaited or added."""
    operations: list[int]
    tasks: list[int]
    descriptors: list[int]


def lock_number(column: int, row: int, lock: int, columns: int) -> int:
    return (row * columns + column) * LOCKS + lock


class Pricer:
    """Prices the rounds of one program."""

    def __init__(self, program: Program, target: Target) -> None:
        self._program, self._target, self._device = program, target, target.device
        self._overheads = CallOverheads(program, target)
        self._word_cycles = WORD_BYTES / target.device.streams.bytes_per_cycle
        self._by_instruction: dict[int, KernelCost] = {}
        self._by_work: dict[tuple[Work, L1Tiling], KernelCost] = {}
        self._charged_bytes: dict[Walk, float] = {}

    def jobs(self, round_index: int) -> Jobs:
        program = self._program
        control = program.control[0 if program.active_units(round_index) == program.units else -1]
        count = len(control.operations)
        jobs = Jobs(
            control=control,
            groups=[[] for _ in range(count)],
            setup_cycles=[0.0] * count,
            running_cycles=[0.0] * count,
            kernel_costs=[None] * count,
            demands=[None] * count,
            next_call=[NO_OPERATION] * count,
            acquires=[[] for _ in range(count)],
            releases=[[] for _ in range(count)],
            operations=[group.operation for group in control.groups],
            tasks=[len(group.tasks) for group in control.groups],
            descriptors=[],
        )
        self._read_groups(jobs)
        last_calls: dict[int, tuple[int, int]] = {}
        for index, (operation, groups) in enumerate(zip(control.operations, jobs.groups, strict=True)):
            instruction = program.instructions[operation.instruction]
            if type(instruction) is Kernel:
                previous, layer = last_calls.get(groups[0].column, (NO_OPERATION, None))
                last_calls[groups[0].column] = index, instruction.layer
                if previous != NO_OPERATION:
                    jobs.next_call[previous] = index
                jobs.setup_cycles[index] = self._overheads.cycles(instruction, layer)
                jobs.kernel_costs[index] = cost = self._kernel_cost(operation.instruction, instruction)
                jobs.running_cycles[index] = self._kernel_cycles(instruction, cost, groups)
            else:
                first_sample = (round_index * program.units + operation.unit) * program.unit_samples
                self._price_transfer(jobs, index, first_sample)
        return jobs

    def _read_groups(self, jobs: Jobs) -> None:
        groups, acquires, releases, columns = jobs.groups, jobs.acquires, jobs.releases, self._target.columns
        for group in jobs.control.groups:
            operation, descriptors = group.operation, 0
            groups[operation].append(group)
            for task in group.tasks:
                for descriptor in task.descriptors:
                    descriptors += 1
                    if (use := descriptor.acquire) is not None:
                        lock = lock_number(group.column + use.reach, group.row, use.lock, columns)
                        acquires[operation].append((lock, use.value))
                    if (use := descriptor.release) is not None:
                        lock = lock_number(group.column + use.reach, group.row, use.lock, columns)
                        releases[operation].append((lock, use.value * task.repeats))
            jobs.descriptors.append(descriptors)

    def _kernel_cost(self, index: int, kernel: Kernel) -> KernelCost:
        if (cost := self._by_instruction.get(index)) is None:
            layer = self._program.layers[kernel.layer].spec
            *pixels, output_bytes = kernel.output.access.tile
            box = box_at(kernel.output.origin, (*pixels, output_bytes // layer.result.element_bytes))
            key = kernel_work(layer, box, self._device.core), kernel.tiling
            if (cost := self._by_work.get(key)) is None:
                cost = self._by_work[key] = kernel_cost(*key, self._device)
            self._by_instruction[index] = cost
        return cost

    def _kernel_cycles(self, kernel: Kernel, cost: KernelCost, groups: list[TaskGroup]) -> float:
        """Each task is a stream, and carries its descriptors' share of the constants and of the feature maps."""
        descriptor_cycles, word_cycles = self._device.overheads.descriptor_cycles, self._word_cycles
        constants_offset = sum([math.prod(part.access.tile) for parts in kernel.inputs for part in parts]) // WORD_BYTES
        streams = []
        all_words = [0, 0, 0]
        for group in groups:
            for task in group.tasks:
                words = [0, 0, 0]
                for descriptor in task.descriptors:
                    is_constant = descriptor.call_offset_words >= constants_offset
                    kind = (_CONSTANTS if is_constant else _MAPS) if group.sends else _RESULT
                    words[kind] += descriptor.walk.length_words * task.repeats
                    all_words[kind] += descriptor.walk.length_words * task.repeats
                use_cycles = descriptor_cycles if task.packet_id is None else descriptor_cycles + word_cycles
                streams.append((words, len(task.descriptors) * task.repeats * use_cycles))
        constant_bytes = cost.constant_bytes if all_words[_CONSTANTS] else 0.0
        traffic_bytes = cost.down_bytes, cost.up_bytes - constant_bytes, constant_bytes
        result, maps, constants = (
            size_bytes * word_cycles / (WORD_BYTES * max(words, 1))
            for size_bytes, words in zip(traffic_bytes, all_words, strict=True)
        )
        slowest = max(
            [
                cycles + words[_RESULT] * result + words[_MAPS] * maps + words[_CONSTANTS] * constants
                for words, cycles in streams
            ]
        )
        return cost.ramp_cycles + max(slowest, cost.core_cycles)

    def _price_transfer(self, jobs: Jobs, index: int, first_sample: int) -> None:
        groups, device = jobs.groups[index], self._device
        sender, at_ddr, uses = groups[0], None, 1
        west = east = sender.column
        for group in groups:
            if group.sends:
                sender = group
            if group.row == INTERFACE_ROW:
                at_ddr = group
            if group.column > east:
                east = group.column
            elif group.column < west:
                west = group.column
            if group.tasks[0].repeats > uses:
                uses = group.tasks[0].repeats
        task = sender.tasks[0]
        words = task.descriptors[0].walk.length_words * task.repeats
        jobs.running_cycles[index] = running_cycles = words * self._word_cycles
        start_cycles = 0
        if at_ddr is not None:
            start_cycles = device.overheads.ddr_read_cycles if at_ddr.sends else device.overheads.ddr_write_cycles
            walk = at_ddr.tasks[0].descriptors[0].walk
            region = self._program.regions[walk.place]
            if (charged_bytes := self._charged_bytes.get(walk)) is None:
                charged_bytes = self._charged_bytes[walk] = ddr_charged_bytes(walk, device.ddr)
            memory = (region.memory + (0 if region.kind == "weights" else first_sample)) % self._target.ddr_memories
            link = self._target.first_column + at_ddr.column, at_ddr.sends
            jobs.demands[index] = Demand(memory, link, words * WORD_BYTES, charged_bytes, running_cycles)
        hops = max(east - sender.column, sender.column - west)
        header_cycles = 0 if task.packet_id is None else task.repeats * self._word_cycles
        jobs.setup_cycles[index] = transfer_setup_cycles(device, start_cycles, uses, hops) + header_cycles
