"""Plays a control at a random timing, a descriptor at a time, with no clocks and none of the checker's reasoning.

Words are tags that say where they came from. Streams join the groups of an operation: routes are not modelled.
"""

from collections import defaultdict, deque

import numpy as np

from snapshot_format.control import INTERFACE_ROW, MAX_LOCK_VALUE, QUEUE_DEPTH, Describe, Push, Wait
from snapshot_format.program import Kernel

_RUBBISH = -1


class MishapError(Exception):
    """The hardware would hang, or lose a task."""


def output_tags(program, target, rng):
    """Of the first round. Some actors run far ahead of the others, which is what brings races out."""
    board = _Board(program, target)
    actors = [board.controller(each) for each in board.control.controllers]
    actors += [board.channel(queue) for queue in board.queues.values()]
    rng.shuffle(actors)
    at = 0
    while at < len(actors):
        if next(actors[at], False):
            if rng.random() < 0.02:
                actors.append(actors.pop(at))
            at = 0
        else:
            at += 1
    if board.controllers_left or any(board.queues.values()):
        raise MishapError("deadlock")
    outputs = (key for key in board.memories if key[0] == "output")
    return {key: board.memories[key].tobytes() for key in outputs}


def _addresses(walk):
    left, addresses = np.arange(walk.length_words), walk.offset_words
    for wrap, step in walk.dimensions:
        left, index = np.divmod(left, wrap or walk.length_words)
        addresses = addresses + index * step
    return np.add.outer(np.arange(walk.iterations) * walk.iteration_step_words, addresses).ravel()


class _Board:
    """Each actor is a generator, which yields whether it has got any further."""

    def __init__(self, program, target):
        self.program, self.control = program, program.control[0]
        self.tile_words = target.device.memory_tile_bytes // 4
        self.controllers_left = len(self.control.controllers)
        self.memories, self.slots, self.locks = {}, {}, defaultdict(int)
        self.queues, self.tasks_left = {}, [len(group.tasks) for group in self.control.groups]
        self.unbegun, self.unread = defaultdict(int), defaultdict(int)
        """By operation: its sending tasks that have not begun, and its sending descriptors that have not read."""
        self.untaken, self.words = defaultdict(int), defaultdict(dict)
        """Its receiving tasks that have not begun, and what it has read by its offset in the call."""
        for group in self.control.groups:
            for task in group.tasks:
                self.queues[group.column, group.row, group.sends, task.channel] = deque()
                (self.unbegun if group.sends else self.untaken)[group.operation] += 1
                self.unread[group.operation] += group.sends * len(task.descriptors)
        self.earlier_calls, last_calls = {}, {}
        for index, group in enumerate(self.control.groups):
            if not group.sends and self.is_call(group):
                self.earlier_calls[group.operation], last_calls[group.column] = last_calls.get(group.column), index

    def is_call(self, group):
        return isinstance(self.program.instructions[self.control.operations[group.operation].instruction], Kernel)

    def controller(self, controller):
        for action in controller.actions:
            if isinstance(action, Wait):
                while self.tasks_left[action.group]:
                    yield False
            elif isinstance(action, Describe):
                group = self.control.groups[action.group]
                for task in group.tasks:
                    self.slots |= {(group.column, group.row, each.slot): each for each in task.descriptors}
            elif isinstance(action, Push):
                group = self.control.groups[action.group]
                for task in group.tasks:
                    queue = self.queues[group.column, group.row, group.sends, task.channel]
                    if len(queue) == QUEUE_DEPTH:
                        raise MishapError("a push is lost")
                    queue.append((action.group, task))
            else:
                self.locks[action.column, action.row, action.lock] = action.value
            yield True
        self.controllers_left -= 1

    def channel(self, queue):
        while True:
            while not queue:
                yield False
            index, task = queue[0]
            group = self.control.groups[index]
            for descriptor in task.descriptors:
                if use := descriptor.acquire:
                    while self.locks[group.column + use.reach, group.row, use.lock] != use.value:
                        yield False
                memory, addresses = self.memory(group, descriptor.walk), _addresses(descriptor.walk)
                (self.unbegun if group.sends else self.untaken)[group.operation] -= descriptor is task.descriptors[0]
                yield True
                yield from (self.send if group.sends else self.receive)(group, descriptor, memory, addresses)
                if self.slots.get((group.column, group.row, descriptor.slot)) is not descriptor:
                    raise MishapError("a descriptor is overwritten")
                if use := descriptor.release:
                    place = (group.column + use.reach, group.row, use.lock)
                    self.locks[place] += use.value * task.repeats
                    if not 0 <= self.locks[place] <= MAX_LOCK_VALUE:
                        raise MishapError("a lock leaves its range")
            queue.popleft()
            self.tasks_left[index] -= 1
            yield True

    def send(self, group, descriptor, memory, addresses):
        """It reads at once, and again at its end: the words must not change meanwhile."""
        words = memory[addresses]
        while not self.may_flow(group.operation):
            yield False
        yield True
        if not self.is_call(group) and (memory[addresses] != words).any():
            words[:] = _RUBBISH
        self.words[group.operation][descriptor.call_offset_words] = words
        self.unread[group.operation] -= 1

    def receive(self, group, descriptor, memory, addresses):
        while self.unread[group.operation] or not self.may_flow(group.operation):
            yield False
        memory[addresses] = _RUBBISH
        yield True
        words = np.concatenate([words for _, words in sorted(self.words[group.operation].items())] or [[0]])
        if self.is_call(group):
            words = hash(words.tobytes()) // 2 + descriptor.call_offset_words + np.arange(addresses.size)
        if not group.discards:
            memory[addresses] = words

    def may_flow(self, operation):
        earlier = self.earlier_calls.get(operation)
        return not (self.unbegun[operation] or self.untaken[operation] or (earlier and self.tasks_left[earlier]))

    def memory(self, group, walk):
        if group.row != INTERFACE_ROW:
            key, words = ("l2", group.column + walk.place, group.row), self.tile_words
        else:
            region = self.program.regions[walk.place]
            key = (region.kind, walk.place, self.control.operations[group.operation].unit)
            words = region.size_bytes // 4
        if key not in self.memories:
            self.memories[key] = hash(key[1:]) // 2 + np.arange(words)
        return self.memories[key]
