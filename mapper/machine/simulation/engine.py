"""Runs one round of a control program.

A program without races does the same in whatever order its steps are taken. So each step is timed as soon as all
that it waits for has been, and only what flows through DDR goes by the clock.
"""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial

from mapper.machine.simulation.clock import Callback, Clock
from mapper.machine.simulation.jobs import NO_OPERATION, Jobs, lock_number
from mapper.machine.simulation.memories import Memories
from mapper.machine.simulation.pages import Page, pages_of
from mapper.machine.timeline import ROUND_START, Round
from snapshot_format.control import LOCKS, Describe, Push, SetLock, TaskGroup, Wait
from snapshot_format.target import Target

_NOT_YET = -1.0
_Controller = Iterator[None]
"""It yields when it has to wait, having put itself on the list of what it waits for."""


class Engine:
    """Each instant is kept with its cause: the last operation to end on the way to it."""

    def __init__(self, jobs: Jobs, target: Target, clock: Clock, memories: Memories) -> None:
        self._jobs, self._target, self._clock, self._memories = jobs, target, clock, memories
        device = target.device
        count, rows = len(jobs.groups), device.memory_rows + 1
        locks = rows * target.columns * LOCKS
        channels = max(device.memory_dma.channels, device.interface_dma.channels)
        self._last_pushed = [
            [[[NO_OPERATION] * channels for _ in range(target.columns)] for _ in range(rows)] for _sends in range(2)
        ]
        self._ready, self._start, self._end = [0.0] * count, [0.0] * count, [_NOT_YET] * count
        self._cause = [ROUND_START] * count
        self._unmet = list(map(len, jobs.groups))
        self._followers: list[list[int]] = [[] for _ in range(count)]
        for operation, follower in enumerate(jobs.next_call):
            if follower != NO_OPERATION:
                self._followers[operation].append(follower)
                self._unmet[follower] += 1
        self._lock_values, self._lock_cycles, self._lock_causes = [0] * locks, [0.0] * locks, [ROUND_START] * locks
        self._lock_waiters: dict[int, list[tuple[int, int]]] = {}
        self._token_waiters: dict[int, list[_Controller]] = defaultdict(list)
        self._startable: list[int] = []
        self._resumable: list[_Controller] = []
        self._controllers: list[_Controller] = []
        self._finished: list[tuple[float, int]] = []
        self._writing_cycles = [0.0] * len(jobs.control.controllers)

    def begin(self, now: float, on_end: Callback) -> None:
        for index in range(len(self._jobs.control.controllers)):
            self._controllers.append(self._control(index, now, on_end))
        self._resumable += self._controllers
        self._settle()

    def result(self, repeats: int, units: int) -> Round:
        """Of a round that began at cycle 0."""
        jobs = self._jobs
        cycles, last = max(self._finished)
        charged_bytes = [demand.charged_bytes if demand else 0.0 for demand in jobs.demands]
        return Round(
            repeats, units, jobs.control, cycles, self._ready, self._start, self._end, jobs.setup_cycles,
            jobs.running_cycles, charged_bytes, jobs.kernel_costs, self._cause, last, tuple(self._writing_cycles),
        )  # fmt: skip

    def _control(self, index: int, now: float, on_end: Callback) -> _Controller:
        target, costs = self._target, self._target.device.control
        groups, descriptors, end = self._jobs.control.groups, self._jobs.descriptors, self._end
        descriptor_cycles, write_cycles = costs.cycles(costs.descriptor_words), costs.cycles(1)
        word_cycles, token_cycles = costs.word_cycles, costs.token_cycles
        operations, tasks, push = self._jobs.operations, self._jobs.tasks, self._push
        cause, writing_cycles = ROUND_START, 0.0
        pages = pages_of(self._jobs, index, target)
        arrivals: list[float] = []
        if pages:
            self._fetch(index, pages[0], now, arrivals)
        for number, page in enumerate(pages):
            while len(arrivals) <= number:
                yield
            now = max(now, arrivals[number])
            if number + 1 < len(pages):
                self._fetch(index, pages[number + 1], now, arrivals)
            # The records' metaclass makes isinstance several times slower than these tests.
            for action in page.actions:
                if type(action) is Wait:
                    operation = operations[action.group]
                    if end[operation] == _NOT_YET:
                        self._token_waiters[operation].append(self._controllers[index])
                        while end[operation] == _NOT_YET:
                            yield
                    now += tasks[action.group] * word_cycles
                    if end[operation] + token_cycles > now:
                        now, cause = end[operation] + token_cycles, operation
                    continue
                if type(action) is Describe:
                    cycles = descriptors[action.group] * descriptor_cycles
                elif type(action) is Push:
                    cycles = tasks[action.group] * write_cycles
                    push(groups[action.group], now + cycles, cause)
                elif type(action) is SetLock:
                    cycles, lock = write_cycles, lock_number(action.column, action.row, action.lock, target.columns)
                    self._set_lock(lock, action.value, now + cycles, cause)
                now += cycles
                writing_cycles += cycles
        self._writing_cycles[index] = writing_cycles
        self._finished.append((now, cause))
        if len(self._finished) == len(self._controllers):
            self._clock.at(max(self._finished)[0], on_end)

    def _push(self, group: TaskGroup, now: float, cause: int) -> None:
        operation, start, end = group.operation, self._start, self._end
        if now > self._ready[operation]:
            self._ready[operation] = now
            if now > start[operation]:
                start[operation], self._cause[operation] = now, cause
        last_on_channel, unmet = self._last_pushed[group.sends][group.row][group.column], self._unmet[operation] - 1
        for task in group.tasks:
            ahead = last_on_channel[task.channel]
            last_on_channel[task.channel] = operation
            if ahead in (NO_OPERATION, operation):
                continue
            if end[ahead] == _NOT_YET:
                self._followers[ahead].append(operation)
                unmet += 1
            elif end[ahead] > start[operation]:
                start[operation], self._cause[operation] = end[ahead], ahead
        self._unmet[operation] = unmet
        if not unmet:
            self._startable.append(operation)

    def _fetch(self, controller: int, page: Page, now: float, arrivals: list[float]) -> None:
        def arrive(cycle: float) -> None:
            arrivals.append(cycle)
            self._resumable.append(self._controllers[controller])
            self._settle()

        self._memories.request(now + self._target.device.overheads.ddr_read_cycles, page.demand, arrive)

    def _settle(self) -> None:
        """Times everything that does not wait for DDR."""
        jobs, startable, resumable = self._jobs, self._startable, self._resumable
        ready, start, causes = self._ready, self._start, self._cause
        values, lock_cycles = self._lock_values, self._lock_cycles
        while startable or resumable:
            if not startable:
                next(resumable.pop(), None)
                continue
            operation = startable.pop()
            for lock, value in jobs.acquires[operation]:
                if values[lock] != value:
                    self._lock_waiters.setdefault(lock, []).append((operation, value))
                    break
                if lock_cycles[lock] > ready[operation]:
                    ready[operation] = lock_cycles[lock]
                    if lock_cycles[lock] > start[operation]:
                        start[operation], causes[operation] = lock_cycles[lock], self._lock_causes[lock]
            else:
                flowing = start[operation] + jobs.setup_cycles[operation]
                if (demand := jobs.demands[operation]) is None:
                    self._finish(operation, flowing + jobs.running_cycles[operation])
                else:
                    self._memories.request(flowing, demand, partial(self._finish_flow, operation))

    def _finish_flow(self, operation: int, now: float) -> None:
        self._finish(operation, now)
        self._settle()

    def _finish(self, operation: int, now: float) -> None:
        self._end[operation] = now
        start, unmet = self._start, self._unmet
        for follower in self._followers[operation]:
            if now > start[follower]:
                start[follower], self._cause[follower] = now, operation
            unmet[follower] -= 1
            if not unmet[follower]:
                self._startable.append(follower)
        for lock, added in self._jobs.releases[operation]:
            self._set_lock(lock, self._lock_values[lock] + added, now, operation)
        if operation in self._token_waiters:
            self._resumable += self._token_waiters.pop(operation)

    def _set_lock(self, lock: int, value: int, now: float, cause: int) -> None:
        self._lock_values[lock] = value
        if now > self._lock_cycles[lock]:
            self._lock_cycles[lock], self._lock_causes[lock] = now, cause
        if waiters := self._lock_waiters.get(lock):
            self._startable += [operation for operation, awaited in waiters if awaited == value]
            self._lock_waiters[lock] = [waiter for waiter in waiters if waiter[1] != value]
