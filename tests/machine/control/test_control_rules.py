"""Each of the hardware's rules, broken in a control that is otherwise legal."""

import pytest
from msgspec.structs import replace

from mapper.machine.checker import check
from snapshot_format.control import Describe, LockUse, Operation, PacketOutput, Push, Rule, SetLock, Switch, Wait
from tests.machine import small_program as small
from tests.machine.control import small_control as sc
from tests.machine.control.small_control import (
    PROGRAM,
    TARGET,
    acting,
    descriptor,
    edited,
    extended,
    task,
    walk,
    with_load,
)
from tests.machine.mutations import with_value

(CONTROL,) = PROGRAM.control
EXTRA = len(CONTROL.groups)
"""The sender of the first load that is added. Its receiver is the next group."""
FREE_LOCK = 9


def joined(switch, *joins, program=PROGRAM):
    return extended(("switches", switch, "circuits"), *sc.circuits(*joins), program=program)


def rules(*given):
    return edited(("switches", sc.AT_DDR, "inputs", 0), rules=given)


def more_rules(*given):
    return extended(("switches", sc.AT_DDR, "inputs", 0, "rules"), *given)


def output(index, program=PROGRAM, **changes):
    return edited(("switches", sc.AT_DDR, "outputs", index), program, **changes)


def unjoined(switch, join):
    gone = sc.circuits(join)
    return edited(("switches", switch), circuits=tuple(x for x in CONTROL.switches[switch].circuits if x not in gone))


def moved(controller, action, before):
    return acting(controller, before, action, before, program=acting(controller, action))


def pushed_after(group, other):
    return acting(0, Push(other), Push(other), Push(group), program=acting(0, Push(group)))


def at_the_end(controller, *actions, program=PROGRAM):
    return extended(("controllers", controller, "actions"), *actions, program=program)


def loads_ahead(count):
    program = PROGRAM
    for index in range(count):
        program = with_load(4, waits=index == count - 1, program=program)
    return program


def reusing_a_slot_once_the_next_load_is_sent(rows):
    """The second load's sender ends only once its receiver has begun, unless the switches can hold all its words."""
    program = with_load(rows, waits=False, program=with_load(4, waits=False, slots=(8, 40)))
    return with_load(4, before=[Wait(EXTRA + 2)], slots=(10, 40), program=program)


def with_a_detour(*, waits):
    """A second load from one channel turns round in column 1, and comes back to the first one's arbiter."""
    program = task(EXTRA + 2, with_load(4, program=with_load(4, waits=waits)), packet_id=7)
    program = extended(("switches", sc.AT_DDR, "inputs", 0, "rules"), Rule(7, 31, 2, 0), program=program)
    program = extended(("switches", sc.AT_DDR, "inputs"), sc.packets("east 2", (7, 0, 0)), program=program)
    leaving = PacketOutput(sc.port("east 2"), 2, (0,), False)
    program = extended(("switches", sc.AT_DDR, "outputs"), leaving, program=program)
    return joined(sc.BESIDE_DDR, "west 2 > west 2", program=program)


def counted_up_and_down(*, waits):
    """One more load counts a lock up, and the first store counts it down."""
    program = descriptor(EXTRA + 1, early(with_load(4, waits=False)), release=LockUse(0, FREE_LOCK, 1))
    program = descriptor(
        sc.TOP_STORE, acting(0, Push(sc.TOP_STORE), program=program), release=LockUse(0, FREE_LOCK, -1)
    )
    wait = Wait(EXTRA + 1 if waits else sc.NEGATE_RESULT)
    program = acting(0, Wait(sc.LOW_STORED), wait, Push(sc.TOP_STORE), Wait(sc.LOW_STORED), program=program)
    return at_the_end(0, Wait(EXTRA + 1), program=program)


