"""A program's instructions, copied to its units and priced from their shapes and tilings."""

import math
from dataclasses import dataclass, field

from mapper.machine.simulation.fabric import End, Fabric
from mapper.machine.timeline import Direction, KernelRun, TransferRun
from mapper.target.dma import descriptor_count, transfer_setup_cycles
from mapper.target.kernel_cycles import KernelCost, call_cycles, kernel_cost
from mapper.target.kernel_work import kernel_work
from snapshot_format.boxes import box_at
from snapshot_format.program import Access, DdrBuffer, Kernel, L1Tiling, L2Buffer, Program, Transfer
from snapshot_format.target import Target


@dataclass(slots=True, eq=False, kw_only=True)
class Job:
    """One run of an instruction."""

    instruction: int
    unit: int
    layer: int
    setup_cycles: float
    waits: int = 0
    followers: list["Job"] = field(default_factory=list)
    priority: int = 0
    queue: int = 0
    start: float = 0.0
    end: float = 0.0


@dataclass(slots=True, eq=False, kw_only=True)
class KernelJob(Job):
    column: int
    cost: KernelCost
    macs: int
    input_tiles: tuple[int, ...]
    output_tile: int
    counters: int = -1
    paced_cycles: float = 0.0
    paced_since: float = 0.0
    share_left: float = 1.0

    def run(self, alone_cycles: float) -> KernelRun:
        contention = max(self.end - self.start - self.setup_cycles - alone_cycles, 0.0)
        return KernelRun(
            self.instruction, self.unit, self.layer, self.column, self.start, self.end, self.setup_cycles,
            self.cost.vector_cycles, contention, self.cost.up_bytes, self.cost.down_bytes, self.macs,
        )  # fmt: skip


@dataclass(slots=True, eq=False, kw_only=True)
class TransferJob(Job):
    direction: Direction
    size_bytes: int
    source: int
    targets: tuple[int, ...]
    claims: tuple[int, ...]
    column_mask: int
    ddr_channel: int | None
    memory: int | None
    ready: float = 0.0
    held: int = 0
    bytes_left: float = 0.0
    rate: float = 0.0

    def run(self, bytes_per_cycle: int) -> TransferRun:
        return TransferRun(
            self.instruction, self.unit, self.layer, self.direction, self.size_bytes, self.source, self.targets,
            self.ddr_channel, self.memory, self.ready, self.start, self.end, self.setup_cycles,
            self.size_bytes / bytes_per_cycle,
        )  # fmt: skip


def round_jobs(program: Program, target: Target, fabric: Fabric, round_index: int) -> list[Job]:
    """The jobs of one round, linked by their dependencies, most urgent first."""
    maker = _JobMaker(program, target, fabric, round_index)
    copies: list[list[Job]] = []
    last_kernels: dict[int, int] = {}
    for index, instruction in enumerate(program.instructions):
        after = instruction.after
        if isinstance(instruction, Kernel):
            jobs = maker.kernels(index, instruction)
            if instruction.column in last_kernels:
                after = (*after, last_kernels[instruction.column])
            last_kernels[instruction.column] = index
        else:
            jobs = maker.transfers(index, instruction)
        _link([copies[earlier] for earlier in after], jobs)
        copies.append(jobs)
    ordered = [job for jobs in copies for job in jobs]
    for priority, job in enumerate(ordered):
        job.priority = priority
    return ordered


def _link(awaited: list[list[Job]], jobs: list[Job]) -> None:
    """Each unit's job follows that unit's copies. A broadcast has one copy, and follows them all."""
    for unit, job in enumerate(jobs):
        if len(jobs) == 1:
            leaders = [leader for copies in awaited for leader in copies]
        else:
            leaders = [copies[unit] if len(copies) > 1 else copies[0] for copies in awaited]
        job.waits = len(leaders)
        for leader in leaders:
            leader.followers.append(job)


