"""Control that makes no sense is refused before the checker sees it."""

import random

import msgspec
import pytest
from msgspec.structs import replace

import snapshot_format
from mapper.machine.checker import judge
from mapper.machine.simulator import simulate
from mapper.tools.listing import program_lines
from snapshot_format import SnapshotError
from snapshot_format.control import INTERFACE_ROW, Push, SetLock, Wait
from snapshot_format.files.encoding import decode_program
from snapshot_format.validate.program import validate_program
from tests.small_models import compiled, conv_model
from tests.snapshot_format.test_damage import places_in

HUGE = 1 << 39
TASK = ("groups", 0, "tasks", 0)
WALK = (*TASK, "descriptors", 0, "walk")


@pytest.fixture(scope="module")
def snapshot(tmp_path_factory):
    """A full round of two units, and a last round of one."""
    folder = tmp_path_factory.mktemp("control") / "snapshot"
    return snapshot_format.load(compiled(conv_model(), folder, ip="VE2302_NPU_IP_O02_A008_M1", batch=3))


def with_value(holder, path, value):
    if not path:
        return value
    key, *rest = path
    if isinstance(key, int):
        return (*holder[:key], with_value(holder[key], rest, value), *holder[key + 1 :])
    return replace(holder, **{key: with_value(getattr(holder, key), rest, value)})


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        (("switches", 0, "row"), HUGE, "switch 0 holds a number"),
        (("operations", 0, "instruction"), HUGE, "instruction .* does not exist"),
        (("operations", 0, "unit"), 1, "unit 1, which is not in its round"),
        (("groups", 0, "operation"), HUGE, "operation .* does not exist"),
        (("groups", 0, "column"), HUGE, "column or row past"),
        (("groups", 0, "tasks"), (), "0 descriptors"),
        ((*TASK, "channel"), HUGE, "channel or a packet id past"),
        ((*TASK, "repeats"), HUGE, "repeats a task"),
        ((*TASK, "descriptors"), (), "without descriptors"),
        ((*TASK, "descriptors", 0, "slot"), HUGE, "numbered past"),
        ((*WALK, "length_words"), HUGE, f"walks {HUGE} words"),
        ((*WALK, "iterations"), HUGE, "iterations"),
        ((*WALK, "dimensions"), (), "0 dimensions"),
        ((*WALK, "dimensions"), ((4, 1),), "without a wrap"),
        ((*WALK, "dimensions"), ((0, 1), (0, 1)), "without a wrap"),
        ((*WALK, "dimensions"), ((0, HUGE),), "a step past"),
        (("controllers", 0, "columns"), (HUGE,), "has columns past"),
        (("controllers", 0, "actions", 0), Push(HUGE), "group .* does not exist"),
        (("controllers", 0, "actions", 0), Wait(-1), "group -1"),
        (("controllers", 0, "actions", 0), SetLock(0, 1, HUGE, 0), "sets a lock"),
    ],
)
def test_an_index_or_a_size_out_of_range_is_named(snapshot, path, value, message):
    with pytest.raises(SnapshotError, match=f"in control 1, .*{message}"):
        validate_program(with_value(snapshot.programs[0], ("control", 1, *path), value))


@pytest.mark.parametrize("region", [-1, 99])
def test_an_interface_tile_walks_a_region_that_exists(snapshot, region):
    (program,) = snapshot.programs
    group = [each.row for each in program.control[0].groups].index(INTERFACE_ROW)
    with pytest.raises(SnapshotError, match=f"walks region {region}"):
        validate_program(with_value(program, ("control", 0, "groups", group, *WALK[2:], "place"), region))


@pytest.mark.parametrize(("samples", "kept", "wanted"), [(3, 1, 2), (4, 2, 1), (1, 2, 1)])
def test_each_kind_of_round_has_one_control(snapshot, samples, kept, wanted):
    (program,) = snapshot.programs
    with pytest.raises(SnapshotError, match=f"for {kept} kinds of round, and runs {wanted}"):
        validate_program(replace(program, samples=samples, control=program.control[:kept]))


_ODD = [0, 1, 2, 3, 5, 63, 4096, 1 << 24, HUGE, -1, None, True, False, [], "dma", "south", "east"]


def test_damaged_control_is_refused_or_else_simulates_and_lists(snapshot):
    document, target = msgspec.msgpack.decode(snapshot.files["npu_0.msgpack"]), snapshot.manifest.target
    places, choose, legal = places_in(document["control"]), random.Random(0).choice, 0
    for _ in range(1000):
        holder, key = choose(places)
        whole, holder[key] = holder[key], choose(_ODD)
        data, holder[key] = msgspec.msgpack.encode(document), whole
        try:
            program = decode_program(data, "npu_0.msgpack")
        except SnapshotError:
            continue
        if not (verdict := judge(program, target)).faults:
            legal += 1
            assert simulate(program, target).rounds[0].cycles > 0
            assert len(list(program_lines(program, verdict, target, 0))) > len(program.control[0].groups)
    assert 0 < legal < 300
