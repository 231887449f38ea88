"""The event loop: jobs contend for channels, streams, DDR memories and cores."""

import heapq
import itertools
import math
from collections import defaultdict
from collections.abc import Callable

from mapper.machine.simulation.fabric import COUNTER_BITS, Fabric
from mapper.machine.simulation.jobs import Job, KernelJob, TransferJob
from mapper.target.dma import bytes_per_cycle, memory_bytes_per_cycle
from snapshot_format.target import Device

_END, _SET_UP, _MEMORY = range(3)
_NO_COUNTER = -1
"""A counter of the fabric is known by the position of its lowest bit."""
_EPSILON_BYTES = 1e-3

_Waiting = tuple[int, int, TransferJob]


class Engine:
    """Runs queues of rounds side by side. `refill(queue)` gives a queue's next round, if any."""

    def __init__(self, device: Device, fabric: Fabric, refill: Callable[[int, float], list[Job]]) -> None:
        self._fabric, self._refill = fabric, refill
        self._stream_rate = device.streams.bytes_per_cycle
        self._memory_rate = memory_bytes_per_cycle(device)
        self._link_rate = bytes_per_cycle(device, device.ddr.column_gb_s)
        self._links_bind = self._link_rate < self._stream_rate * device.interface_dma.channels
        self._now = 0.0
        self._ticket = itertools.count()
        self._events: list[tuple[float, int, int, Job]] = []
        self._unfinished: dict[int, int] = {}
        self._used = fabric.idle
        self._candidates: list[tuple[int, int, int, TransferJob]] = []
        self._waiting: dict[int, list[_Waiting]] = defaultdict(list)
        self._awaited = 0
        self._kernels: dict[int, KernelJob] = {}
        self._busy_columns = 0
        self._touched_columns = 0
        self._streams: dict[tuple[int, tuple[int, ...], int], tuple[int, int]] = {}
        self._flows: dict[int | None, list[TransferJob]] = defaultdict(list)
        self._flows_since: dict[int | None, float] = defaultdict(float)
        self._next_flow_event: dict[int | None, int] = {}
        self._link_flows: dict[tuple[str, int], list[TransferJob]] = defaultdict(list)

    def run(self, queues: int) -> None:
        for queue in range(queues):
            self._begin_round(queue)
        self._settle()
        events = self._events
        while events:
            self._now = now = events[0][0]
            while events and events[0][0] == now:
                _, ticket, kind, job = heapq.heappop(events)
                if isinstance(job, KernelJob):
                    self._kernel_event(job, kind)
                elif isinstance(job, TransferJob):
                    self._transfer_event(job, kind, ticket)
            self._settle()

    def _schedule(self, cycle: float, kind: int, job: Job) -> int:
        ticket = next(self._ticket)
        heapq.heappush(self._events, (cycle, ticket, kind, job))
        return ticket

    def _begin_round(self, queue: int) -> None:
        jobs = self._refill(queue, self._now)
        self._unfinished[queue] = len(jobs)
        for job in jobs:
            job.queue = queue
            if not job.waits:
                self._make_ready(job)

    def _make_ready(self, job: Job) -> None:
        if isinstance(job, TransferJob):
            job.ready = self._now
            heapq.heappush(self._candidates, (job.priority, job.queue, _NO_COUNTER, job))
        elif isinstance(job, KernelJob):
            job.start = self._now
            self._schedule(self._now + job.setup_cycles + job.cost.ramp_cycles, _SET_UP, job)

    def _finish(self, job: Job) -> None:
        job.end = self._now
        for follower in job.followers:
            follower.waits -= 1
            if not follower.waits:
                self._make_ready(follower)
        self._unfinished[job.queue] -= 1
        if not self._unfinished[job.queue]:
            self._begin_round(job.queue)

    def _settle(self) -> None:
        """Starts the transfers that can start, most urgent first, then paces the kernels again."""
        while self._candidates:
            _, _, counter, job = heapq.heappop(self._candidates)
            blocked_by = self._try_start(job)
            if counter not in (_NO_COUNTER, blocked_by):
                self._wake(counter)
        columns = self._touched_columns & self._busy_columns
        self._touched_columns = 0
        while columns:
            column = columns.bit_length() - 1
            columns ^= 1 << column
            self._pace(self._kernels[column])

    def _try_start(self, job: TransferJob) -> int:
        """Returns the counter that it now waits for, if it could not start."""
        full = 0
        for claim in job.claims:
            used = self._used + claim
            full = used & self._fabric.overflow
            if not full:
                self._used, job.held, job.start = used, claim, self._now
                self._touched_columns |= job.column_mask
                if job.memory is None:
                    self._schedule(self._now + job.setup_cycles + job.size_bytes / self._stream_rate, _END, job)
                else:
                    self._schedule(self._now + job.setup_cycles, _SET_UP, job)
                return _NO_COUNTER
        counter = full.bit_length() - COUNTER_BITS
        if not self._waiting[counter]:
            self._awaited |= 1 << counter
        heapq.heappush(self._waiting[counter], (job.priority, job.queue, job))
        return counter

    def _wake(self, counter: int) -> None:
        if waiting := self._waiting[counter]:
            priority, queue, job = heapq.heappop(waiting)
            heapq.heappush(self._candidates, (priority, queue, counter, job))
            if not waiting:
                self._awaited ^= 1 << counter

    def _transfer_event(self, job: TransferJob, kind: int, ticket: int) -> None:
        if kind == _END:
            self._end_transfer(job)
        elif kind == _SET_UP:
            self._advance_flows(job.memory)
            job.bytes_left = job.size_bytes
            self._flows[job.memory].append(job)
            self._link_of(job).append(job)
            self._share_memories([job])
        elif self._next_flow_event[job.memory] == ticket:
            self._advance_flows(job.memory)
            ended = [flow for flow in self._flows[job.memory] if flow is job or flow.bytes_left < _EPSILON_BYTES]
            for flow in ended:
                self._flows[job.memory].remove(flow)
                self._link_of(flow).remove(flow)
                self._end_transfer(flow)
            self._share_memories(ended)

    def _end_transfer(self, job: TransferJob) -> None:
        self._used -= job.held
        self._touched_columns |= job.column_mask
        counters = job.held & self._awaited
        while counters:
            counter = counters.bit_length() - 1
            counters ^= 1 << counter
            self._wake(counter)
        self._finish(job)

    def _link_of(self, job: TransferJob) -> list[TransferJob]:
        return self._link_flows[job.direction, job.source if job.direction == "read" else job.targets[0]]

    def _advance_flows(self, memory: int | None) -> None:
        elapsed = self._now - self._flows_since[memory]
        self._flows_since[memory] = self._now
        if elapsed:
            for flow in self._flows[memory]:
                flow.bytes_left -= flow.rate * elapsed

    def _share_memories(self, changed: list[TransferJob]) -> None:
        """Each flow gets an equal share of its memory and of its column's link, up to its stream's rate."""
        neighbours = [flow for job in changed for flow in self._link_of(job)] if self._links_bind else []
        for memory in dict.fromkeys(flow.memory for flow in changed + neighbours):
            self._advance_flows(memory)
            self._next_flow_event[memory] = -1
            if flows := self._flows[memory]:
                rate = min(self._stream_rate, self._memory_rate / len(flows))
                for flow in flows:
                    flow.rate = min(rate, self._link_rate / len(self._link_of(flow))) if self._links_bind else rate
                first = min(flows, key=lambda flow: flow.bytes_left / flow.rate)
                cycle = self._now + max(first.bytes_left, 0) / first.rate
                self._next_flow_event[memory] = self._schedule(cycle, _MEMORY, first)

    def _kernel_event(self, job: KernelJob, kind: int) -> None:
        if kind == _SET_UP:
            self._kernels[job.column] = job
            self._busy_columns |= 1 << job.column
            self._touched_columns |= 1 << job.column
        elif job.end == self._now and self._kernels.get(job.column) is job:
            del self._kernels[job.column]
            self._busy_columns ^= 1 << job.column
            self._finish(job)

    def _pace(self, job: KernelJob) -> None:
        """Moves a kernel's end when transfers take or return streams that it needs."""
        counters = self._fabric.kernel_counters(self._used, job.column)
        if counters == job.counters:
            return
        job.counters = counters
        key = (counters, job.input_tiles, job.output_tile)
        if key not in self._streams:
            self._streams[key] = self._fabric.kernel_streams(*key)
        up, down = self._streams[key]
        paced = job.cost.paced_cycles(up * self._stream_rate, down * self._stream_rate) if up and down else math.inf
        if paced == job.paced_cycles:
            return
        if job.paced_cycles:
            job.share_left = max(job.share_left - (self._now - job.paced_since) / job.paced_cycles, 0.0)
        job.paced_cycles, job.paced_since, job.end = paced, self._now, math.inf
        if paced < math.inf:
            job.end = self._now + job.share_left * paced
            self._schedule(job.end, _END, job)