class _JobMaker:
    def __init__(self, program: Program, target: Target, fabric: Fabric, round_index: int) -> None:
        self._program, self._target, self._fabric = program, target, fabric
        self._device = target.device
        self._channels = target.ddr_channels
        self._first_unit = round_index * program.units
        self._bases = [
            target.first_column + unit * program.unit_columns for unit in range(program.active_units(round_index))
        ]
        self._started: set[tuple[int, int]] = set()
        self._costs: dict[tuple[object, L1Tiling], KernelCost] = {}
        self._placed: dict[tuple[tuple[int, ...], int | None], tuple[tuple[int, ...], int]] = {}

    def kernels(self, index: int, kernel: Kernel) -> list[Job]:
        device, layer = self._device, self._program.layers[kernel.layer].spec
        *pixels, output_bytes = kernel.output.access.tile
        box = box_at(kernel.output.origin, (*pixels, output_bytes // layer.result.element_bytes))
        work = kernel_work(layer, box, device.core)
        if (work, kernel.tiling) not in self._costs:
            self._costs[work, kernel.tiling] = kernel_cost(work, kernel.tiling, device)
        cost = self._costs[work, kernel.tiling]
        reads = [part.access for parts in kernel.inputs for part in parts]
        reads += [kernel.constants] if kernel.constants else []
        setup = call_cycles(device, sum(map(self._descriptors, (*reads, kernel.output.access))))
        if (kernel.column, kernel.layer) not in self._started:
            self._started.add((kernel.column, kernel.layer))
            setup += device.fit.layer_overhead_cycles
        input_tiles = tuple({self._memory_tile(access) for access in reads})
        output_tile = self._memory_tile(kernel.output.access)
        return [
            KernelJob(
                instruction=index, unit=unit, layer=kernel.layer, setup_cycles=setup, column=base + kernel.column,
                cost=cost, macs=work.macs, input_tiles=input_tiles, output_tile=output_tile,
            )
            for unit, base in enumerate(self._bases)
        ]  # fmt: skip

    def transfers(self, index: int, transfer: Transfer) -> list[Job]:
        source = self._program.buffers[transfer.source.buffer]
        if isinstance(source, DdrBuffer) and self._program.regions[source.region].kind == "weights":
            return [self._transfer(index, transfer, None)]
        return [self._transfer(index, transfer, unit) for unit in range(len(self._bases))]

    def _transfer(self, index: int, transfer: Transfer, unit: int | None) -> Job:
        source, target = self._program.buffers[transfer.source.buffer], self._program.buffers[transfer.target.buffer]
        overheads = self._device.overheads
        (from_column, *_), from_mask, from_end = self._end(source, transfer.source_channel, unit)
        to_columns, to_mask, to_end = self._end(target, transfer.target_channel, unit)
        direction: Direction = "move"
        start_cycles, channel, memory = overheads.l2_transfer_cycles, None, None
        if isinstance(source, DdrBuffer):
            direction, start_cycles = "read", overheads.ddr_read_cycles
            channel, memory = from_end[1], self._memory(source, unit)
        elif isinstance(target, DdrBuffer):
            direction, start_cycles = "write", overheads.ddr_write_cycles
            channel, memory = to_end[1], self._memory(target, unit)
        descriptors = max(self._descriptors(transfer.source), self._descriptors(transfer.target))
        hops = max(abs(to_columns[0] - from_column), abs(to_columns[-1] - from_column))
        return TransferJob(
            instruction=index, unit=unit or 0, layer=transfer.layer, direction=direction,
            setup_cycles=transfer_setup_cycles(self._device, start_cycles, descriptors, hops),
            size_bytes=math.prod(transfer.source.tile), source=from_column, targets=to_columns,
            claims=self._fabric.claims(from_column, from_end, to_columns, to_end), column_mask=from_mask | to_mask,
            ddr_channel=channel, memory=memory,
        )  # fmt: skip

    def _end(self, buffer: L2Buffer | DdrBuffer, channel: int, unit: int | None) -> tuple[tuple[int, ...], int, End]:
        if isinstance(buffer, DdrBuffer):
            count = len(self._channels)
            column, number = self._channels[(channel + (unit or 0) * count // self._program.units) % count]
            return (column,), 1 << column, (None, number)
        key = (buffer.columns, unit)
        if key not in self._placed:
            bases = self._bases if unit is None else (self._bases[unit],)
            columns = tuple(sorted(base + column for base in bases for column in buffer.columns))
            self._placed[key] = (columns, sum(1 << column for column in columns))
        return *self._placed[key], (buffer.memory_tile, channel)

    def _memory(self, buffer: DdrBuffer, unit: int | None) -> int:
        first_sample = 0 if unit is None else (self._first_unit + unit) * self._program.unit_samples
        return (self._program.regions[buffer.region].memory + first_sample) % self._target.ddr_memories

    def _descriptors(self, access: Access) -> int:
        buffer = self._program.buffers[access.buffer]
        dma = self._device.memory_dma if isinstance(buffer, L2Buffer) else self._device.interface_dma
        return descriptor_count(buffer.dims, access.tile, dma)

    def _memory_tile(self, access: Access) -> int:
        buffer = self._program.buffers[access.buffer]
        assert isinstance(buffer, L2Buffer)
        return buffer.memory_tile
