import pytest
from msgspec.structs import replace

from mapper.machine.checker import check
from snapshot_format.program import Access, L1Tiling, Part
from tests.machine import small_program as small
from tests.machine.small_program import PROGRAM, TARGET, changed, part, rows


def buffer(index, **changes):
    return changed(PROGRAM, "buffers", index, **changes)


def instruction(index, **changes):
    return changed(PROGRAM, "instructions", index, **changes)


DAMAGE = {
    "more units than columns": ("column", replace(PROGRAM, units=3)),
    "a kernel outside its unit": ("column", instruction(small.SUM_LOW, column=2)),
    "a buffer outside its unit": ("column", buffer(small.BLOCK, columns=(0, 1, 2))),
    "an operand two columns away": (
        "column",
        replace(buffer(small.LOW_IN, columns=(3,)), units=1, unit_columns=4),
    ),
    "an output next door": ("column", buffer(small.LOW_SUM, columns=(0,), offset_bytes=512)),
    "no such memory tile": ("bounds", buffer(small.BLOCK, memory_tile=2)),
    "past the memory tile": ("bounds", buffer(small.BLOCK, offset_bytes=4092)),
    "past the region": ("bounds", buffer(small.INPUT, offset_bytes=4)),
    "past the buffer": ("bounds", instruction(small.LOAD_LOW, source=rows(small.INPUT, 4, 3))),
    "an odd address": ("alignment", buffer(small.BLOCK, offset_bytes=2)),
    "part of a word": (
        "alignment",
        instruction(small.SUM_TOP, output=Part(Access(small.TOP_SUM, (0, 0, 0, 0), (1, 3, 5, 3)), (0, 0, 0, 0))),
    ),
    "an output on its live input": ("overlap", buffer(small.LOW_SUM, offset_bytes=76)),
    "inputs on the weights": ("overlap", buffer(small.BLOCK, memory_tile=0)),
    "a convolution in place": ("overlap", instruction(small.SUM_LOW, output=part(small.LOW_IN, 3, 3))),
    "a kernel that does not wait": ("race", instruction(small.SUM_TOP, after=(small.FETCH,))),
    "a store that does not wait": ("race", instruction(small.STORE_TOP, after=(small.SUM_TOP,))),
    "two writes of one output row": ("race", instruction(small.STORE_LOW, target=rows(small.OUTPUT, 3, 2))),
    "a halo row not loaded": (
        "unwritten",
        instruction(small.LOAD_TOP, source=rows(small.INPUT, 3), target=rows(small.TOP_IN, 3)),
    ),
    "an output not stored": ("unwritten", replace(PROGRAM, instructions=PROGRAM.instructions[:-1])),
    "an output larger than its buffers": ("unwritten", changed(PROGRAM, "regions", 1, size_bytes=124)),
    "a write to the input": ("read_only", instruction(small.STORE_TOP, target=rows(small.INPUT, 3))),
    "a cycle": ("deadlock", instruction(small.LOAD_TOP, after=(small.SUM_TOP,))),
    "ends of different sizes": ("route", instruction(small.LOAD_TOP, source=rows(small.INPUT, 5))),
    "DDR to DDR": ("route", instruction(small.STORE_TOP, source=rows(small.INPUT, 3))),
    "a kernel that multicasts": ("route", buffer(small.TOP_SUM, columns=(0, 1), offset_bytes=512)),
    "a halo row short": ("footprint", instruction(small.SUM_TOP, inputs=((part(small.TOP_IN, 3, 0),),))),
    "a row twice and another not at all": (
        "footprint",
        instruction(small.SUM_TOP, inputs=((part(small.TOP_IN, 2, 0), part(small.TOP_IN, 2, 1)),)),
    ),
    "rows that the layer lacks": ("footprint", instruction(small.SUM_LOW, output=part(small.LOW_SUM, 3, 4))),
    "no constants": ("constants", instruction(small.SUM_TOP, constants=None)),
    "a tile past L1": ("l1", instruction(small.SUM_TOP, tiling=L1Tiling(1, 1, 1 << 14, 8, 3))),
    "more cores than a column has": ("l1", instruction(small.SUM_TOP, tiling=L1Tiling(2, 2, 4, 8, 3))),
    "no such buffer": ("malformed", instruction(small.STORE_TOP, source=rows(99, 3))),
}


def test_a_legal_program_has_no_fault():
    assert check(PROGRAM, TARGET) == ()


@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_is_named(damage):
    kind, program = DAMAGE[damage]
    assert kind in {fault.kind for fault in check(program, TARGET)}


def test_a_pattern_past_the_dmas_limits():
    program = buffer(small.TOP_IN, dims=(1, 4, 6, 8), offset_bytes=512)
    assert check(program, TARGET) == ()
    weak = replace(TARGET.device.memory_dma, dimensions=1, max_iterations=1, descriptors=19)
    faults = check(program, replace(TARGET, device=replace(TARGET.device, memory_dma=weak)))
    assert [(fault.kind, fault.instruction) for fault in faults] == [("dma", small.LOAD_TOP), ("dma", small.SUM_TOP)]


def test_a_kernel_may_read_next_door():
    assert check(buffer(small.LOW_IN, columns=(0,), offset_bytes=512), TARGET) == ()


def test_a_pointwise_kernel_may_work_in_place():
    program = instruction(small.NEGATE_TOP, output=part(small.TOP_SUM, 3, 0))
    assert check(changed(program, "instructions", small.STORE_TOP, source=rows(small.TOP_SUM, 3)), TARGET) == ()


def test_a_fault_says_who_and_what():
    (fault,) = check(DAMAGE["a kernel that does not wait"][1], TARGET)[:1]
    assert (fault.instruction, fault.layer, fault.buffer) == (small.SUM_TOP, "sum", small.TOP_IN)
    assert str(fault) == (
        "race: kernel 3 of layer 'sum' reads buffer 4 (ifm 'x') "
        "without waiting for transfer 1 of layer 'sum', which writes it"
    )
