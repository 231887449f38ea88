"""The emulator does what the control says, whatever the instructions say."""

import numpy as np
import pytest

from mapper.errors import MapperError
from mapper.machine.emulator import emulate
from snapshot_format.control import LockUse, Push, Rule, Wait
from tests.machine import small_program as small
from tests.machine.control import small_control as sc
from tests.machine.control.small_control import PROGRAM, acting, descriptor, edited, task, walk

SOURCE, RESULT = small.sample(0)
ROWS = np.frombuffer(RESULT, np.int8).reshape(6, 5, 4)
_LOADS = ("switches", sc.AT_DDR, "inputs", 0)


def output_rows(program, source=SOURCE, on_kernel=None):
    ((found,),) = emulate(program, small.WEIGHTS, sc.TARGET, [[source]], on_kernel)
    return np.frombuffer(found, np.int8).reshape(ROWS.shape)


def test_a_control_gives_what_its_instructions_ask_for():
    np.testing.assert_array_equal(output_rows(PROGRAM), ROWS)


def test_words_land_where_the_receiving_descriptors_say():
    swapped = walk(sc.LOW_STORED, walk(sc.TOP_STORED, offset_words=15), offset_words=0)
    np.testing.assert_array_equal(output_rows(swapped), np.roll(ROWS, 3, axis=0))


def test_words_leave_in_the_order_of_a_descriptors_dimensions():
    by_columns = walk(sc.LOW_STORE, dimensions=((3, 5), (0, 1)))
    np.testing.assert_array_equal(output_rows(by_columns)[3:].reshape(5, 3, 4), ROWS[3:].swapaxes(0, 1))


def test_each_iteration_moves_the_start():
    program = task(sc.LOW_STORED, walk(sc.LOW_STORED, length_words=3, dimensions=((0, 5),), iterations=5), repeats=5)
    np.testing.assert_array_equal(output_rows(program)[3:].swapaxes(0, 1), ROWS[3:].reshape(5, 3, 4))


def test_a_kernel_gets_what_its_descriptors_read():
    # Next door lie input rows 2 to 5, which column 0 takes for rows 0 to 3.
    program = walk(sc.TOP_FEED, place=1)
    program = acting(0, Push(sc.TOP_FEED), Wait(sc.LOW_IN), Push(sc.TOP_FEED), program=program)
    np.testing.assert_array_equal(output_rows(program)[1:3], -ROWS[3:5])


def test_each_receiver_of_a_broadcast_has_its_own_address():
    found = output_rows(walk(sc.LOW_BLOCK_IN, offset_words=100))
    np.testing.assert_array_equal(found[:3], ROWS[:3])
    assert (found[3:] != ROWS[3:]).any()


def test_a_kernels_output_is_not_at_its_buffer_unless_a_descriptor_puts_it_there():
    assert (output_rows(walk(sc.LOW_RESULT, offset_words=200))[3:].view(np.uint8) == 0xA5).all()


@pytest.mark.parametrize(
    ("held", "until", "order"), [(sc.TOP_FEED, sc.LOW_RESULT, [3, 0]), (sc.LOW_FEED, sc.TOP_RESULT, [0, 3])]
)
def test_kernels_run_in_the_order_that_the_controllers_allow(held, until, order):
    column, first_rows = PROGRAM.control[0].groups[held].column, []
    program = acting(column, Push(held), Wait(until), Push(held))
    found = output_rows(program, on_kernel=lambda layer, box, _: layer or first_rows.append(box.h0))
    np.testing.assert_array_equal(found, ROWS)
    assert first_rows == order


REFUSED = {
    "a switch left unset": ("route", edited(("switches", sc.BESIDE_DDR), circuits=())),
    "packets ruled to each other's columns": (
        "route",
        edited(_LOADS, rules=(Rule(sc.TOP_ID, 31, 0, 1), Rule(sc.LOW_ID, 31, 0, 0))),
    ),
    "a receiver on another channel": ("route", task(sc.TOP_IN, channel=3)),
    "a kernel without its lock": ("race", descriptor(sc.TOP_FEED, acquire=None)),
    "a store without its lock": ("race", descriptor(sc.TOP_STORE, acquire=None)),
    "a store on an earlier lock": ("race", descriptor(sc.LOW_STORE, acquire=LockUse(0, sc.IN_LOCK, 1))),
    "a missing wait": ("(arbiter|queue)", acting(1, Wait(sc.TOP_STORED))),
    "a missing release": ("deadlock", descriptor(sc.LOW_IN, release=None)),
    "a descriptor overwritten": ("slot", descriptor(sc.NEGATE_FEED, slot=0)),
}


@pytest.mark.parametrize("damage", REFUSED)
def test_program_order_hides_no_fault_of_the_control(damage):
    """The instructions are intact, and in their order they would give the right output."""
    kind, program = REFUSED[damage]
    with pytest.raises(MapperError, match=f"cannot run: {kind}: "):
        output_rows(program)


@pytest.mark.parametrize(
    ("program", "message"),
    [
        (walk(sc.TOP_STORED, place=0), "only to be read"),
        (walk(sc.TOP_FEED, length_words=15), "do not carry each word of the call once, from byte 60"),
        (walk(sc.TOP_IN, dimensions=((3, 1), (0, 4))), "part of the way through a line"),
    ],
)
def test_a_stream_that_cannot_be_carried_out_is_named(program, message):
    with pytest.raises(MapperError, match=message):
        output_rows(program)
