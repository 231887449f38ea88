"""Damage to the instructions that the compiler made: the checker names it, or the emulator shows it."""

import random

import numpy as np
import pytest
from msgspec.structs import replace

from mapper.machine.checker import check
from snapshot_format.program import L2Buffer, Transfer
from tests.machine.mutations import reordered
from tests.machine.small_program import changed
from tests.machine.subjects import Subject, compiled_subject


@pytest.fixture(scope="module", params=["data_parallel", "tensor_parallel"])
def controlled(request, tmp_path_factory):
    return compiled_subject(tmp_path_factory.mktemp("judged"), request.param)


@pytest.fixture(scope="module")
def subject(controlled):
    """Without its control, so that the emulator follows the instructions."""
    return Subject(replace(controlled.program, control=()), controlled.weights, controlled.target)


def moved_onto(program, index, other):
    home = program.buffers[other]
    return changed(program, "buffers", index, memory_tile=home.memory_tile, offset_bytes=home.offset_bytes)


def with_first_part(program, index, part):
    parts, *others = program.instructions[index].inputs
    return changed(program, "instructions", index, inputs=((part, *parts[1:]), *others))


def test_the_control_and_the_instructions_give_the_same_output(controlled, subject):
    assert controlled.output(controlled.program) == subject.output(subject.program)


def test_any_allowed_order_gives_the_same_output(subject):
    rng = random.Random(0)
    wanted = subject.output(subject.program)
    assert all(subject.output(reordered(rng, subject.program)) == wanted for _ in range(5))


def test_an_address_moved_onto_a_live_buffer(subject):
    for _, kernel in subject.kernels():
        if kernel.constants:
            damaged = moved_onto(subject.program, kernel.constants.buffer, kernel.inputs[0][0].access.buffer)
            assert "overlap" in subject.kinds(damaged)
            assert subject.output(damaged) != subject.output(subject.program)


def test_a_dependency_dropped(subject):
    index, _ = subject.kernels()[0]
    assert "race" in subject.kinds(changed(subject.program, "instructions", index, after=()))


def test_a_halo_row_short(subject):
    index, kernel = subject.kernels()[0]
    part = kernel.inputs[0][0]
    samples, rows, *rest = part.access.tile
    short = replace(part, access=replace(part.access, tile=(samples, rows - 1, *rest)))
    damaged = with_first_part(subject.program, index, short)
    assert subject.kinds(damaged) == {"footprint"}
    assert subject.output(damaged) is None


def test_rows_fetched_from_the_wrong_place_are_legal_but_change_the_output(controlled, subject):
    program = subject.program
    index, load = next(
        (index, each)
        for index, each in enumerate(program.instructions)
        if isinstance(each, Transfer) and program.buffers[each.source.buffer].role == "ifm" and each.source.start[1]
    )
    sample, row, *rest = load.source.start
    damaged = changed(program, "instructions", index, source=replace(load.source, start=(sample, row - 1, *rest)))
    assert subject.kinds(damaged) == set()
    assert subject.output(damaged) not in (None, subject.output(program))
    assert controlled.kinds(replace(damaged, control=controlled.program.control)) == {"mismatch"}


def test_a_column_outside_the_ip(subject):
    damaged = changed(subject.program, "instructions", subject.kernels()[0][0], column=subject.target.columns)
    assert "column" in subject.kinds(damaged)
    assert subject.output(damaged) is None


def test_a_pattern_past_a_dma_limit(subject):
    # As many bytes, but in words further apart than the interface DMA can step.
    program = subject.program
    load = next(at for at, each in enumerate(program.instructions) if isinstance(each, Transfer))
    source = program.instructions[load].source
    index, words = source.buffer, np.prod(source.tile).item() // 4
    apart_bytes = 4 * (subject.target.device.interface_dma.max_step_words + 1)
    damaged = changed(program, "buffers", index, dims=(1, 1, words, apart_bytes))
    damaged = changed(damaged, "instructions", load, source=replace(source, start=(0, 0, 0, 0), tile=(1, 1, words, 4)))
    assert ("dma", load) in {(fault.kind, fault.instruction) for fault in check(damaged, subject.target)}


def random_damage(rng, program):
    """A change to an address or to the order. It leaves what each instruction means as it was."""
    if rng.random() < 0.5:
        index, other = rng.sample([at for at, each in enumerate(program.buffers) if isinstance(each, L2Buffer)], 2)
        return moved_onto(program, index, other)
    index = rng.choice([at for at, each in enumerate(program.instructions) if each.after])
    after = program.instructions[index].after
    return changed(program, "instructions", index, after=tuple(rng.sample(after, len(after) - 1)))


def test_damage_that_can_change_the_output_is_always_named(subject):
    rng = random.Random(0)
    wanted = subject.output(subject.program)
    harmful = 0
    for _ in range(80):
        damaged = random_damage(rng, subject.program)
        if any(subject.output(each) != wanted for each in (damaged, reordered(rng, damaged), reordered(rng, damaged))):
            harmful += 1
            assert subject.kinds(damaged) & {"race", "overlap", "bounds"}
    assert harmful > 15
