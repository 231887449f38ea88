"""Each channel's tasks in the order of their pushes. One controller writes a tile, so timing cannot change it."""

from collections.abc import Iterator, Sequence
from typing import Final

import msgspec

from mapper.machine.checker.control.routes import Route
from mapper.machine.checker.faults import Fault, group_fault
from snapshot_format.control import (
    INTERFACE_ROW,
    LOCKS,
    MAX_LOCK_VALUE,
    Control,
    Describe,
    SetLock,
    Task,
    TaskGroup,
    Wait,
)
from snapshot_format.program import Program
from snapshot_format.target import Target

_NO_ROUTE: Final = Route((0, 0, 0), (), {}, 0)


class Queued(msgspec.Struct, eq=False, gc=False):
    """A task in its place: the `turn`th of its `channel`, from 1. Channels are numbered across the whole IP."""

    task: Task
    group: TaskGroup
    group_index: int
    channel: int
    turn: int
    route: Route = _NO_ROUTE
    ends: Sequence["Queued"] = ()
    """The receiver at each end of a transfer's `route`. A kernel's task has none."""


class Queues:
    def __init__(self, program: Program, control: Control, target: Target) -> None:
        self.channels: list[list[Queued]] = []
        self.of_groups: list[list[Queued]] = [[] for _ in control.groups]
        self.settings = 0
        self.waits = [0] * len(control.groups)
        """By group, the actions that wait for it."""
        self.sending_groups: list[list[int]] = [[] for _ in control.operations]
        self.receiving_groups: list[list[int]] = [[] for _ in control.operations]
        self._program, self._control, self._target = program, control, target
        self._numbers: dict[tuple[int, int, bool, int], int] = {}

    def fill(self) -> Iterator[Fault]:
        """Yields what is wrong with the controllers' actions, whatever their timing."""
        program, control = self._program, self._control
        if (columns := tuple(each.columns for each in control.controllers)) != self._target.controllers:
            yield Fault("controller", f"the controllers serve {columns}, and the IP's serve {self._target.controllers}")
            return
        described = [False] * len(control.groups)
        for number, controller in enumerate(control.controllers):
            own = set(controller.columns)
            for action in controller.actions:
                if type(action) is Wait:
                    self.waits[action.group] += 1
                elif isinstance(action, SetLock):
                    self.settings += 1
                    yield from self._setting_faults(action, number, own)
                elif control.groups[index := action.group].column not in own:
                    what = f"is written by controller {number}, which does not serve that column"
                    yield group_fault(program, control, "controller", index, what)
                elif type(action) is Describe:
                    if described[index]:
                        yield group_fault(program, control, "slot", index, "is described twice")
                    described[index] = True
                elif self.of_groups[index]:
                    yield group_fault(program, control, "queue", index, "is pushed twice")
                else:
                    if not described[index]:
                        yield group_fault(program, control, "slot", index, "is pushed before it is described")
                    self._push(index)
        for index, group in enumerate(control.groups):
            (self.sending_groups if group.sends else self.receiving_groups)[group.operation].append(index)
            if not self.of_groups[index]:
                yield group_fault(program, control, "queue", index, "is never pushed")

    def _push(self, index: int) -> None:
        group = self._control.groups[index]
        for task in group.tasks:
            channel = self._numbers.setdefault((group.column, group.row, group.sends, task.channel), len(self.channels))
            if channel == len(self.channels):
                self.channels.append([])
            queue = self.channels[channel]
            queue.append(queued := Queued(task, group, index, channel, len(queue) + 1))
            self.of_groups[index].append(queued)

    def _setting_faults(self, action: SetLock, controller: int, own: set[int]) -> Iterator[Fault]:
        name = f"controller {controller} sets lock {action.lock} of column {action.column}, row {action.row}"
        if action.column not in own:
            yield Fault("controller", f"{name}, and does not serve that column")
        elif not INTERFACE_ROW < action.row <= self._target.device.memory_rows or action.lock >= LOCKS:
            yield Fault("lock", f"{name}, which is no lock of a memory tile")
        elif action.value > MAX_LOCK_VALUE:
            yield Fault("lock", f"{name} to {action.value}, and the limit is {MAX_LOCK_VALUE}")
