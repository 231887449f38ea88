"""The control program: the switch settings, descriptors, locks and pushes that carry out a program's round.

It is written out for every unit. Columns count from the IP's first. Row 0 is the interface tile, and memory tile t is
row t + 1. The limits are the same on every supported architecture (RT, TM, AM025).
"""

from typing import Annotated, Final, Literal

import msgspec

from snapshot_format.record import Compact, Natural, Positive, Record, Signed

INTERFACE_ROW: Final = 0
QUEUE_DEPTH: Final = 4
MAX_REPEATS: Final = 256
LOCKS: Final = 64
MAX_LOCK_VALUE: Final = 63
NEIGHBOUR_CHANNELS: Final = 4
"""A memory tile's channels below this also reach the memory and locks of the tiles to its west and east."""
MEMORY_POOLS: Final = 2
"""A memory tile's even channels share one pool of descriptors, and its odd channels the next."""
PACKET_IDS: Final = 32
RULES: Final = 4
ARBITERS: Final = 6
SELECTS: Final = 4

Side = Literal["dma", "north", "south", "east", "west"]
Reach = Annotated[int, msgspec.Meta(ge=-1, le=1)]
"""Columns to the east of the channel's own tile."""


class Port(Compact, frozen=True):
    """A `dma` input is a sending channel, and a `dma` output a receiving one."""

    side: Side
    number: Natural


class Circuit(Compact, frozen=True):
    source: Port
    target: Port


class Rule(Compact, frozen=True):
    """Takes the packets whose id equals `packet_id` in the bits of `mask`."""

    packet_id: Natural
    mask: Natural
    arbiter: Natural
    select: Natural


class PacketInput(Compact, frozen=True):
    port: Port
    rules: tuple[Rule, ...]
    """The first that matches wins."""


class PacketOutput(Compact, frozen=True):
    """Gets every packet that a rule gives to `arbiter` with one of `selects`."""

    port: Port
    arbiter: Natural
    selects: tuple[Natural, ...]
    drops_header: bool


class Switch(Compact, frozen=True):
    column: Natural
    row: Natural
    circuits: tuple[Circuit, ...]
    inputs: tuple[PacketInput, ...]
    outputs: tuple[PacketOutput, ...]


class Walk(Compact, frozen=True):
    """The words that a descriptor visits: in a memory tile or, from an interface tile, in a region."""

    place: Signed
    """In a memory tile, a `Reach`. In an interface tile, an index of `Program.regions`."""
    offset_words: Natural
    length_words: Positive
    dimensions: tuple[tuple[Natural, Positive], ...]
    """Wraps and steps in words, innermost first. The last has a wrap of 0, and takes all that is left."""
    iterations: Positive = 1
    iteration_step_words: Positive = 1
    """Each use of the descriptor moves its start on by this, and it returns after `iterations` uses."""


class LockUse(Compact, frozen=True):
    reach: Reach
    lock: Natural
    value: Signed


class Descriptor(Compact, frozen=True):
    slot: Natural
    """The hardware's number for it, within its tile."""
    walk: Walk
    acquire: LockUse | None
    """Before each use it waits until the lock equals the value, which it leaves as it is."""
    release: LockUse | None
    """After each use it adds the value."""
    call_offset_words: Natural = 0
    """For a kernel, where these words lie in all that the call reads (its parts, then its constants) or writes."""


class Task(Compact, frozen=True):
    """A chain of descriptors, which one push runs `repeats` times."""

    channel: Natural
    descriptors: Annotated[tuple[Descriptor, ...], msgspec.Meta(min_length=1)]
    repeats: Positive
    packet_id: Natural | None
    """The header that each descriptor sends. For a kernel's output, the one that the cores send."""


class TaskGroup(Compact, frozen=True):
    """What one tile sends or receives for an operation. A transfer's groups have one task each."""

    operation: Natural
    column: Natural
    row: Natural
    sends: bool
    tasks: Annotated[tuple[Task, ...], msgspec.Meta(min_length=1)]
    discards: bool = False
    """It takes a broadcast that its column does not need, into words that no buffer uses."""


class Operation(Compact, frozen=True):
    """One unit's kernel call, or one stream from a sender to its receivers.

    A transfer may take several, each to some of its columns. Those of a weights region count as unit 0's.
    """

    instruction: Natural
    unit: Natural


class Describe(Compact, frozen=True, tag=0):
    """Writes a group's descriptors."""

    group: Natural


class Push(Compact, frozen=True, tag=1):
    """Queues a group's tasks."""

    group: Natural


class Wait(Compact, frozen=True, tag=2):
    """Waits for the token of each of a group's tasks, in any column. Only awaited tasks issue tokens."""

    group: Natural


class SetLock(Compact, frozen=True, tag=3):
    column: Natural
    row: Natural
    lock: Natural
    value: Natural


Action = Describe | Push | Wait | SetLock


class Controller(Record, frozen=True):
    """It alone writes the tiles of `columns`, one action after another."""

    columns: tuple[Natural, ...]
    actions: tuple[Action, ...]


class Control(Record, frozen=True):
    """One round. The switches are set before any action, and cleared after the last round.

    Locks are 0 at the start of a round and again at its end, when every controller has done its actions.
    """

    switches: tuple[Switch, ...]
    operations: tuple[Operation, ...]
    """Each column's cores make their calls in this order."""
    groups: tuple[TaskGroup, ...]
    controllers: tuple[Controller, ...]
