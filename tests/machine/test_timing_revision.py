"""The timing model's revision is a digest of simulated times."""

import math
from typing import get_args

import pytest

from mapper.machine.checker import check
from mapper.machine.simulator import simulate, timing_model
from snapshot_format.operators import Conv, Operator, Pool
from snapshot_format.program import DdrBuffer, L2Buffer, Transfer
from tests.machine.timing_probes import (
    DEVICES,
    MACHINES,
    digest,
    probed_figures,
    stored_layers,
    stored_program,
    target_of,
)


@pytest.fixture(scope="module")
def figures():
    return list(probed_figures())


def test_the_revision_follows_the_simulated_times(figures):
    stated, found = timing_model(target_of("shared", DEVICES[0])).partition("-")[0], digest(figures)
    assert stated == found, (
        f'Simulated times have changed. If that is meant, set _REVISION to "{found}" in mapper/machine/simulator.py, '
        "run `scripts/check_zoo --refresh`, and tell users in the changelog."
    )


def test_the_digest_ignores_rounding_errors_and_sees_one_cycle(figures):
    assert {digest(figure * (1 + error) for figure in figures) for error in (-1e-14, 0, 1e-14)} == {digest(figures)}
    assert digest([figures[0] + 1, *figures[1:]]) != digest(figures)


@pytest.mark.parametrize("name", MACHINES)
def test_a_probe_is_a_legal_program(name):
    assert not check(stored_program(name), target_of(name, DEVICES[0]))


def features(name):
    program = stored_program(name)
    timeline = simulate(program, target_of(name, DEVICES[0]))
    yield "one controller" if len(program.control[0].controllers) == 1 else "several controllers"
    if program.units > 1:
        yield "several units"
    if timeline.rounds[-1].units < program.units:
        yield "partial round"
    for spec in (layer.spec for layer in program.layers):
        yield spec.result.dtype
        if isinstance(spec.operator, Pool):
            yield "pooling"
        if isinstance(spec.operator, Conv) and spec.operator.groups == spec.shape[-1]:
            yield "depthwise"
    first = timeline.rounds[0]
    for operation, charged_bytes in zip(first.control.operations, first.ddr_charged_bytes, strict=True):
        if isinstance(transfer := program.instructions[operation.instruction], Transfer):
            source, target = (program.buffers[end.buffer] for end in (transfer.source, transfer.target))
            if isinstance(target, L2Buffer) and isinstance(source, L2Buffer):
                yield "move"
            elif isinstance(target, L2Buffer) and len(target.columns) > 1:
                yield "broadcast"
            elif isinstance(target, DdrBuffer) and target.role == "spill":
                # The others fit in L2, so their feature maps go to DDR only to reach other columns.
                yield "spill" if name == "spilling" else "relay"
            if charged_bytes > 1.4 * math.prod(transfer.source.tile):
                yield "short runs"


def test_the_probes_use_all_that_takes_time():
    assert {feature for name in MACHINES for feature in features(name)} >= {
        *("broadcast", "move", "relay", "spill", "short runs", "several units", "partial round"),
        *("one controller", "several controllers", "int8", "bf16", "depthwise", "pooling"),
    }
    assert {type(layer.operator) for layer in stored_layers()} == set(get_args(Operator))
