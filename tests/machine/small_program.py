"""A program small enough to follow by eye: a 3x1 sum over six rows, split over two columns.

Column 0 computes rows 0 to 2 and column 1 the rest, each from four input rows. Column 0 then
negates its half into the bytes that held its input.
"""

import numpy as np
from msgspec.structs import replace

from snapshot_format import operators as ops
from snapshot_format.constants import channel_record
from snapshot_format.expression import Step
from snapshot_format.layer import LayerSpec, StageSpec, TensorSpec
from snapshot_format.numbers import NumberType
from snapshot_format.program import (
    Access,
    DdrBuffer,
    Kernel,
    L1Tiling,
    L2Buffer,
    Part,
    Program,
    ProgramLayer,
    Region,
    Transfer,
)
from tests.targets import tiny_target

TARGET = tiny_target(columns=4)
INT8 = NumberType("int8")
SHAPE = (6, 5, 3)
MAP = TensorSpec(SHAPE, INT8)
SUM = LayerSpec((StageSpec(ops.Conv(ops.Window((3, 1), pad_before=(1, 0)), 3), (0,), INT8, "integer"),), (MAP,), SHAPE)
NEGATE = LayerSpec((StageSpec(ops.Lookup((Step("neg", (0,)),)), (0,), INT8),), (MAP,), SHAPE)
TILING = L1Tiling(2, 1, 4, 8, 3)
INPUT, OUTPUT, STORED, BLOCK, TOP_IN, LOW_IN, TOP_SUM, LOW_SUM, NEGATED = range(9)
FETCH, LOAD_TOP, LOAD_LOW, SUM_TOP, SUM_LOW, NEGATE_TOP, STORE_TOP, STORE_LOW = range(8)

_records = np.zeros(3, channel_record(SUM))
_records["weights"][:, :3], _records["multiplier"], _records["shift"] = 1, 2, 1
WEIGHTS = _records.tobytes()


def rows(buffer, count, first=0):
    return Access(buffer, (0, first, 0, 0), (1, count, 5, 4))


def part(buffer, count, origin_row):
    return Part(rows(buffer, count), (0, origin_row, 0, 0))


_BLOCK = (1, 1, 1, len(WEIGHTS))
_CONSTANTS = Access(BLOCK, (0, 0, 0, 0), _BLOCK)
PROGRAM = Program(
    samples=3,
    units=2,
    unit_columns=2,
    unit_samples=1,
    layers=(ProgramLayer("sum", SUM), ProgramLayer("negate", NEGATE)),
    tensors=("x",),
    regions=(Region("input", 120), Region("output", 120), Region("weights", len(WEIGHTS))),
    buffers=(
        DdrBuffer(0, 0, (1, 6, 5, 4), "ifm", 0),
        DdrBuffer(1, 0, (1, 6, 5, 4), "ofm", 0),
        DdrBuffer(2, 0, _BLOCK, "weights", 0),
        L2Buffer((0, 1), 1, 0, _BLOCK, "weights", 0),
        L2Buffer((0,), 0, 0, (1, 4, 5, 4), "ifm", 0),
        L2Buffer((1,), 0, 0, (1, 4, 5, 4), "ifm", 0),
        L2Buffer((0,), 0, 128, (1, 3, 5, 4), "ofm", 0),
        L2Buffer((1,), 0, 128, (1, 3, 5, 4), "ofm", 0),
        L2Buffer((0,), 0, 0, (1, 3, 5, 4), "ofm", 0),
    ),
    instructions=(
        Transfer(0, (), replace(_CONSTANTS, buffer=STORED), _CONSTANTS),
        Transfer(0, (), rows(INPUT, 4), rows(TOP_IN, 4)),
        Transfer(0, (), rows(INPUT, 4, 2), rows(LOW_IN, 4)),
        Kernel(0, (FETCH, LOAD_TOP), 0, ((part(TOP_IN, 4, 0),),), _CONSTANTS, part(TOP_SUM, 3, 0), TILING),
        Kernel(0, (FETCH, LOAD_LOW), 1, ((part(LOW_IN, 4, 2),),), _CONSTANTS, part(LOW_SUM, 3, 3), TILING),
        Kernel(1, (), 0, ((part(TOP_SUM, 3, 0),),), None, part(NEGATED, 3, 0), TILING),
        Transfer(1, (NEGATE_TOP,), rows(NEGATED, 3), rows(OUTPUT, 3)),
        Transfer(0, (SUM_LOW,), rows(LOW_SUM, 3), rows(OUTPUT, 3, 3)),
    ),
)


def sample(seed):
    """Native input bytes, with rubbish in the padding channel, and the output that they should give."""
    source = np.random.default_rng(seed).integers(-40, 40, (6, 5, 4), np.int8)
    padded = np.pad(source, ((1, 1), (0, 0), (0, 0)))
    result = padded[:-2] + padded[1:-1] + padded[2:]
    result[:3] *= -1
    result[..., 3] = 0
    return source.tobytes(), result.tobytes()


def changed(program, field, index, **changes):
    items = list(getattr(program, field))
    items[index] = replace(items[index], **changes)
    return replace(program, **{field: tuple(items)})
