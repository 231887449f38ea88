"""The small program with its control written by hand, for one unit whose columns have a controller each.

Column 0 reaches DDR. The weights are a broadcast on a circuit, the two loads are packets from one channel, and the two
stores are packets that meet at one arbiter. Each buffer has a lock, which its writer counts to 1.
"""

from msgspec.structs import replace

from snapshot_format.control import (
    Circuit,
    Control,
    Controller,
    Describe,
    Descriptor,
    LockUse,
    Operation,
    PacketInput,
    PacketOutput,
    Port,
    Push,
    Rule,
    SetLock,
    Switch,
    Task,
    TaskGroup,
    Wait,
    Walk,
)
from snapshot_format.program import L2Buffer, Transfer
from snapshot_format.target import ControlCosts
from tests.machine import small_program as small
from tests.machine.mutations import with_value
from tests.targets import tiny_target

TARGET = tiny_target(columns=2, control=ControlCosts(controllers="column"))
ROW_WORDS, SUM_WORDS, BLOCK_WORDS = 5, 32, len(small.WEIGHTS) // 4
"""A row's length, a sum's address, and the length of the weights."""
BLOCK_LOCK, IN_LOCK, SUM_LOCK, NEGATED_LOCK = range(4)
TOP_ID, LOW_ID, TOP_STORE_ID, LOW_STORE_ID = 1, 2, 3, 4


def port(name):
    side, number = name.split()
    return Port(side, int(number))


def circuits(*joins):
    return tuple(Circuit(*map(port, join.split(" > "))) for join in joins)


def packets(name, *rules):
    """Each rule is an id, an arbiter and a select."""
    return PacketInput(port(name), tuple(Rule(packet_id, 31, *rest) for packet_id, *rest in rules))


def group(operation, tile, sends, channel, slot, words, *, place=0, lock=None, packet_id=None, call_offset=0):
    """`words` is an address and a length. A sender waits for `lock`, and a receiver counts it."""
    use = None if lock is None else LockUse(0, lock, 1)
    locks = (use, None) if sends else (None, use)
    descriptor = Descriptor(slot, Walk(place, *words, ((0, 1),)), *locks, call_offset)
    return TaskGroup(operation, *tile, sends, (Task(channel, (descriptor,), 1, packet_id),))


def queued(*groups):
    return [action(index) for index in groups for action in (Describe, Push)]


def _sum(operation, column):
    return (
        group(operation, (column, 1), True, 0, 0, (0, 20), lock=IN_LOCK),
        group(operation, (column, 2), True, 0, 1, (0, BLOCK_WORDS), lock=BLOCK_LOCK, call_offset=20),
        group(operation, (column, 1), False, 0, 1, (SUM_WORDS, 15), lock=SUM_LOCK),
    )


_LOWER = circuits("south 0 > north 0", "south 1 > dma 1", "dma 0 > north 2", "north 0 > dma 0", "dma 1 > south 0")
_UPPER = circuits("south 0 > dma 0", "south 2 > north 2", "dma 0 > north 3", "north 0 > south 0")
AT_DDR, BESIDE_DDR, LOWER, _, UPPER, _ = range(6)
_SWITCHES = (
    Switch(
        0,
        0,
        circuits("dma 0 > north 0", "dma 0 > east 0"),
        (
            packets("dma 1", (TOP_ID, 0, 0), (LOW_ID, 0, 1)),
            packets("north 0", (TOP_STORE_ID, 1, 0)),
            packets("east 0", (LOW_STORE_ID, 1, 0)),
        ),
        (
            PacketOutput(port("north 1"), 0, (0,), True),
            PacketOutput(port("east 1"), 0, (1,), True),
            PacketOutput(port("dma 0"), 1, (0,), True),
        ),
    ),
    Switch(1, 0, circuits("west 0 > north 0", "west 1 > north 1", "north 0 > west 0"), (), ()),
    *(Switch(column, row, joins, (), ()) for row, joins in ((1, _LOWER), (2, _UPPER)) for column in (0, 1)),
)

