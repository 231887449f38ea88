"""The checker's shortcuts against a reference that looks at every pair of accesses."""

import itertools
import random

import networkx as nx
import pytest
from msgspec.structs import replace

from mapper.machine.checker import check
from snapshot_format import operators as ops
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

TARGET = tiny_target(columns=3)
DIMS = (1, 3, 2, 4)
SIZE_BYTES = 24
INT8 = NumberType("int8")
COPY = LayerSpec((StageSpec(ops.Lookup(), (0,), INT8),), (TensorSpec(DIMS[1:], INT8),), DIMS[1:])


def cells(access):
    return set(
        itertools.product(*(range(low, low + count) for low, count in zip(access.start, access.tile, strict=True)))
    )


def homes(buffer):
    return set(buffer.columns) if isinstance(buffer, L2Buffer) else {"ddr"}


def collide(one, other):
    return homes(one) & homes(other) and abs(one.offset_bytes - other.offset_bytes) < SIZE_BYTES


def random_buffer(rng):
    offset_bytes = 12 * rng.randrange(6)
    columns = rng.choice([None, (0,), (0,), (1,), (1,), (2,), (0, 1), (0, 1, 2)])
    return (
        L2Buffer(columns, 0, offset_bytes, DIMS, "ifm", 0) if columns else DdrBuffer(1, offset_bytes, DIMS, "spill", 0)
    )


def random_copies(rng):
    """Copies between buffers that come and go, with no dependencies yet."""
    buffers, instructions = [DdrBuffer(0, 0, DIMS, "ifm", 0)], []
    written = {0: cells(Access(0, (0, 0, 0, 0), DIMS))}
    while len(instructions) < 40:
        if len(written) < 3 or rng.random() < 0.04:
            buffers.append(random_buffer(rng))
            written = {old: done for old, done in written.items() if not old or not collide(buffers[old], buffers[-1])}
            written[len(buffers) - 1] = set()
        source, target = rng.sample(list(written), 2)
        tile = (1, rng.randint(1, 3), rng.randint(1, 2), 4)
        read, write = (
            Access(each, (0, rng.randint(0, 3 - tile[1]), rng.randint(0, 2 - tile[2]), 0), tile)
            for each in (source, target)
        )
        if not target or not cells(read) <= written[source]:
            continue
        ends = homes(buffers[source]), homes(buffers[target])
        if len(ends[1]) == 1 and ends[1] <= ends[0] and "ddr" not in ends[1]:
            parts = ((Part(read, (0, 0, 0, 0)),),)
            instructions.append(
                Kernel(0, (), *ends[1], parts, None, Part(write, (0, 0, 0, 0)), L1Tiling(1, 1, 1, 8, 1))
            )
        elif len(ends[0]) == 1 and ends != ({"ddr"}, {"ddr"}):
            instructions.append(Transfer(0, (), read, write))
        else:
            continue
        written[target] |= cells(write)
    regions = (Region("input", SIZE_BYTES), Region("scratch", 100))
    return Program(1, 1, 3, 1, (ProgramLayer("copy", COPY),), ("x",), regions, tuple(buffers), tuple(instructions))


def required_order(program):
    uses = []
    for index, each in enumerate(program.instructions):
        is_kernel = isinstance(each, Kernel)
        accesses = (each.inputs[0][0].access, each.output.access) if is_kernel else (each.source, each.target)
        for writes, access in enumerate(accesses):
            if access.buffer:
                places = {each.column} if is_kernel else homes(program.buffers[access.buffer])
                uses.append((index, access.buffer, writes, places, cells(access)))
    graph = nx.empty_graph(len(program.instructions), nx.DiGraph)
    for (first, old, wrote, places, touched), (second, new, writes, others, touches) in itertools.combinations(uses, 2):
        if old == new:
            if (wrote or writes) and touched & touches:
                graph.add_edge(first, second)
        elif writes and places & others and collide(program.buffers[old], program.buffers[new]):
            graph.add_edge(first, second)
    return graph


def with_dependencies(program, edges):
    afters = [tuple(first for first, second in edges if second == index) for index in range(len(program.instructions))]
    instructions = (replace(each, after=after) for each, after in zip(program.instructions, afters, strict=True))
    return replace(program, instructions=tuple(instructions))


@pytest.mark.parametrize("seed", range(40))
def test_every_needed_dependency_is_missed_and_no_other(seed):
    program = random_copies(random.Random(seed))
    graph = required_order(program)
    in_columns = set()
    for column in range(3):
        kernels = [index for index, each in enumerate(program.instructions) if getattr(each, "column", None) == column]
        in_columns.update(itertools.pairwise(kernels))
    graph.add_edges_from(in_columns)
    needed = set(nx.transitive_reduction(graph).edges) - in_columns
    assert check(with_dependencies(program, needed), TARGET) == ()
    for edge in needed:
        kinds = {fault.kind for fault in check(with_dependencies(program, needed - {edge}), TARGET)}
        assert kinds
        assert kinds <= {"race", "overlap"}