def waiting_for_a_lock_to_come_back():
    """A store waits for 1 on a lock that its neighbour's controller sets to 1, then 2, then 1 again."""
    settings = [SetLock(0, 1, FREE_LOCK, value) for value in (1, 2, 1)]
    program = descriptor(sc.LOW_STORE, acquire=LockUse(-1, FREE_LOCK, 1))
    program = acting(1, Push(sc.LOW_STORE), Wait(sc.LOW_RESULT), Push(sc.LOW_STORE), program=program)
    return acting(0, Wait(sc.LOW_STORED), *settings, Wait(sc.LOW_STORED), SetLock(0, 1, FREE_LOCK, 0), program=program)


def feeds_at_one_arbiter(*, waits_for):
    """The weights of the first call and the input of the second, now on another channel, take one arbiter."""
    program = task(sc.NEGATE_FEED, task(sc.TOP_WEIGHTS, packet_id=1), channel=2, packet_id=2)
    program = descriptor(sc.NEGATE_FEED, joined(sc.LOWER, "dma 2 > north 3", program=program), acquire=None)
    return edited(
        ("switches", sc.UPPER),
        acting(0, Push(sc.NEGATE_FEED), Wait(waits_for), Push(sc.NEGATE_FEED), program=program),
        circuits=sc.circuits("south 0 > dma 0", "south 2 > north 2", "north 0 > south 0"),
        inputs=(sc.packets("dma 0", (1, 0, 0)), sc.packets("south 3", (2, 0, 0))),
        outputs=(PacketOutput(sc.port("north 3"), 0, (0,), True),),
    )


def loading_over_the_negated_rows(*, waits):
    program = with_value(with_load(3), ("buffers", 9), lambda buffer: replace(buffer, offset_bytes=0))
    program = walk(EXTRA + 1, small.changed(program, "instructions", 8, after=(small.STORE_TOP,)), offset_words=0)
    return program if waits else early(program)


def early(program):
    """Controller 0 pushes the loads that were added before it waits for the stores."""
    actions, count = program.control[0].controllers[0].actions, len(CONTROL.controllers[0].actions)
    at = actions.index(Wait(sc.LOW_STORED))
    return edited(("controllers", 0), program, actions=(*actions[:at], *actions[count:], *actions[at:count]))


def cleared_too_soon():
    """Controller 1 clears the lock of its input on a token that shows nothing of the kernel that waits for it."""
    clearing = SetLock(1, 1, sc.IN_LOCK, 0)
    return acting(1, Wait(sc.TOP_STORED), Wait(sc.LOW_IN), Wait(sc.TOP_STORED), clearing)


def calls_swapped():
    def swap(index):
        return {small.SUM_TOP: small.NEGATE_TOP, small.NEGATE_TOP: small.SUM_TOP}.get(index, index)

    operations = tuple(Operation(swap(each.instruction), 0) for each in CONTROL.operations)
    groups = tuple(replace(each, operation=swap(each.operation)) for each in CONTROL.groups)
    return edited((), operations=operations, groups=groups)


def discarding(offset_words):
    """A load is broadcast to column 1 too, which throws it away."""
    program = task(EXTRA, with_load(4), packet_id=7)
    program = extended(("switches", sc.AT_DDR, "inputs", 0, "rules"), Rule(7, 31, 0, 2), program=program)
    program = output(1, output(0, program, selects=(0, 2)), selects=(1, 2))
    taker = replace(sc.group(len(CONTROL.operations), (1, 1), False, 1, 30, (offset_words, 20)), discards=True)
    return at_the_end(1, *sc.queued(EXTRA + 2), Wait(EXTRA + 2), program=extended(("groups",), taker, program=program))


def sharing_a_port():
    """Both of a call's feeds are packets to one port of the cores."""
    program = task(sc.TOP_WEIGHTS, task(sc.TOP_FEED, packet_id=0), packet_id=0)
    return edited(
        ("switches", sc.UPPER),
        program,
        circuits=sc.circuits("south 0 > dma 0", "north 0 > south 0"),
        inputs=(sc.packets("south 2", (0, 0, 0)), sc.packets("dma 0", (0, 0, 0))),
        outputs=(PacketOutput(sc.port("north 2"), 0, (0,), True),),
    )


