"""Whether each task, taken alone, fits the registers of its tile's DMA."""

from collections.abc import Iterator

from mapper.machine.checker.control.switches import ddr_columns
from mapper.machine.checker.faults import Fault, FaultKind, group_fault
from mapper.machine.walks import end_words
from snapshot_format.control import (
    INTERFACE_ROW,
    LOCKS,
    MAX_LOCK_VALUE,
    MAX_REPEATS,
    MEMORY_POOLS,
    NEIGHBOUR_CHANNELS,
    PACKET_IDS,
    Control,
    LockUse,
    Task,
    TaskGroup,
    Walk,
)
from snapshot_format.numbers import WORD_BYTES
from snapshot_format.program import Program
from snapshot_format.target import Target

_Found = tuple[FaultKind, str] | None


def descriptor_faults(program: Program, control: Control, target: Target) -> Iterator[Fault]:
    inspector = _Inspector(program, target)
    for index, group in enumerate(control.groups):
        if found := inspector.group(group):
            yield group_fault(program, control, found[0], index, found[1])


class _Inspector:
    def __init__(self, program: Program, target: Target) -> None:
        self._regions, self._device, self._columns = program.regions, target.device, target.columns
        self._ddr_columns = ddr_columns(target)
        self._legal_walks: tuple[set[Walk], set[Walk]] = (set(), set())
        """In memory tiles, and in interface tiles."""

    def group(self, group: TaskGroup) -> _Found:
        if group.column >= self._columns or group.row > self._device.memory_rows:
            return "column", "is not in one of the IP's interface or memory tiles"
        if group.row == INTERFACE_ROW and group.column not in self._ddr_columns:
            return "channel", "is in an interface tile that does not reach DDR"
        for task in group.tasks:
            if found := self._task(task, group.column, group.row == INTERFACE_ROW):
                return found
        return None

    def _task(self, task: Task, column: int, in_ddr: bool) -> _Found:
        dma = self._device.interface_dma if in_ddr else self._device.memory_dma
        channel, legal_walks = task.channel, self._legal_walks[in_ddr]
        if channel >= dma.channels:
            return "channel", f"uses channel {channel}, and the tile has {dma.channels}"
        if task.repeats > MAX_REPEATS:
            return "dma", f"repeats a task {task.repeats} times, and the limit is {MAX_REPEATS}"
        if (task.packet_id or 0) >= PACKET_IDS:
            return "packet", f"has packet id {task.packet_id}, and there are {PACKET_IDS}"
        first_slot = 0 if in_ddr else channel % MEMORY_POOLS * dma.descriptors
        end_slot = first_slot + dma.descriptors
        for descriptor in task.descriptors:
            walk, acquire, release = descriptor.walk, descriptor.acquire, descriptor.release
            if not first_slot <= descriptor.slot < end_slot:
                pool = f"{first_slot} to {end_slot - 1}"
                return "slot", f"uses slot {descriptor.slot} on channel {channel}, whose pool is {pool}"
            if walk not in legal_walks:
                if found := self._walk(walk, in_ddr):
                    return found
                legal_walks.add(walk)
            if walk.place and not in_ddr and not self._reaches(column, channel, walk.place):
                return "bounds", f"walks the memory of column {column + walk.place}, out of channel {channel}'s reach"
            if acquire is not None and (found := self._lock(acquire, 0, column, channel, in_ddr)):
                return found
            if release is not None and (found := self._lock(release, -MAX_LOCK_VALUE, column, channel, in_ddr)):
                return found
        return None

    def _walk(self, walk: Walk, in_ddr: bool) -> _Found:
        dma = self._device.interface_dma if in_ddr else self._device.memory_dma
        wraps, steps = zip(*walk.dimensions, strict=True)
        for name, value, limit in (
            ("count of dimensions", len(wraps), dma.dimensions),
            ("wrap", max(wraps), dma.max_wrap),
            ("step", max(*steps, walk.iteration_step_words), dma.max_step_words),
            ("length", walk.length_words, dma.max_length_words),
            ("count of iterations", walk.iterations, dma.max_iterations),
        ):
            if value > limit:
                return "dma", f"has a descriptor with a {name} of {value}, and the limit is {limit}"
        size_bytes = self._regions[walk.place].size_bytes if in_ddr else self._device.memory_tile_bytes
        if (end_bytes := end_words(walk) * WORD_BYTES) > size_bytes:
            return "bounds", f"walks up to byte {end_bytes} of a {'region' if in_ddr else 'tile'} of {size_bytes}"
        return None

    def _lock(self, use: LockUse, least: int, column: int, channel: int, in_ddr: bool) -> _Found:
        if in_ddr:
            return "lock", "uses a lock, and only memory tiles have locks to use"
        if use.lock >= LOCKS:
            return "lock", f"uses lock {use.lock}, and a tile has {LOCKS}"
        if not least <= use.value <= MAX_LOCK_VALUE:
            return "lock", f"gives a lock the value {use.value}, outside {least} to {MAX_LOCK_VALUE}"
        if use.reach and not self._reaches(column, channel, use.reach):
            return "lock", f"uses a lock of column {column + use.reach}, out of channel {channel}'s reach"
        return None

    def _reaches(self, column: int, channel: int, reach: int) -> bool:
        return abs(reach) == 1 and channel < NEIGHBOUR_CHANNELS and 0 <= column + reach < self._columns
