"""The lines of the controllers' actions."""

import itertools
from collections import Counter
from collections.abc import Iterator
from typing import Final

from mapper.tools.listing.lines import (
    DdrPlace,
    DescriptorLine,
    Dimension,
    Direction,
    Line,
    LockLine,
    LockValue,
    PushLine,
    Tile,
    WaitLine,
)
from snapshot_format.control import INTERFACE_ROW, LOCKS, Action, Control, Describe, LockUse, Push, SetLock, Wait, Walk
from snapshot_format.numbers import WORD_BYTES
from snapshot_format.program import Kernel, Program
from snapshot_format.target import Target

_WINDOW_BYTES: Final = 0x80000
"""A memory tile's DMA sees the tile to its west, its own and the one to its east at multiples of this (AM020)."""


class ActionLines:
    """Spells out the actions of one legal control, for any round that it serves."""

    def __init__(self, program: Program, control: Control, target: Target, subgraph: int) -> None:
        self._program, self._control, self._target, self._subgraph = program, control, target, subgraph
        self._window_bytes = max(_WINDOW_BYTES, target.device.memory_tile_bytes)
        self._tokens = _token_counts(control)
        stored_bytes = (each.size_bytes if each.kind == "weights" else 0 for each in program.regions)
        self._file_offsets = tuple(itertools.accumulate(stored_bytes, initial=0))

    def of(self, action: Action, controller: int, round_index: int) -> Iterator[Line]:
        first_column = self._target.first_column
        if isinstance(action, SetLock):
            tile = Tile(first_column + action.column, action.row)
            yield LockLine(self._subgraph, round_index, controller, tile, action.lock, action.value)
            return
        group = self._control.groups[action.group]
        operation = self._control.operations[group.operation]
        instruction = self._program.instructions[operation.instruction]
        is_kernel, in_ddr = isinstance(instruction, Kernel), group.row == INTERFACE_ROW
        direction: Direction = "mm2s" if group.sends else "s2mm"
        head = (self._subgraph, round_index, controller, Tile(first_column + group.column, group.row))
        about = (self._program.layers[instruction.layer].name, group.operation, is_kernel, direction)
        for place, task in enumerate(group.tasks):
            sent_id, cores_id = (task.packet_id, None) if group.sends else (None, task.packet_id)
            if isinstance(action, Describe):
                next_slots = (*(each.slot for each in task.descriptors[1:]), None)
                for descriptor, next_slot in zip(task.descriptors, next_slots, strict=True):
                    walk = descriptor.walk
                    yield DescriptorLine(
                        *head,
                        *about,
                        channel=task.channel,
                        bd=descriptor.slot,
                        address=None if in_ddr else self._address(walk),
                        ddr=self._ddr_place(walk, operation.unit, round_index) if in_ddr else None,
                        length_words=walk.length_words,
                        dimensions=tuple(itertools.starmap(Dimension, walk.dimensions)),
                        iterations=walk.iterations,
                        iteration_step_words=walk.iteration_step_words,
                        acquire=_lock_value(descriptor.acquire, in_ddr),
                        release=_lock_value(descriptor.release, in_ddr),
                        next_bd=next_slot,
                        packet_id=sent_id,
                        call_offset_words=descriptor.call_offset_words if is_kernel else None,
                    )
            elif isinstance(action, Push):
                yield PushLine(
                    *head,
                    *about,
                    channel=task.channel,
                    bd=task.descriptors[0].slot,
                    repeats=task.repeats,
                    token=action.group in self._tokens,
                    discards=group.discards,
                    cores_packet_id=cores_id if is_kernel else None,
                )
            else:
                yield WaitLine(*head, *about, channel=task.channel, tokens=self._tokens[action.group][place])

    def _address(self, walk: Walk) -> int:
        return (1 + walk.place) * self._window_bytes + walk.offset_words * WORD_BYTES

    def _ddr_place(self, walk: Walk, unit: int, round_index: int) -> DdrPlace:
        program = self._program
        region = program.regions[walk.place]
        is_weights, is_port = region.kind == "weights", region.kind in ("input", "output")
        first_sample = (round_index * program.units + unit) * program.unit_samples
        return DdrPlace(
            region=walk.place,
            kind=region.kind,
            port=region.port if is_port else None,
            sample=region.sample if is_port else None,
            unit=None if is_weights else unit,
            execution=first_sample + region.sample if is_port else None,
            memory=(region.memory + (0 if is_weights else first_sample)) % self._target.ddr_memories,
            size_bytes=region.size_bytes,
            file_offset_bytes=self._file_offsets[walk.place] if is_weights else None,
            offset_bytes=walk.offset_words * WORD_BYTES,
        )


def _lock_value(use: LockUse | None, in_ddr: bool) -> LockValue | None:
    if use is None:
        return None
    return LockValue(use.lock if in_ddr else (1 + use.reach) * LOCKS + use.lock, use.value)


def _token_counts(control: Control) -> dict[int, list[int]]:
    """For each task of each awaited group, the tokens that its channel has issued in the round once it has ended."""
    actions = [action for controller in control.controllers for action in controller.actions]
    counts: dict[int, list[int]] = {action.group: [] for action in actions if isinstance(action, Wait)}
    issued: Counter[tuple[int, int, bool, int]] = Counter()
    for action in actions:  # One controller makes all the pushes of a channel.
        if isinstance(action, Push) and action.group in counts:
            group = control.groups[action.group]
            for task in group.tasks:
                channel = (group.column, group.row, group.sends, task.channel)
                issued[channel] += 1
                counts[action.group].append(issued[channel])
    return counts