def looping():
    program = extended(("switches", sc.AT_DDR, "inputs"), sc.packets("east 1", (sc.LOW_ID, 0, 1)))
    return edited(
        ("switches", sc.BESIDE_DDR, "circuits", 1), output(1, program, drops_header=False), target=sc.port("west 1")
    )


OPENED = descriptor(sc.LOW_STORE, acting(1, Wait(sc.TOP_STORED)), acquire=LockUse(0, FREE_LOCK, 1))
OPENING = (Wait(sc.TOP_STORED), Wait(sc.LOW_RESULT), SetLock(1, 1, FREE_LOCK, 1), Wait(sc.LOW_STORED))
NEXT_DOOR = descriptor(sc.LOW_STORE, acquire=LockUse(-1, sc.NEGATED_LOCK, 1))

LEGAL = {
    "as written": PROGRAM,
    "the last port of each side": joined(sc.LOWER, "south 5 > north 5", "north 3 > south 3", "dma 5 > dma 5"),
    "an interface tile changes a stream's number": joined(sc.BESIDE_DDR, "west 3 > north 5"),
    "four rules, the last arbiter and select": more_rules(Rule(31, 31, 5, 3), Rule(30, 31, 5, 3)),
    "a mask, and a later rule that loses": rules(Rule(31, 1, 0, 0), Rule(0, 0, 0, 1)),
    "the last slots of the pools": descriptor(sc.TOP_FEED, descriptor(sc.TOP_IN, slot=47), slot=23),
    "a slot written again after its token": with_load(4, slots=(1, 24)),
    "four tasks on a queue": loads_ahead(4),
    "a long stream's back-pressure": reusing_a_slot_once_the_next_load_is_sent(6),
    "a feed after the call that had its arbiter": feeds_at_one_arbiter(waits_for=sc.TOP_RESULT),
    "a detour after a token": with_a_detour(waits=True),
    "a lock counted down after it is counted up": counted_up_and_down(waits=True),
    "a token instead of a lock": acting(
        0, Push(sc.TOP_FEED), Wait(sc.TOP_IN), Push(sc.TOP_FEED), program=descriptor(sc.TOP_FEED, acquire=None)
    ),
    "a lock that a controller opens": acting(
        1, Wait(sc.LOW_STORED), *OPENING, SetLock(1, 1, FREE_LOCK, 0), program=OPENED
    ),
    "a neighbour's lock": acting(1, Push(sc.LOW_STORE), Wait(sc.LOW_RESULT), Push(sc.LOW_STORE), program=NEXT_DOOR),
    "a load over rows whose store has ended": loading_over_the_negated_rows(waits=True),
    "more settings than 16 bits count": at_the_end(0, *[SetLock(0, 1, FREE_LOCK, 0)] * (1 << 15)),
    "a discard into spare words": discarding(512),
    "the same words in other dimensions": walk(sc.TOP_OUT, dimensions=((5, 1), (2, 5), (0, 10))),
    "the same words in iterations": task(
        sc.TOP_OUT, walk(sc.TOP_OUT, length_words=5, iterations=4, iteration_step_words=5), repeats=4
    ),
}

