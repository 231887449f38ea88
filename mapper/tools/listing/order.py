"""One order for all controllers' actions, in which a single thread never waits for what it has yet to start.

Any interleaving of a legal control is safe, so only progress matters. An operation is taken to run in one step, once
everything that any of its tasks needs is there at once. Real streams have buffers, and can only get further.
"""

from collections import defaultdict, deque

from snapshot_format.control import Control, LockUse, Push, SetLock, TaskGroup, Wait
from snapshot_format.program import Kernel, Program

_Lock = tuple[int, int, int]
_Channel = tuple[int, int, bool, int]


def replay_order(program: Program, control: Control) -> list[int]:
    """The controller whose next action comes next. Each goes on until it would block."""
    array = _Array(program, control)
    places = [0] * len(control.controllers)
    ready = deque(range(len(places)))
    blocked: dict[int, list[int]] = {}
    order: list[int] = []
    while ready or blocked:
        if not ready:
            # Only part of an operation can run. The earliest one that is awaited needs the least of the others.
            array.ended.add(operation := min(blocked))
            ready.extend(blocked.pop(operation))
        controller = ready.popleft()
        actions, first = control.controllers[controller].actions, places[controller]
        for place in range(first, len(actions)):
            action = actions[place]
            if isinstance(action, Push):
                array.push(control.groups[action.group])
            elif isinstance(action, SetLock):
                array.set_lock((action.column, action.row, action.lock), action.value)
            elif isinstance(action, Wait) and (operation := control.groups[action.group].operation) not in array.ended:
                blocked.setdefault(operation, []).append(controller)
                break
            places[controller] = place + 1
            for operation in array.run():
                ready.extend(blocked.pop(operation, ()))
        order += [controller] * (places[controller] - first)
    return order


class _Array:
    """Which operations are sure to end, given the pushes and the settings of locks so far."""

    def __init__(self, program: Program, control: Control) -> None:
        self.ended: set[int] = set()
        self._groups: list[list[TaskGroup]] = [[] for _ in control.operations]
        self._lacking = [0] * len(control.operations)
        """Its tasks that are not yet first on their channels, and its column's previous call."""
        for group in control.groups:
            self._groups[group.operation].append(group)
            self._lacking[group.operation] += len(group.tasks)
        self._next_call: dict[int, int] = {}
        last_calls: dict[tuple[int, int], int] = {}
        for index, operation in enumerate(control.operations):
            if isinstance(kernel := program.instructions[operation.instruction], Kernel):
                if (previous := last_calls.get((operation.unit, kernel.column))) is not None:
                    self._next_call[previous] = index
                    self._lacking[index] += 1
                last_calls[operation.unit, kernel.column] = index
        self._queues: defaultdict[_Channel, deque[int]] = defaultdict(deque)
        self._locks: defaultdict[_Lock, int] = defaultdict(int)
        self._held: defaultdict[tuple[_Lock, int], list[int]] = defaultdict(list)
        self._startable: list[int] = []

    def push(self, group: TaskGroup) -> None:
        for task in group.tasks:
            queue = self._queues[group.column, group.row, group.sends, task.channel]
            queue.append(group.operation)
            if len(queue) == 1:
                self._supply(group.operation)

    def set_lock(self, lock: _Lock, value: int) -> None:
        self._locks[lock] = value
        self._startable += self._held.pop((lock, value), ())

    def run(self) -> list[int]:
        """Runs whatever can, and returns those operations."""
        ran = []
        while self._startable:
            operation = self._startable.pop()
            if (awaited := self._awaited_lock(operation)) is None:
                self._end(operation)
                ran.append(operation)
            else:
                self._held[awaited].append(operation)
        return ran

    def _supply(self, operation: int) -> None:
        self._lacking[operation] -= 1
        if not self._lacking[operation]:
            self._startable.append(operation)

    def _awaited_lock(self, operation: int) -> tuple[_Lock, int] | None:
        for group in self._groups[operation]:
            for task in group.tasks:
                for descriptor in task.descriptors:
                    if (use := descriptor.acquire) and self._locks[lock := _lock(group, use)] != use.value:
                        return lock, use.value
        return None

    def _end(self, operation: int) -> None:
        self.ended.add(operation)
        if operation in self._next_call:
            self._supply(self._next_call[operation])
        for group in self._groups[operation]:
            for task in group.tasks:
                for descriptor in task.descriptors:
                    if use := descriptor.release:
                        lock = _lock(group, use)
                        self.set_lock(lock, self._locks[lock] + use.value * task.repeats)
                queue = self._queues[group.column, group.row, group.sends, task.channel]
                queue.popleft()
                if queue:
                    self._supply(queue[0])


def _lock(group: TaskGroup, use: LockUse) -> _Lock:
    return group.column + use.reach, group.row, use.lock
