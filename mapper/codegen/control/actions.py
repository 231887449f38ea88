"""Turns a schedule into each controller's actions.

Every action gets a time in the schedule: no sooner than the end of all that it waits for, and no later than the start
of its operation. A controller acts in that order, so the schedule itself shows that nothing can deadlock.
"""

import heapq
from collections import defaultdict, deque
from operator import itemgetter

from mapper.codegen.control.locks import Locks, assign_locks
from mapper.codegen.control.operations import PlannedGroup, PlannedOperation, Schedule
from mapper.codegen.control.routes import Channel, Route
from mapper.codegen.control.switches import switches_of
from snapshot_format.control import (
    INTERFACE_ROW,
    MEMORY_POOLS,
    QUEUE_DEPTH,
    Action,
    Control,
    Controller,
    Describe,
    Descriptor,
    LockUse,
    Operation,
    Push,
    SetLock,
    Task,
    TaskGroup,
    Wait,
)
from snapshot_format.target import Target

_LEAD_WRITES = 128
"""Descriptors are written as far ahead as this many take. Sooner, they would stand before more urgent pushes."""

_Timed = tuple[float, Action | None, list[PlannedGroup]]
"""An action, and the groups whose tokens it needs."""
_Slot = tuple[float, int, PlannedGroup | None]
"""When a slot comes free, its number, and the group whose token shows that."""


def control_of(schedule: Schedule, target: Target) -> Control:
    control = target.device.control
    lead_cycles = _LEAD_WRITES * control.cycles(control.descriptor_words)
    starts, last_groups = _number_groups(schedule.operations)
    _order_arbiters(schedule.operations)
    locks = assign_locks(schedule.copies, starts, lead_cycles)
    writer = _Writer(target, schedule, locks, lead_cycles)
    for index, operation in enumerate(schedule.operations):
        for group in operation.receivers:
            writer.add(index, operation, group, group)
        for group in operation.senders:
            writer.add(index, operation, group, operation.receivers[0])
    for (column, row), free in locks.left.items():
        writer.timed[column] += [(at, SetLock(column, row, lock, 0), users) for at, lock, value, users in free if value]
    end = max((group.end for group in last_groups), default=0.0)
    for group in last_groups:
        writer.timed[group.column].append((end, None, [group]))
    return Control(
        switches_of(schedule.routes),
        tuple(Operation(operation.instruction, operation.unit) for operation in schedule.operations),
        tuple(writer.groups),
        tuple(Controller(columns, _in_order(writer.timed[columns[0]])) for columns in target.controllers),
    )


def _number_groups(operations: list[PlannedOperation]) -> tuple[dict[PlannedGroup, float], list[PlannedGroup]]:
    """Returns the start of each receiving group, and the last of each sequence."""
    sequences: dict[tuple[int, int, int], int] = {}
    starts, last, index = {}, {}, 0
    for operation in operations:
        for group in operation.receivers:
            key = (group.column, -1, 0) if operation.is_kernel else (group.column, group.row, group.tasks[0].channel)
            group.index, group.sequence = index, sequences.setdefault(key, len(sequences))
            starts[group], last[key] = operation.start, group
            index += 1
        index += len(operation.senders)
    return starts, list(last.values())


def _order_arbiters(operations: list[PlannedOperation]) -> None:
    """A packet waits until the one before it on each arbiter has landed, unless both have one sender."""
    numbers: dict[object, int] = {}
    arbiters: dict[Route, list[tuple[int, int]]] = {}
    last: dict[int, tuple[Channel, PlannedGroup]] = {}
    for operation in operations:
        receivers = operation.receivers
        for group, route in operation.routes:
            if route not in arbiters:
                arbiters[route] = [(numbers.setdefault(key, len(numbers)), max(at, 0)) for key, at in route.arbiters]
            sender, gates = route.sender, []
            for arbiter, beyond in arbiters[route]:
                if (before := last.get(arbiter)) and before[0] != sender:
                    gates.append(before[1])
                last[arbiter] = (sender, receivers[beyond])
            if gates:
                group.gates = group.gates + gates