BROKEN = {
    "port": [
        ("has no output north 6", joined(sc.LOWER, "dma 2 > north 6")),
        ("has no output south 4", joined(sc.LOWER, "dma 2 > south 4")),
        ("has no input north 4", joined(sc.LOWER, "north 4 > dma 2")),
        ("has no input south 6", joined(sc.LOWER, "south 6 > dma 2")),
        ("has no input dma 6", joined(sc.LOWER, "dma 6 > north 5")),
        ("has no output east 0", joined(sc.LOWER, "dma 2 > east 0")),
        ("has no output east 4", joined(sc.AT_DDR, "dma 0 > east 4")),
        ("has no output dma 2", joined(sc.AT_DDR, "north 3 > dma 2")),
        ("has no input dma 0", joined(sc.BESIDE_DDR, "dma 0 > north 5")),
        ("has no input west 0", joined(sc.AT_DDR, "west 0 > north 5")),
        ("has no output east 3", joined(sc.BESIDE_DDR, "north 3 > east 3")),
        ("more than one input", joined(sc.LOWER, "dma 2 > north 2")),
        ("input dma 1 both for a circuit and for packets", joined(sc.AT_DDR, "dma 1 > north 5")),
        ("output north 1 both for a circuit and for packets", joined(sc.AT_DDR, "dma 0 > north 1")),
        ("for packets twice", output(1, port=sc.port("north 1"), arbiter=2)),
        ("joins dma 2 to dma 3", joined(sc.LOWER, "dma 2 > dma 3")),
        ("joins south 4 to north 5", joined(sc.LOWER, "south 4 > north 5")),
        ("joins north 1 to south 2", joined(sc.LOWER, "north 1 > south 2")),
        ("joins south 3 to south 2", joined(sc.LOWER, "south 3 > south 2")),
        ("joins west 2 to west 3", joined(sc.BESIDE_DDR, "west 2 > west 3")),
        ("joins north 0 to north 1", output(0, arbiter=1)),
        ("is set twice", extended(("switches",), Switch(0, 1, (), (), ()))),
        ("row 3 is not one of the IP's", extended(("switches",), Switch(0, 3, (), (), ()))),
        ("column 2, row 0 is not one of the IP's", extended(("switches",), Switch(2, 0, (), (), ()))),
        ("shares port 2 of the cores", sharing_a_port()),
    ],
    "packet": [
        ("has packet id 32", task(sc.TOP_OUT, packet_id=32)),
        ("has 5 rules", more_rules(*[Rule(9, 31, 0, 0)] * 3)),
        ("id or mask is past 31", more_rules(Rule(32, 31, 0, 0))),
        ("id or mask is past", more_rules(Rule(9, 32, 0, 0))),
        ("of arbiter 6", more_rules(Rule(9, 31, 6, 0))),
        ("uses select 4", output(0, selects=(0, 4))),
        ("matches no rule", task(sc.TOP_OUT, packet_id=9)),
        ("with no header", task(sc.TOP_OUT, packet_id=None)),
        ("delivered with its header", output(0, drops_header=False)),
        ("with its header", task(sc.BLOCK_OUT, packet_id=1)),
        ("sends nothing", task(sc.TOP_IN, packet_id=1)),
        ("through one arbiter twice", looping()),
    ],
    "route": [
        ("south 0 of column 0, row 2, which is not connected", unjoined(sc.UPPER, "south 0 > dma 0")),
        ("no output takes it", output(0, selects=(3,))),
        ("reaches the columns, rows and channels [(0, 2, 0)]", unjoined(sc.AT_DDR, "dma 0 > east 0")),
        ("[(0, 1, 1), (0, 1, 2)]", joined(sc.LOWER, "south 1 > dma 2")),
        ("its receivers are [(0, 1, 3)]", task(sc.TOP_IN, channel=3)),
        ("[(0, 1, 1)], and its receivers are [(1, 1, 1)]", rules(Rule(0, 0, 0, 0), Rule(sc.LOW_ID, 31, 0, 1))),
        ("to one port of its cores", joined(sc.UPPER, "dma 0 > north 4")),
        ("no route from the cores", unjoined(sc.UPPER, "north 0 > south 0")),
    ],
    "arbiter": [
        (f"shares an arbiter with sending group {sc.TOP_STORE}", acting(1, Wait(sc.TOP_STORED), Wait(sc.TOP_STORE))),
        ("shares an arbiter", acting(1, Wait(sc.TOP_STORED))),
        (f"shares an arbiter with sending group {EXTRA}", with_a_detour(waits=False)),
        (f"shares an arbiter with sending group {sc.TOP_WEIGHTS}", feeds_at_one_arbiter(waits_for=sc.TOP_WEIGHTS)),
    ],
    "channel": [
        ("uses channel 6", task(sc.TOP_FEED, channel=6)),
        ("uses channel 2", task(sc.TOP_OUT, channel=2)),
        ("does not reach DDR", edited(("groups", sc.TOP_OUT), column=1)),
    ],
    "column": [
        ("(column 2, row 1), which is not in one of the IP's", edited(("groups", sc.TOP_IN), column=2)),
        ("(column 0, row 3), which is not in one of the IP's", edited(("groups", sc.TOP_IN), row=3)),
    ],
    "dma": [
        ("repeats a task 257 times", task(sc.TOP_FEED, repeats=257)),
        ("dimensions of 5", walk(sc.TOP_IN, dimensions=((1, 1),) * 4 + ((0, 1),))),
        ("dimensions of 4", walk(sc.TOP_OUT, dimensions=((1, 1),) * 3 + ((0, 1),))),
        ("wrap of 1024", walk(sc.TOP_IN, dimensions=((1024, 1), (0, 1)))),
        ("step of 131073", walk(sc.TOP_IN, dimensions=((20, 1), (0, 131073)))),
        ("step of 1048577", walk(sc.TOP_OUT, iteration_step_words=1048577)),
        ("length of 131072", walk(sc.TOP_IN, length_words=131072)),
        ("iterations of 65", walk(sc.TOP_IN, iterations=65)),
    ],
    "bounds": [
        ("byte 4100 of a tile", walk(sc.TOP_IN, offset_words=1005)),
        ("byte 124 of a region", walk(sc.LOW_OUT, offset_words=11)),
        ("memory of column -1", walk(sc.TOP_FEED, place=-1)),
        ("memory of column 1, out of channel 4's reach", task(sc.TOP_FEED, walk(sc.TOP_FEED, place=1), channel=4)),
    ],
    "slot": [
        ("slot 24 on channel 0", descriptor(sc.TOP_FEED, slot=24)),
        ("slot 23 on channel 1", descriptor(sc.TOP_IN, slot=23)),
        ("slot 48 on channel 1", descriptor(sc.TOP_IN, slot=48)),
        ("whose pool is 0 to 15", descriptor(sc.TOP_OUT, slot=16)),
        ("overwrites slot 0", descriptor(sc.NEGATE_FEED, slot=0)),
        ("overwrites slot 24", descriptor(sc.TOP_STORE, slot=24)),
        ("overwrites slot 40", reusing_a_slot_once_the_next_load_is_sent(1)),
        ("described twice", at_the_end(0, Describe(sc.TOP_IN))),
        ("pushed before it is described", moved(0, Push(sc.TOP_IN), Describe(sc.TOP_IN))),
    ],
    "queue": [
        ("may find its queue full", loads_ahead(5)),
        ("pushed twice", at_the_end(0, Push(sc.TOP_IN))),
        ("never pushed", acting(0, Push(sc.TOP_IN))),
        ("is not next on its channel", pushed_after(sc.TOP_STORED, sc.LOW_STORED)),
    ],
    "lock": [
        ("uses lock 64", descriptor(sc.TOP_IN, release=LockUse(0, 64, 1))),
        ("the value 64", descriptor(sc.TOP_FEED, acquire=LockUse(0, 0, 64))),
        ("the value -1", descriptor(sc.TOP_FEED, acquire=LockUse(0, 0, -1))),
        ("the value -64", descriptor(sc.TOP_IN, release=LockUse(0, 0, -64))),
        ("only memory tiles", descriptor(sc.TOP_OUT, release=LockUse(0, 0, 1))),
        ("lock of column 2", descriptor(sc.LOW_FEED, acquire=LockUse(1, 0, 1))),
        ("out of channel 5's reach", task(sc.LOW_STORE, NEXT_DOOR, channel=5)),
        ("takes it to -1", descriptor(sc.TOP_IN, release=LockUse(0, sc.IN_LOCK, -1))),
        (
            "takes it to 64",
            descriptor(EXTRA + 1, with_load(4, before=[SetLock(0, 1, 9, 63)]), release=LockUse(0, 9, 1)),
        ),
        ("sets lock 64", at_the_end(0, SetLock(0, 1, 64, 0))),
        ("no lock of a memory tile", at_the_end(0, SetLock(0, 0, 0, 0))),
        ("to 64, and the limit", at_the_end(0, SetLock(0, 1, 0, 64))),
        ("ends the round at 1", acting(0, SetLock(0, 1, sc.IN_LOCK, 0))),
        ("before an earlier wait for it has passed", cleared_too_soon()),
        ("releases lock 9 of column 0, row 1, and may do so before", counted_up_and_down(waits=False)),
        ("may find it at 1 too early", waiting_for_a_lock_to_come_back()),
    ],
    "controller": [
        ("does not serve that column", at_the_end(0, Describe(sc.LOW_IN), program=acting(1, Describe(sc.LOW_IN)))),
        ("controller 0 sets lock 0 of column 1", at_the_end(0, SetLock(1, 1, 0, 0))),
        ("the controllers serve", edited(("controllers", 0), columns=(0, 1))),
    ],
    "race": [
        ("may read buffer 4", descriptor(sc.TOP_FEED, acquire=None)),
        ("may read buffer 3", descriptor(sc.LOW_WEIGHTS, acquire=None)),
        ("may read buffer 8", descriptor(sc.TOP_STORE, acquire=LockUse(0, sc.SUM_LOCK, 1))),
        ("may overwrite bytes that transfer 6", loading_over_the_negated_rows(waits=False)),
    ],
    "deadlock": [
        ("to go from 1 to 2", descriptor(sc.TOP_FEED, acquire=LockUse(0, sc.IN_LOCK, 2))),
        ("to go from 0 to 1", descriptor(sc.TOP_RESULT, release=None)),
        ("while controller 0 waits for it", acting(0, Push(sc.TOP_IN), Wait(sc.TOP_OUT), Push(sc.TOP_IN))),
        ("while controller 1 waits for it", acting(1, Wait(sc.TOP_STORED), Wait(sc.LOW_STORED))),
        ("never ends", pushed_after(sc.TOP_FEED, sc.NEGATE_FEED)),
    ],
    "unfinished": [("may still run", with_load(4, waits=False))],
    "mismatch": [
        ("does not read the words of its source", walk(sc.LOW_OUT, offset_words=5)),
        ("does not read the words", walk(sc.TOP_OUT, dimensions=((4, 5), (0, 1)))),
        ("does not write the words of its target", walk(sc.LOW_BLOCK_IN, offset_words=1)),
        ("does not write the words", walk(sc.TOP_STORED, place=0)),
        ("takes 15 words of a stream of 20", walk(sc.TOP_IN, length_words=15)),
        ("repeated once for each iteration", task(sc.TOP_OUT, repeats=2)),
        ("differ from what it reads, from word 0", walk(sc.TOP_FEED, place=1)),
        ("differ from what it reads, from word 20", descriptor(sc.TOP_WEIGHTS, call_offset_words=21)),
        ("differ from what it writes", walk(sc.TOP_RESULT, length_words=10)),
        ("repeats a task that takes a kernel's output", task(sc.TOP_RESULT, repeats=2)),
        ("iterates a kernel's descriptor", walk(sc.TOP_FEED, iterations=2)),
        ("does not have one sending group", edited(("groups", sc.LOW_OUT), operation=small.LOAD_TOP)),
        ("does not serve the call", edited(("groups", sc.LOW_FEED), operation=small.SUM_TOP)),
        ("against the program's order", calls_swapped()),
        ("once for each of columns [0], and is for []", replace(with_load(4), control=PROGRAM.control)),
        ("discards over buffer 5", discarding(10)),
    ],
}


@pytest.mark.parametrize("name", LEGAL)
def test_what_the_hardware_allows_is_legal(name):
    assert check(LEGAL[name], TARGET) == ()


@pytest.mark.parametrize(
    ("kind", "words", "program"),
    [pytest.param(kind, *case, id=f"{kind}: {case[0]}") for kind, cases in BROKEN.items() for case in cases],
)
def test_a_broken_rule_is_named(kind, words, program):
    faults = check(program, TARGET)
    assert kind in {fault.kind for fault in faults if words in fault.message}, faults