(
    BLOCK_OUT, TOP_BLOCK_IN, LOW_BLOCK_IN, TOP_OUT, TOP_IN, LOW_OUT, LOW_IN,
    TOP_FEED, TOP_WEIGHTS, TOP_RESULT, LOW_FEED, LOW_WEIGHTS, LOW_RESULT, NEGATE_FEED, NEGATE_RESULT,
    TOP_STORE, TOP_STORED, LOW_STORE, LOW_STORED,
) = range(19)  # fmt: skip
_GROUPS = (
    group(small.FETCH, (0, 0), True, 0, 0, (0, BLOCK_WORDS), place=2),
    *(group(small.FETCH, (column, 2), False, 0, 0, (0, BLOCK_WORDS), lock=BLOCK_LOCK) for column in (0, 1)),
    group(small.LOAD_TOP, (0, 0), True, 1, 1, (0, 20), packet_id=TOP_ID),
    group(small.LOAD_TOP, (0, 1), False, 1, 24, (0, 20), lock=IN_LOCK),
    group(small.LOAD_LOW, (0, 0), True, 1, 2, (10, 20), packet_id=LOW_ID),
    group(small.LOAD_LOW, (1, 1), False, 1, 24, (0, 20), lock=IN_LOCK),
    *_sum(small.SUM_TOP, 0),
    *_sum(small.SUM_LOW, 1),
    group(small.NEGATE_TOP, (0, 1), True, 0, 2, (SUM_WORDS, 15), lock=SUM_LOCK),
    group(small.NEGATE_TOP, (0, 1), False, 0, 3, (0, 15), lock=NEGATED_LOCK),
    group(small.STORE_TOP, (0, 1), True, 1, 25, (0, 15), lock=NEGATED_LOCK, packet_id=TOP_STORE_ID),
    group(small.STORE_TOP, (0, 0), False, 0, 3, (0, 15), place=1),
    group(small.STORE_LOW, (1, 1), True, 1, 25, (SUM_WORDS, 15), lock=SUM_LOCK, packet_id=LOW_STORE_ID),
    group(small.STORE_LOW, (0, 0), False, 0, 4, (15, 15), place=1),
)


def _controller(column, *locks):
    actions = queued(*(index for index, each in enumerate(_GROUPS) if each.column == column))
    if column:
        actions.insert(actions.index(Push(LOW_STORE)), Wait(TOP_STORED))
    clearing = [SetLock(column, 2, BLOCK_LOCK, 0), *(SetLock(column, 1, lock, 0) for lock in locks)]
    return Controller((column,), (*actions, Wait(LOW_STORED), *clearing))


_CONTROL = Control(
    _SWITCHES,
    tuple(Operation(index, 0) for index in range(len(small.PROGRAM.instructions))),
    _GROUPS,
    (_controller(0, IN_LOCK, SUM_LOCK, NEGATED_LOCK), _controller(1, IN_LOCK, SUM_LOCK)),
)
PROGRAM = replace(small.PROGRAM, samples=1, units=1, control=(_CONTROL,))


def edited(path, program=PROGRAM, **changes):
    """With some fields changed in the record at `path` of its control."""
    return with_value(program, ("control", 0, *path), lambda record: replace(record, **changes))


def extended(path, *items, program=PROGRAM):
    return with_value(program, ("control", 0, *path), lambda old: (*old, *items))


def task(index, program=PROGRAM, **changes):
    return edited(("groups", index, "tasks", 0), program, **changes)


def descriptor(index, program=PROGRAM, **changes):
    return edited(("groups", index, "tasks", 0, "descriptors", 0), program, **changes)


def walk(index, program=PROGRAM, **changes):
    return edited(("groups", index, "tasks", 0, "descriptors", 0, "walk"), program, **changes)


def acting(controller, old, *new, program=PROGRAM):
    """With other actions, or none, in the place of one."""

    def swap(actions):
        at = actions.index(old)
        return (*actions[:at], *new, *actions[at + 1 :])

    return with_value(program, ("control", 0, "controllers", controller, "actions"), swap)


def with_load(rows, *, before=(), waits=True, slots=None, program=PROGRAM):
    """Controller 0 ends with `before`, and one more load into a new buffer. Its groups are the last two."""
    (control,), index = program.control, len(program.instructions)
    first, words = len(control.groups), rows * ROW_WORDS
    address_words, (sending_slot, receiving_slot) = 32 * index, slots or (index, 24 + index)
    program = replace(
        program,
        buffers=(*program.buffers, L2Buffer((0,), 0, 4 * address_words, (1, rows, 5, 4), "ifm", 0)),
        instructions=(
            *program.instructions,
            Transfer(0, (), small.rows(small.INPUT, rows), small.rows(len(program.buffers), rows)),
        ),
    )
    groups = (
        group(index, (0, 0), True, 1, sending_slot, (0, words), packet_id=TOP_ID),
        group(index, (0, 1), False, 1, receiving_slot, (address_words, words)),
    )
    program = extended(("groups",), *groups, program=extended(("operations",), Operation(index, 0), program=program))
    actions = [*before, *queued(first, first + 1), *[Wait(first + 1)] * waits]
    return extended(("controllers", 0, "actions"), *actions, program=program)
