"""Whether a stream or an access begins only once all that it conflicts with is known to have ended."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection

from mapper.machine.checker.conflicts import Conflicts
from mapper.machine.checker.control.clocks import Clock, Mark
from mapper.machine.checker.control.queues import Queued, Queues
from mapper.machine.checker.faults import (
    MAX_FAULTS,
    Fault,
    FaultKind,
    buffer_name,
    group_fault,
    group_name,
    instruction_name,
)
from mapper.machine.parts import call_offsets_words, call_reads
from snapshot_format.control import INTERFACE_ROW, Control, Descriptor, TaskGroup
from snapshot_format.program import Kernel, Program


class Referee:
    """Is shown each beginning, with what is known by then, and collects the faults."""

    def __init__(self, program: Program, control: Control, queues: Queues, conflicts: Conflicts) -> None:
        self.faults: list[Fault] = []
        self.calls: dict[int, Mark] = {}
        """By operation, the mark of a call's end. Columns follow the channels in the clock."""
        self.clock_size = len(queues.channels)
        self._program, self._control, self._conflicts = program, control, conflicts
        self._claimed = [0] * len(queues.channels)
        self._holders: dict[int, Queued] = {}
        self._layouts: dict[int, tuple[list[int], list[int]]] = {}
        self._ends: defaultdict[int, list[Mark]] = defaultdict(list)
        """By access. A transfer with several operations reads its source several times."""
        last_calls: dict[int, Mark] = {}
        for index, operation in enumerate(control.operations):
            base, instruction = operation.unit * program.unit_columns, program.instructions[operation.instruction]
            if isinstance(instruction, Kernel):
                column = base + instruction.column
                place, count = last_calls.get(column) or (len(queues.channels) + len(last_calls), 0)
                self.calls[index] = last_calls[column] = (place, count + 1)
                self._ends[conflicts.access(operation.instruction, True, 0) + base].append((place, count + 1))
                continue
            reading, writing = (conflicts.access(operation.instruction, writes, 0) for writes in (False, True))
            for group in (*queues.sending_groups[index], *queues.receiving_groups[index]):
                (queued,) = queues.of_groups[group]
                if not queued.group.discards:
                    access = (reading if queued.group.sends else writing) + self._column(queued.group, base)
                    self._ends[access].append((queued.channel, queued.turn))
        self.clock_size += len(last_calls)

    def say(self, kind: FaultKind, group: int, what: str) -> None:
        if len(self.faults) < MAX_FAULTS:
            self.faults.append(group_fault(self._program, self._control, kind, group, what))

    def stream(self, queued: Queued, clock: Clock) -> None:
        """A task's stream sets out. It takes its arbiters, and the next task of each channel that it reaches."""
        route, holders, culprit = queued.route, self._holders, None
        for arbiter, passage in route.arbiters.items():
            earlier = holders.get(arbiter)
            holders[arbiter] = queued
            if earlier is None or earlier.route is route:
                continue
            before = earlier.route.arbiters[arbiter]
            if before.approach != passage.approach and not self._has_landed(earlier, before.beyond, clock):
                culprit = earlier
        if culprit:
            what = f"shares an arbiter with {group_name(self._control, culprit.group_index)}, and may meet it there"
            self.say("arbiter", queued.group_index, what)
        for receiver in queued.ends if queued.group.sends else (queued,):
            self._claimed[receiver.channel] += 1
            if self._claimed[receiver.channel] != receiver.turn:
                self.say("queue", receiver.group_index, "is not next on its channel when its words set out")

    def read(self, queued: Queued, descriptor: Descriptor, clock: Clock) -> None:
        operation = self._control.operations[queued.group.operation]
        index = operation.instruction
        offsets, buffers = self._layouts.get(index) or self._layout(index)
        buffer = buffers[bisect_right(offsets, descriptor.call_offset_words) - 1]
        earlier = self._conflicts.reads.get((index, buffer))
        if earlier and (other := self._unended(earlier, operation.unit * self._program.unit_columns, clock, clock)):
            what = f"may read {buffer_name(self._program, buffer)} before {other} has written it"
            self.say("race", queued.group_index, what)

    def write(self, queued: Queued, clock: Clock, sent: Clock) -> None:
        """No word lands before both ends have begun, so what either knows counts."""
        operation, unit_columns = self._control.operations[queued.group.operation], self._program.unit_columns
        column = self._column(queued.group, operation.unit * unit_columns)
        earlier = self._conflicts.writes.get((operation.instruction, column % unit_columns))
        if earlier and (other := self._unended(earlier, column - column % unit_columns, clock, sent)):
            self.say("race", queued.group_index, f"may overwrite bytes that {other} is still using")

    def _has_landed(self, queued: Queued, ends: list[int], clock: Clock) -> bool:
        """At one of `ends`. Its sender's end does not show that, since the switches may still hold its words."""
        if not queued.ends:
            place, count = self.calls[queued.group.operation] if queued.group.sends else (queued.channel, queued.turn)
            return clock.item(place) >= count
        for end in ends:
            receiver = queued.ends[end]
            if clock.item(receiver.channel) >= receiver.turn:
                return True
        return False

    def _unended(self, accesses: Collection[int], base: int, clock: Clock, other: Clock) -> str | None:
        for access in accesses:
            for index, count in self._ends.get(access + base, ()):
                if clock.item(index) < count and other.item(index) < count:
                    return instruction_name(self._program, self._conflicts.instruction_of(access + base))
        return None

    def _layout(self, index: int) -> tuple[list[int], list[int]]:
        """Where each access begins in all that an instruction reads, and its buffer."""
        instruction = self._program.instructions[index]
        reads = call_reads(instruction) if isinstance(instruction, Kernel) else [instruction.source]
        layout = self._layouts[index] = (call_offsets_words(reads[:-1]), [each.buffer for each in reads] or [-1])
        return layout

    @staticmethod
    def _column(group: TaskGroup, base: int) -> int:
        return base if group.row == INTERFACE_ROW else group.column + group.tasks[0].descriptors[0].walk.place
