"""Runs the controllers' actions, each as far as its waits allow."""

from collections import defaultdict
from collections.abc import Callable

import numpy as np

from mapper.machine.checker.control.clocks import Clock, Mark, marked, zero_clock
from mapper.machine.checker.control.queues import Queued, Queues
from mapper.machine.checker.control.referee import Referee
from mapper.machine.checker.faults import group_name
from snapshot_format.control import QUEUE_DEPTH, Control, Describe, Push, SetLock, Wait

Stint = tuple[int, slice]
"""A controller, and the actions that it does before it ends or has to wait."""


class Controllers:
    def __init__(
        self,
        control: Control,
        queues: Queues,
        referee: Referee,
        on_push: Callable[[Queued, Clock], None],
        on_setting: Callable[[SetLock, Clock, Mark], None],
    ) -> None:
        count = len(control.controllers)
        calls = (made for _, made in referee.calls.values())
        most_count = max(queues.settings, *map(len, queues.channels), *calls, 0)
        self.clocks: list[Clock] = [zero_clock(referee.clock_size + count, most_count)] * count
        self.ready = list(range(count))
        self.blocked: defaultdict[int, list[int]] = defaultdict(list)
        """By the group that they wait for."""
        self.stints: list[Stint] = []
        self._control, self._queues, self._referee = control, queues, referee
        self._on_push, self._on_setting = on_push, on_setting
        self._next_actions = [0] * count
        self._settings = [0] * count
        self._waits_left = queues.waits.copy()
        self._tokens: dict[int, Clock] = {}
        self._slots: defaultdict[tuple[int, int], dict[int, Queued]] = defaultdict(dict)

    def give_token(self, group: int, clock: Clock) -> None:
        """An awaited group has ended."""
        self._tokens[group] = clock
        self.ready += self.blocked.pop(group, ())

    def act(self, number: int) -> None:
        actions, clock = self._control.controllers[number].actions, self.clocks[number]
        tasks, channels = self._queues.of_groups, self._queues.channels
        first, stop = self._next_actions[number], len(actions)
        for at in range(first, stop):
            action = actions[at]
            if isinstance(action, Describe):
                self._describe(action.group, clock)
            elif isinstance(action, Push):
                for queued in tasks[action.group]:
                    if clock.item(queued.channel) < queued.turn - QUEUE_DEPTH:
                        oldest = channels[queued.channel][queued.turn - QUEUE_DEPTH - 1].group_index
                        what = f"may find its queue full: {group_name(self._control, oldest)} may not have ended"
                        self._referee.say("queue", action.group, what)
                    self._on_push(queued, clock)
            elif isinstance(action, Wait):
                if (token := self._tokens.get(action.group)) is None:
                    self.blocked[action.group].append(number)
                    self._next_actions[number] = stop = at
                    break
                clock = np.maximum(clock, token)
                self._waits_left[action.group] -= 1
                if not self._waits_left[action.group]:
                    del self._tokens[action.group]
            else:
                self._settings[number] += 1
                mark = (self._referee.clock_size + number, self._settings[number])
                clock = marked(clock, *mark)
                self._on_setting(action, clock, mark)
        self.clocks[number] = clock
        self.stints.append((number, slice(first, stop)))

    def _describe(self, index: int, clock: Clock) -> None:
        group = self._control.groups[index]
        slots = self._slots[group.column, group.row]
        for queued in self._queues.of_groups[index]:
            for descriptor in queued.task.descriptors:
                holder = slots.get(descriptor.slot)
                if holder is not None and clock.item(holder.channel) < holder.turn:
                    name = group_name(self._control, holder.group_index)
                    self._referee.say("slot", index, f"overwrites slot {descriptor.slot} while {name} may need it")
                slots[descriptor.slot] = queued
