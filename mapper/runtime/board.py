"""One emulated device, and the snapshots that share its columns and its DDR."""

import functools
import gc
import threading
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from msgspec.structs import replace

from mapper.errors import MapperError
from mapper.machine.ddr import Ddr
from mapper.machine.simulator import simulate_together
from snapshot_format.program import Program
from snapshot_format.snapshot import Snapshot
from snapshot_format.target import Device, Target


@dataclass(frozen=True, eq=False)
class Workload:
    """A snapshot's programs, which its IP runs in turn for each batch."""

    network: str
    target: Target
    programs: tuple[Program, ...]
    stored_ms: float = 0.0
    """The latency of programs that cannot be simulated, which are not among `programs`."""

    @classmethod
    def of(cls, snapshot: Snapshot) -> Self:
        """Format 1 has no control programs to simulate, so it keeps the latency that its release found."""
        manifest = snapshot.manifest
        if all(program.control for program in snapshot.programs):
            return cls(manifest.network, manifest.target, snapshot.programs)
        return cls(manifest.network, manifest.target, (), snapshot.details.summary.latency_ms)

    @functools.cached_property
    def alone_ms(self) -> float:
        return shared_latencies_ms([self])[0]

    @property
    def uses_npu(self) -> bool:
        return bool(self.programs or self.stored_ms)

    @functools.cached_property
    def in_turn(self) -> "Workload":
        """Others on its IP overwrite its resident weights, so every inference is a first one."""
        programs = tuple(replace(each, control=each.first_control or each.control) for each in self.programs)
        return Workload(self.network, self.target, programs, self.stored_ms)


@dataclass(frozen=True, eq=False)
class Reservation:
    """A workload's hold on its IP. Holding `ip_lock` keeps the others off its IP."""

    workload: Workload
    ddr: Ddr
    ip_lock: threading.Lock


class Board:
    """It takes its device from the first snapshot, and forgets it when the last has left."""

    def __init__(self) -> None:
        # Reentrant, since collecting an unused Runner can make it leave at any moment.
        self._lock = threading.RLock()
        self._is_active: dict[Reservation, bool] = {}

    def join(self, workload: Workload) -> Reservation:
        if self._conflict(workload):
            gc.collect()  # The Runner in the way may be one that nothing uses any more.
        with self._lock:
            if conflict := self._conflict(workload):
                raise MapperError(conflict)
            reservations = list(self._is_active)
            same_ip = [
                reservation for reservation in reservations if _ip(reservation.workload.target) == _ip(workload.target)
            ]
            ddr = reservations[0].ddr if reservations else Ddr(workload.target.device)
            reservation = Reservation(workload, ddr, same_ip[0].ip_lock if same_ip else threading.Lock())
            self._is_active[reservation] = False
            return reservation

    def leave(self, reservation: Reservation) -> None:
        with self._lock:
            self._is_active.pop(reservation, None)

    def activate(self, reservation: Reservation) -> None:
        """From its first inference on, a workload is taken to keep its IP busy."""
        with self._lock:
            self._is_active[reservation] = True

    def active_workloads(self, reservation: Reservation) -> tuple[Workload, ...]:
        """The reservation's workload among the active ones, in the order in which they joined."""
        with self._lock:
            reservations = self._is_active.copy()
        reservations[reservation] = True
        return tuple(each.workload for each, is_active in reservations.items() if is_active)

    def _conflict(self, workload: Workload) -> str | None:
        conflicts = (conflict_between(reservation.workload, workload) for reservation in self._is_active.copy())
        return next(filter(None, conflicts), None)


def conflict_between(first: Workload, second: Workload) -> str | None:
    """Why two snapshots cannot be loaded on one device."""
    one, other = first.target, second.target
    both = f"{_describe(first)} and {_describe(second)}"
    if _hardware(one.device, one.device) != _hardware(other.device, one.device):
        return f"{both} are for different devices. Compile both for one device, or close one before opening the other."
    start = max(one.first_column, other.first_column)
    end = min(one.first_column + one.columns, other.first_column + other.columns)
    if start < end and _ip(one) != _ip(other):
        return (
            f"{both} overlap in columns {start} to {end - 1}. Compile both for the same IP or for IPs side by side "
            "(`mapper ips` gives their columns), or close one before opening the other."
        )
    return None


def shared_latencies_ms(workloads: Sequence[Workload]) -> tuple[float, ...]:
    """Each one's simulated time from batch to batch while all are kept busy.

    IPs run at once and share DDR. Workloads on one IP take turns, so each waits for all the others.
    """
    users = Counter(_ip(each.target) for each in workloads if each.uses_npu)
    by_ip: dict[tuple[str, int, int], list[Workload]] = {}
    for workload in workloads:
        if workload.programs:
            ip = _ip(workload.target)
            by_ip.setdefault(ip, []).append(workload.in_turn if users[ip] > 1 else workload)
    jobs = [([program for each in group for program in each.programs], group[0].target) for group in by_ip.values()]
    ends = dict(zip(by_ip, simulate_together(jobs, keep_busy=True) if jobs else (), strict=True))

    def period_ms(target: Target) -> float:
        stored_ms = sum(each.stored_ms for each in workloads if _ip(each.target) == _ip(target))
        return stored_ms + (target.milliseconds(ends[_ip(target)][-1]) if _ip(target) in ends else 0.0)

    return tuple(period_ms(each.target) if each.uses_npu else 0.0 for each in workloads)


def _ip(target: Target) -> tuple[str, int, int]:
    return target.ip, target.first_column, target.columns


def _hardware(device: Device, timing_of: Device) -> Device:
    """Snapshots from two releases may differ in the timing constants, and are still for one device."""
    core = timing_of.core
    return replace(
        device,
        core=replace(
            device.core,
            accumulators=core.accumulators,
            accumulator_cycles=core.accumulator_cycles,
            tile_cycles=core.tile_cycles,
            stall_share=core.stall_share,
        ),
        streams=replace(device.streams, hop_cycles=timing_of.streams.hop_cycles),
        ddr=replace(timing_of.ddr, memories=device.ddr.memories, columns=device.ddr.columns),
        overheads=timing_of.overheads,
        profile=timing_of.profile,
        evidence=timing_of.evidence,
        control=timing_of.control,
        host=timing_of.host,
    )


def _describe(workload: Workload) -> str:
    target = workload.target
    last = target.first_column + target.columns - 1
    return f"{workload.network} on {target.ip} (columns {target.first_column} to {last} of {target.device.name})"
