"""Gives every operation a route and an expected time, which fix its turn on each channel and arbiter.

Instructions are booked in program order, each in the first gap that fits. So weights that are needed later fill the
gaps between the feature maps that are needed sooner.
"""

import functools
from collections.abc import Callable

from mapper.codegen.control.bookings import Bookings, Option
from mapper.codegen.control.operations import BufferCopy, PlannedGroup, PlannedOperation, PlannedTask, Schedule
from mapper.codegen.control.routes import Route, Router
from mapper.codegen.control.steps import KernelStep, KernelTask, Link, Step, TransferStep
from mapper.codegen.control.walks import sink_walk
from mapper.errors import MapperError
from mapper.target.call_overheads import CallOverheads
from mapper.target.wiring import LANE_REACH, is_broadcast
from snapshot_format.program import DdrBuffer, Kernel, L2Buffer, Program, Transfer
from snapshot_format.target import Target


class Scheduler:
    def __init__(
        self, program: Program, target: Target, steps: dict[int, Step], units: int, memory_streams: int
    ) -> None:
        self._program, self._target, self._steps, self._device = program, target, steps, target.device
        self._bases = [unit * program.unit_columns for unit in range(units)]
        self._router = Router(target)
        self._bookings = Bookings(program, target, memory_streams)
        self._reaction_cycles = target.device.control.reaction_cycles
        self._overheads = CallOverheads(program, target)
        self._options = functools.cache(self._find_options)
        self._kernel_route = functools.cache(lambda find, *where: find(*where))
        self._members = self._broadcast_members()
        self._operations: list[PlannedOperation] = []
        self._copies: dict[tuple[int, int], BufferCopy] = {}
        self._routes: dict[Route, None] = {}
        self._ended_by: dict[int, list[list[PlannedGroup]]] = {}
        """By instruction and unit, the receiving groups whose tokens show that it has ended."""
        self._last_calls = [(0.0, -1)] * target.columns

    def run(self) -> Schedule:
        for index, step in self._steps.items():
            instruction = self._program.instructions[index]
            if isinstance(instruction, Kernel):
                ended_by = [[self._kernel(index, instruction, step, unit)] for unit in range(len(self._bases))]
            else:
                ended_by = self._transfers(index, instruction, step)
            self._ended_by[index] = ended_by
        self._operations.sort(key=lambda operation: operation.start)
        return Schedule(self._operations, self._copies, tuple(self._routes))

    def _is_shared(self, transfer: Transfer) -> bool:
        source = self._program.buffers[transfer.source.buffer]
        return isinstance(source, DdrBuffer) and self._program.regions[source.region].kind == "weights"

    def _is_broadcast(self, columns: list[int], tile: int) -> bool:
        used_columns = len(self._bases) * self._program.unit_columns
        if is_broadcast(self._target, len(columns), used_columns) and sink_walk(self._device, 1):
            return True
        return not all(self._options(self._router.reads, column, tile) for column in columns)

    def _broadcast_members(self) -> tuple[int, ...]:
        reads = set()
        for instruction in map(self._program.instructions.__getitem__, self._steps):
            if isinstance(instruction, Transfer):
                source, target = (self._program.buffers[end.buffer] for end in (instruction.source, instruction.target))
                if isinstance(source, DdrBuffer) and isinstance(target, L2Buffer):
                    reads.add((target.columns, target.memory_tile, self._is_shared(instruction)))
        members: set[int] = set()
        for columns, tile, is_shared in reads:
            for bases in [self._bases] if is_shared else [[base] for base in self._bases]:
                receivers = [base + column for base in bases for column in columns]
                members.update(receivers if self._is_broadcast(receivers, tile) else ())
        return tuple(sorted(members))

    def _find_options(self, find: Callable[..., list[Route]], *where: object) -> list[Option]:
        return self._bookings.options(find(*where), are_broadcasts=find == self._router.broadcasts)

    def _await_writers(self, step: Step, column: int, senders: dict[int, PlannedGroup], end: PlannedGroup) -> float:
        """When the L2 that a step reads in `column` is written. `senders` read it, by row."""
        ready = 0.0
        for buffer, writers, is_complete in step.reads:
            copy = self._copies.get((buffer, column)) or self._neighbours_copy(buffer, column)
            groups = [copy.writers[writer] for writer in writers]
            if is_complete:
                copy.readers.append((senders[copy.row], end))
            else:
                senders[copy.row].gates += groups
            ready = max(ready, max([group.end for group in groups]) + (0 if is_complete else self._reaction_cycles))
        return ready

    def _neighbours_copy(self, buffer: int, column: int) -> BufferCopy:
        record = self._program.buffers[buffer]
        assert isinstance(record, L2Buffer)
        return self._copies[buffer, column - column % self._program.unit_columns + record.columns[0]]

    def _note_writer(self, index: int, buffer: int, group: PlannedGroup) -> None:
        key = (buffer, group.column)
        copy = self._copies.get(key) or self._copies.setdefault(key, BufferCopy(group.column, group.row))
        copy.writers[index] = group
        for task in group.tasks:
            copy.releases += task.repeats * len(task.links)

    def _kernel(self, index: int, kernel: Kernel, step: Step, unit: int) -> PlannedGroup:
        work, column = step.work, self._bases[unit] + kernel.column
        assert isinstance(work, KernelStep)
        senders: dict[int, PlannedGroup] = {}
        shared: list[tuple[PlannedGroup, Route]] = []
        for tile, feeds in work.feeds.items():
            group, routes = self._kernel_group(column, tile, feeds, sends=True)
            senders[group.row] = group
            shared += [(group, route) for route in routes if route.packet_id is not None]
        result, _ = self._kernel_group(column, work.result_tile, work.results, sends=False)
        result.gates = [group for earlier in step.others for group in self._ended_by[earlier][unit]]
        last_end, last_layer = self._last_calls[column]
        start = max(last_end, self._await_writers(step, column, senders, result), self._gates_open(result.gates))
        result.end = start + work.cycles + self._overheads.cycles(kernel, last_layer) + 1
        self._last_calls[column] = (result.end, kernel.layer)
        self._note_writer(index, kernel.output.access.buffer, result)
        self._operations.append(PlannedOperation(index, unit, start, [*senders.values()], [result], (*shared,), True))
        return result

    def _kernel_group(
        self, column: int, tile: int, tasks: tuple[KernelTask, ...], *, sends: bool
    ) -> tuple[PlannedGroup, list[Route]]:
        find = self._router.feed if sends else self._router.result
        routes, planned = [], []
        for stream, repeats, links in tasks:
            routes.append(route := self._kernel_route(find, column, tile, stream))
            self._routes[route] = None
            planned.append(PlannedTask(stream.channel, repeats, links, route.packet_id))
        return PlannedGroup(column, tile + 1, sends, tuple(planned), []), routes

    def _gates_open(self, gates: list[PlannedGroup]) -> float:
        return max([group.end for group in gates]) + self._reaction_cycles if gates else 0.0

    def _transfers(self, index: int, transfer: Transfer, step: Step) -> list[list[PlannedGroup]]:
        units = range(len(self._bases))
        if not self._is_shared(transfer):
            return [self._transfer(index, transfer, step, range(unit, unit + 1)) for unit in units]
        ended_by: list[list[PlannedGroup]] = [[] for _ in units]
        for group in self._transfer(index, transfer, step, units):
            ended_by[group.column // self._program.unit_columns].append(group)
        return ended_by

    def _transfer(self, index: int, transfer: Transfer, step: Step, units: range) -> list[PlannedGroup]:
        source, target = self._program.buffers[transfer.source.buffer], self._program.buffers[transfer.target.buffer]
        router, base = self._router, self._bases[units[0]]
        gates = [group for unit in units for earlier in step.others for group in self._ended_by[earlier][unit]]
        if isinstance(target, DdrBuffer):
            assert isinstance(source, L2Buffer)
            options = self._options(router.writes, base + source.columns[0], source.memory_tile)
            return self._stream(index, step, units[0], options, None, gates)
        columns, tile = [self._bases[unit] + column for unit in units for column in target.columns], target.memory_tile
        if isinstance(source, L2Buffer):
            assert all(abs(column - source.columns[0]) <= LANE_REACH for column in target.columns)
            start = (router.moves, base + source.columns[0], source.memory_tile)
            ways = [(self._options(*start, column, tile), [column]) for column in columns]
        elif self._is_broadcast(columns, tile):
            ways = [(self._options(router.broadcasts, self._members, tile), columns)]
        else:
            ways = [(self._options(router.reads, column, tile), [column]) for column in columns]
        return [group for way, served in ways for group in self._stream(index, step, units[0], way, served, gates)]

    def _stream(
        self,
        index: int,
        step: Step,
        unit: int,
        options: list[Option],
        columns: list[int] | None,
        gates: list[PlannedGroup],
    ) -> list[PlannedGroup]:
        """One operation. Returns its receiving groups, without those that discard."""
        work = step.work
        assert isinstance(work, TransferStep)
        column, row, _ = options[0].route.sender
        sender = PlannedGroup(column, row, True, (), gates)
        ready = self._gates_open(gates)
        first = PlannedGroup(0, 0, False, (), [])
        if step.reads:
            sender.gates = gates.copy()
            ready = max(ready, self._await_writers(step, column, {row: sender}, first))
        demand = self._bookings.demand(work, unit)
        if columns and self._is_shared_step(work):
            needed = min([self._last_calls[column][0] for column in columns])
            route, start, end = self._bookings.book_fetch(options, ready, needed, demand)
        else:
            route, start, end = self._bookings.book(options, ready, demand)
        self._routes[route] = None
        sender.column, sender.tasks = route.sender.column, (_task(route.sender.number, work.source, route.packet_id),)
        receivers = self._receivers(route, work.target, columns, first, end)
        self._operations.append(PlannedOperation(index, unit, start, [sender], receivers, ((sender, route),), False))
        kept = [group for group in receivers if not group.discards]
        for group in kept if work.target.buffer is not None else ():
            assert work.target.buffer is not None
            self._note_writer(index, work.target.buffer, group)
        return kept

    def _is_shared_step(self, work: TransferStep) -> bool:
        return work.source.buffer is None and self._program.regions[work.source.walk.place].kind == "weights"

    def _receivers(
        self, route: Route, link: Link, columns: list[int] | None, first: PlannedGroup, end: float
    ) -> list[PlannedGroup]:
        first.column, first.row, channel = route.receivers[0]
        first.tasks, first.end = (_task(channel, link, None),), end
        if columns is None or len(route.receivers) == 1:
            return [first]
        groups = [
            first,
            *(PlannedGroup(at, row, False, first.tasks, [], end=end) for at, row, _ in route.receivers[1:]),
        ]
        if len(columns) < len(groups):
            sink = sink_walk(self._device, link.walk.length_words * link.walk.iterations)
            if sink is None:
                raise MapperError(
                    f"{self._target.ip} has columns over {LANE_REACH} away from any that reaches DDR, and its memory "
                    "DMA cannot discard a broadcast. Add to the device's ddr.columns, or choose a narrower IP."
                )
            discarding, wanted = (_task(channel, Link(sink, None), None),), set(columns)
            for group in groups:
                if group.column not in wanted:
                    group.tasks, group.discards = discarding, True
        return groups


def _task(channel: int, link: Link, packet_id: int | None) -> PlannedTask:
    return PlannedTask(channel, link.walk.iterations, (link,), packet_id)
