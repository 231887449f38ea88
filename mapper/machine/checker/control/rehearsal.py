"""Plays one round without data, and follows what each controller and channel can know of the others.

For progress it assumes the worst: an operation ends only once all its tasks are at the head of their channels and past
all their locks. For knowledge it assumes the least: each task may begin as soon as its own push, channel and lock
allow. If that finds no fault, no timing can, so one order of play stands for all.
"""

import functools
from collections import defaultdict, deque
from collections.abc import Sequence

import numpy as np

from mapper.machine.checker.conflicts import Conflicts
from mapper.machine.checker.control.clocks import Clock, Mark, marked
from mapper.machine.checker.control.controllers import Controllers
from mapper.machine.checker.control.locks import Lock
from mapper.machine.checker.control.queues import Queued, Queues
from mapper.machine.checker.control.referee import Referee
from mapper.machine.checker.faults import MAX_FAULTS, Fault
from snapshot_format.control import Control, LockUse, SetLock
from snapshot_format.program import Program

_LockPlace = tuple[int, int, int]
"""A column, a row and a number."""


class Rehearsal:
    def __init__(self, program: Program, control: Control, queues: Queues, conflicts: Conflicts) -> None:
        self.order: list[int] = []
        """The operations as they end."""
        self._queues = queues
        self._referee = Referee(program, control, queues, conflicts)
        self._controllers = Controllers(control, queues, self._referee, self._push, self._set_lock)
        self.stints = self._controllers.stints
        nothing = self._controllers.clocks[0]
        self._locks: defaultdict[_LockPlace, Lock] = defaultdict(functools.partial(Lock, nothing))
        self._locked_out: defaultdict[tuple[Lock, int], list[tuple[Queued, int]]] = defaultdict(list)
        """By the lock and the value that they wait for."""
        self._woken: list[tuple[Queued, int]] = []
        """Tasks that may go on, each from one of its descriptors."""
        self._ready: list[int] = []
        """Operations that may end."""
        self._pushes: list[deque[tuple[Queued, Clock]]] = [deque() for _ in queues.channels]
        """By channel, the tasks behind the running one, with what was known at each push."""
        self._ended = [0] * len(queues.channels)
        self._firsts = [nothing] * len(queues.channels)
        """By channel, what is known as its running task's first descriptor begins."""
        self._latest = [nothing] * self._referee.clock_size
        """By channel, what it knows by now. Then, by column, what the end of its last call shows."""
        self._unready = [0] * len(control.operations)
        """By operation, its tasks that are not yet past their locks, and for a call the one before it."""
        for tasks in queues.of_groups:
            self._unready[tasks[0].group.operation] += len(tasks)
        self._calls = {mark: operation for operation, mark in self._referee.calls.items()}
        for (_, count), operation in self._calls.items():
            self._unready[operation] += count > 1

    def run(self) -> tuple[Fault, ...]:
        controllers, faults = self._controllers, self._referee.faults
        while (self._woken or self._ready or controllers.ready) and len(faults) < MAX_FAULTS:
            if self._woken:
                self._advance(*self._woken.pop())
            elif self._ready:
                self._end(self._ready.pop())
            else:
                controllers.act(controllers.ready.pop())
        if not faults:
            self._find_deadlock()
        if not faults:
            self._find_loose_ends()
        return tuple(faults[:MAX_FAULTS])

    def _push(self, queued: Queued, clock: Clock) -> None:
        if self._ended[queued.channel] == queued.turn - 1:
            self._start(queued, self._latest[queued.channel], clock)
        else:
            self._pushes[queued.channel].append((queued, clock))

    def _start(self, queued: Queued, before: Clock, pushed: Clock) -> None:
        clock = self._latest[queued.channel] = np.maximum(before, pushed)
        clock[queued.channel] = queued.turn - 1
        self._advance(queued, 0)

    def _advance(self, queued: Queued, first: int) -> None:
        group, channel, descriptors, referee = queued.group, queued.channel, queued.task.descriptors, self._referee
        clock = self._latest[channel]
        for at in range(first, len(descriptors)):
            descriptor = descriptors[at]
            if (use := descriptor.acquire) is not None:
                lock = self._locks[place := (group.column + use.reach, group.row, use.lock)]
                if lock.value != use.value:
                    self._locked_out[lock, use.value].append((queued, at))
                    return
                if what := lock.acquire(clock, channel, queued.turn):
                    referee.say("lock", queued.group_index, f"waits for {_lock_name(place)}, and {what}")
                clock = self._latest[channel] = np.maximum(clock, lock.clock)
            if not at:
                self._firsts[channel] = clock
                if group.sends:
                    referee.stream(queued, clock)
            if group.sends:
                referee.read(queued, descriptor, clock)
        self._arrive(group.operation)

    def _arrive(self, operation: int) -> None:
        self._unready[operation] -= 1
        if not self._unready[operation]:
            self._ready.append(operation)

    def _end(self, operation: int) -> None:
        self.order.append(operation)
        if (mark := self._referee.calls.get(operation)) is None:
            self._end_transfer(self._queues.of_groups[self._queues.sending_groups[operation][0]][0])
            return
        self._end_call(operation, mark)
        if (following := self._calls.get((mark[0], mark[1] + 1))) is not None:
            self._arrive(following)

    def _end_transfer(self, sender: Queued) -> None:
        firsts, waits = self._firsts, self._queues.waits
        sent = firsts[sender.channel]
        # No receiver ends before the sender. That waits for them all to begin, unless the switches can hold its words.
        sent_all = marked(sent, sender.channel, sender.turn)
        walk = sender.task.descriptors[0].walk
        is_held_back = walk.length_words * walk.iterations > sender.route.buffered_words
        if is_held_back:
            for receiver in sender.ends:
                np.maximum(sent_all, firsts[receiver.channel], out=sent_all)
        for queued in (sender, *sender.ends):
            channel, release = queued.channel, queued.task.descriptors[0].release
            if queued is not sender and not queued.group.discards:
                self._referee.write(queued, firsts[channel], sent)
            known = sent_all if is_held_back else np.maximum(sent_all, firsts[channel])
            if release is not None or waits[queued.group_index]:
                end = marked(known, channel, queued.turn)
                if release is not None:
                    earliest = end if queued.task.repeats == 1 else firsts[channel]
                    self._release(queued, release, queued.task.repeats, (earliest,), (channel, queued.turn), end)
                if waits[queued.group_index]:
                    self._controllers.give_token(queued.group_index, end)
            self._end_task(queued, known)

    def _end_call(self, operation: int, mark: Mark) -> None:
        queues, firsts, latest = self._queues, self._firsts, self._latest
        feeds = [queued for group in queues.sending_groups[operation] for queued in queues.of_groups[group]]
        results = queues.of_groups[output := queues.receiving_groups[operation][0]]
        begun = latest[mark[0]].copy()
        for queued in feeds:
            np.maximum(begun, firsts[queued.channel], out=begun)
        whole = marked(begun, *mark)
        for queued in results:
            self._referee.stream(queued, begun)
            channel = queued.channel
            firsts[channel] = np.maximum(begun, first := firsts[channel])
            latest[channel] = firsts[channel] if latest[channel] is first else np.maximum(begun, latest[channel])
            self._referee.write(queued, firsts[channel], begun)
        for queued in (*feeds, *results):
            if not queued.group.sends or latest[queued.channel] is not firsts[queued.channel]:
                np.maximum(whole, latest[queued.channel], out=whole)
        for queued in (*feeds, *results):
            whole[queued.channel] = queued.turn
        latest[mark[0]] = whole
        releases = [descriptor.release for queued in results for descriptor in queued.task.descriptors]
        if (use := releases[0]) is not None and releases.count(use) == len(releases):
            # The total shows that every output task has ended, and so that the call has.
            self._release(results[0], use, len(releases), [firsts[each.channel] for each in results], mark, whole)
            self._release_each(feeds)
        else:
            self._release_each([*feeds, *results])
        if queues.waits[output]:
            self._controllers.give_token(output, whole)
        for group in queues.sending_groups[operation]:
            if queues.waits[group]:
                ends = [marked(latest[each.channel], each.channel, each.turn) for each in queues.of_groups[group]]
                self._controllers.give_token(group, functools.reduce(np.maximum, ends))
        for queued in (*feeds, *results):
            self._end_task(queued, latest[queued.channel])

    def _end_task(self, queued: Queued, clock: Clock) -> None:
        channel = queued.channel
        self._ended[channel], self._latest[channel] = queued.turn, clock
        if waiting := self._pushes[channel]:
            following, pushed = waiting.popleft()
            self._start(following, clock, pushed)

    def _release_each(self, tasks: list[Queued]) -> None:
        for queued in tasks:
            for descriptor in queued.task.descriptors:
                if descriptor.release is not None:
                    mark, first = (queued.channel, queued.turn), self._firsts[queued.channel]
                    is_last = descriptor is queued.task.descriptors[-1]
                    shown = marked(self._latest[queued.channel], *mark) if is_last else first
                    self._release(queued, descriptor.release, queued.task.repeats, (first,), mark, shown)

    def _release(
        self, queued: Queued, use: LockUse, times: int, earliest: Sequence[Clock], mark: Mark, shown: Clock
    ) -> None:
        lock = self._locks[place := (queued.group.column + use.reach, queued.group.row, use.lock)]
        if use.value and (what := lock.release(use.value * times, earliest, mark, shown)):
            self._referee.say("lock", queued.group_index, f"releases {_lock_name(place)}, and {what}")
        self._woken += self._locked_out.pop((lock, lock.value), ())

    def _set_lock(self, action: SetLock, clock: Clock, mark: Mark) -> None:
        lock = self._locks[place := (action.column, action.row, action.lock)]
        if what := lock.set(action.value, clock, mark):
            self._referee.faults.append(Fault("lock", f"a controller sets {_lock_name(place)}, and {what}"))
        self._woken += self._locked_out.pop((lock, lock.value), ())

    def _find_deadlock(self) -> None:
        """Names the earliest operations first, since the later ones mostly wait for those."""
        stuck: dict[int, str] = {}
        for queue, ended in zip(self._queues.channels, self._ended, strict=True):
            if ended < len(queue):
                stuck[queue[ended].group_index] = "is next on its channel and never ends"
        for group, controllers in self._controllers.blocked.items():
            stuck[group] = f"never ends, while controller {controllers[0]} waits for it"
        places = {lock: place for place, lock in self._locks.items()}
        for (lock, value), tasks in self._locked_out.items():
            what = f"waits for ever for {_lock_name(places[lock])} to go from {lock.value} to {value}"
            stuck |= {queued.group_index: what for queued, _ in tasks}
        for group in sorted(stuck, key=lambda group: self._queues.of_groups[group][0].group.operation):
            self._referee.say("deadlock", group, stuck[group])

    def _find_loose_ends(self) -> None:
        known = functools.reduce(np.maximum, self._controllers.clocks)
        for channel, queue in enumerate(self._queues.channels):
            if known[channel] < len(queue):
                self._referee.say("unfinished", queue[-1].group_index, "may still run when all controllers are done")
        for place, lock in self._locks.items():
            if lock.value:
                self._referee.faults.append(Fault("lock", f"{_lock_name(place)} ends the round at {lock.value}, not 0"))


def _lock_name(place: _LockPlace) -> str:
    return f"lock {place[2]} of column {place[0]}, row {place[1]}"
