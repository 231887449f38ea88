"""Whatever a file holds, the checker, emulator and simulator answer or raise the project's own error."""

import contextlib
import random
from collections import Counter

import numpy as np
import pytest
from msgspec.structs import replace

from mapper.errors import MapperError
from mapper.machine.checker import check
from mapper.machine.emulator import emulate
from mapper.machine.simulator import simulate
from mapper.target.kernel_cycles import l1_bytes
from snapshot_format.boxes import Box
from snapshot_format.layer import LayerSpec
from snapshot_format.validate.layer import layer_fault
from tests.machine.control import small_control
from tests.machine.mutations import reordered, with_a_number_changed
from tests.machine.random_layers import PRIMITIVES, random_case, random_layer
from tests.machine.small_program import PROGRAM, TARGET, TILING, WEIGHTS, sample


def test_a_changed_number_crashes_no_judge():
    rng = random.Random(0)
    inputs = [[sample(0)[0]]]
    verdicts = Counter()
    for _ in range(1200):
        if (program := with_a_number_changed(rng, PROGRAM)) is None:
            continue
        faults = check(program, TARGET)
        verdicts[faults[0].kind if faults else "legal"] += 1
        if faults and faults[0].kind == "malformed":
            continue
        if faults or program.regions != PROGRAM.regions:
            with contextlib.suppress(MapperError):
                emulate(program, WEIGHTS, TARGET, inputs)
            continue
        assert emulate(program, WEIGHTS, TARGET, inputs) == emulate(reordered(rng, program), WEIGHTS, TARGET, inputs)
    assert verdicts["legal"] > 50
    assert len(verdicts) > 10


def test_a_changed_number_under_a_control_crashes_no_judge():
    rng, legal = random.Random(0), 0
    target, bare = small_control.TARGET, replace(small_control.PROGRAM, control=())
    for _ in range(600):
        if (program := with_a_number_changed(rng, bare)) is None:
            continue
        program = replace(program, control=small_control.PROGRAM.control)
        if not (faults := check(program, target)):
            legal += 1
            assert simulate(program, target).cycles > 0
        if not faults or faults[0].kind != "malformed":
            with contextlib.suppress(MapperError):
                emulate(program, WEIGHTS, target, [[sample(0)[0]]])
    assert legal > 25


@pytest.mark.parametrize("primitive", PRIMITIVES, ids=lambda primitive: primitive.__name__)
def test_a_layer_that_validates_can_be_run(primitive):
    rng = random.Random(1)
    refused = 0
    for _ in range(200):
        case = random_case(rng, random_layer(rng, primitive, rng.randint(0, 1)))
        layer = with_a_number_changed(rng, case.layer, LayerSpec)
        if layer is None or layer_fault(layer):
            refused += 1
            continue
        rows, width, channels = (min(side, 5) for side in layer.shape)
        box = Box(0, 1, 0, rows, 0, width, 0, channels)
        assert l1_bytes(layer, box, TILING, TARGET.device) > 0
        case.layer = layer
        with contextlib.suppress(MapperError):
            assert np.shape(case.run(box)) == box.extent
    assert 20 < refused < 190