def _in_order(timed: list[_Timed]) -> tuple[Action, ...]:
    """With a wait for each token that the controller has not seen yet."""
    timed.sort(key=itemgetter(0))
    seen: dict[int, int] = defaultdict(lambda: -1)
    actions: list[Action] = []
    for _, action, gates in timed:
        if gates:
            unseen = [gate for gate in gates if gate.index > seen[gate.sequence]]
            if len(unseen) > 1:
                unseen.sort(key=lambda gate: gate.index)
                unseen = sorted({gate.sequence: gate for gate in unseen}.values(), key=lambda gate: gate.end)
            for gate in unseen:
                seen[gate.sequence] = gate.index
                actions.append(Wait(gate.index))
        if action is not None:
            actions.append(action)
    return tuple(actions)


class _Writer:
    """Gives each group its slots and locks, and times its actions."""

    def __init__(self, target: Target, schedule: Schedule, locks: Locks, lead_cycles: float) -> None:
        self.groups: list[TaskGroup] = []
        self.timed: dict[int, list[_Timed]] = {}
        """By column. The columns of one controller share a list."""
        for columns in target.controllers:
            self.timed |= dict.fromkeys(columns, [])  # noqa: RUF024
        self._device, self._locks, self._lead_cycles = target.device, locks.of_copies, lead_cycles
        self._locked_readers = {(sender, key) for key in locks.of_copies for sender, _ in schedule.copies[key].readers}
        self._pools: dict[tuple[int, int, int], list[_Slot]] = {}
        self._queues: dict[tuple[int, int, bool, int], deque[tuple[float, PlannedGroup]]] = defaultdict(deque)

    def add(self, index: int, operation: PlannedOperation, group: PlannedGroup, proof: PlannedGroup) -> None:
        """The token of `proof` shows that the group has ended."""
        column, row, sends = group.column, group.row, group.sends
        described = operation.start - self._lead_cycles
        evicted: list[PlannedGroup] = []
        tasks, queues = [], []
        for channel, repeats, links, packet_id in group.tasks:
            key = (column, row, channel % MEMORY_POOLS if row != INTERFACE_ROW else 0)
            pool = self._pools.get(key) or self._new_pool(key)
            descriptors = []
            for walk, buffer, call_offset in links:
                since, slot, holder = heapq.heapreplace(pool, (proof.end, pool[0][1], proof))
                if holder:
                    assert since <= operation.start, "a kernel call leaves its tile's transfers their descriptors"
                    evicted.append(holder)
                    described = max(described, since)
                acquire = release = None
                if buffer is not None and (lock := self._locks.get(copy := (buffer, column + walk.place))):
                    if not sends:
                        release = LockUse(0, lock.number, lock.step)
                    elif (group, copy) in self._locked_readers:
                        acquire = LockUse(walk.place, lock.number, lock.total)
                descriptors.append(Descriptor(slot, walk, acquire, release, call_offset))
            tasks.append(Task(channel, tuple(descriptors), repeats, packet_id))
            queues.append(self._queues[column, row, sends, channel])
        gates, pushed = group.gates, described
        for queue in queues:
            if len(queue) == QUEUE_DEPTH:
                gates = [*gates, queue.popleft()[1]]
            if queue and queue[-1][0] > pushed:
                pushed = queue[-1][0]
        for gate in gates:
            if gate.end > pushed:
                pushed = gate.end
        for queue in queues:
            queue.append((pushed, proof))
        number = len(self.groups)
        self.groups.append(TaskGroup(index, column, row, sends, tuple(tasks), group.discards))
        self.timed[column] += ((described, Describe(number), evicted), (pushed, Push(number), gates))

    def _new_pool(self, key: tuple[int, int, int]) -> list[_Slot]:
        count = (self._device.interface_dma if key[1] == INTERFACE_ROW else self._device.memory_dma).descriptors
        self._pools[key] = [(0.0, slot, None) for slot in range(key[2] * count, (key[2] + 1) * count)]
        return self._pools[key]
