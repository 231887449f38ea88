"""Operations that have routes and expected times, but no slots, locks or actions yet."""

from dataclasses import dataclass, field
from typing import NamedTuple

from mapper.codegen.control.routes import Route
from mapper.codegen.control.steps import Link


class PlannedTask(NamedTuple):
    channel: int
    repeats: int
    links: tuple[Link, ...]
    packet_id: int | None


@dataclass(slots=True, eq=False)
class PlannedGroup:
    column: int
    row: int
    sends: bool
    tasks: tuple[PlannedTask, ...]
    gates: list["PlannedGroup"]
    """The receiving groups that must have ended before it is pushed."""
    discards: bool = False
    end: float = 0.0
    index: int = 0
    sequence: int = 0
    """Of a receiving group: its channel or, for a kernel, its column. Each ends its groups in order of `index`."""


@dataclass(slots=True, eq=False)
class BufferCopy:
    """An L2 buffer in one column."""

    column: int
    row: int
    writers: dict[int, PlannedGroup] = field(default_factory=dict)
    """By instruction."""
    releases: int = 0
    readers: list[tuple[PlannedGroup, PlannedGroup]] = field(default_factory=list)
    """Those that could wait on a lock: each sending group, and a receiving group of its operation."""


@dataclass(slots=True, eq=False)
class PlannedOperation:
    instruction: int
    unit: int
    start: float
    senders: list[PlannedGroup]
    receivers: list[PlannedGroup]
    routes: tuple[tuple[PlannedGroup, Route], ...]
    """Each sending group's routes that have arbiters."""
    is_kernel: bool


class Schedule(NamedTuple):
    operations: list[PlannedOperation]
    """By their start. Nothing that one waits for, or shares a channel or arbiter with, ends after that."""
    copies: dict[tuple[int, int], BufferCopy]
    """By buffer and column."""
    routes: tuple[Route, ...]
