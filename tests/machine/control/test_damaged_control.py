"""Random damage to a control: the checker objects, or the outputs are right at every timing."""

import contextlib
import random
from collections import Counter

import pytest
from msgspec.structs import replace

from mapper.errors import MapperError
from mapper.machine.checker import check
from mapper.machine.emulator import emulate
from mapper.machine.simulator import simulate
from snapshot_format.control import Control, Wait
from tests.machine import small_program as small
from tests.machine.control import small_control as sc
from tests.machine.control.random_timing import MishapError, output_tags
from tests.machine.mutations import with_a_number_changed, with_value
from tests.machine.subjects import Subject, compiled_subject

_SMALL_IP = "VE2302_NPU_IP_O02_A008_M1"


@pytest.fixture(scope="module", params=["by hand", "compiled"])
def subject(request, tmp_path_factory):
    if request.param == "by hand":
        return Subject(sc.PROGRAM, small.WEIGHTS, sc.TARGET)
    return compiled_subject(tmp_path_factory.mktemp("control"), "tensor_parallel", ip=_SMALL_IP)


def damaged_actions(rng, program):
    """One is dropped, moved, or made to wait for another group."""
    (control,) = program.control
    number = rng.choice([at for at, each in enumerate(control.controllers) if each.actions])
    actions = list(control.controllers[number].actions)
    waits = [at for at, action in enumerate(actions) if isinstance(action, Wait)]
    at = rng.choice(waits if rng.random() < 0.6 else range(len(actions)))
    action, choice = actions.pop(at), rng.randrange(3)
    if choice == 1 and isinstance(action, Wait):
        actions.insert(at, Wait(max(action.group - rng.randint(1, 4), 0)))
    elif choice:
        actions.insert(max(at + rng.randint(-12, 12), 0), action)
    return sc.edited(("controllers", number), program, actions=tuple(actions))


def damaged_descriptor(rng, program):
    """It loses a lock, uses it differently, or takes another slot."""

    def damage(descriptor):
        field = rng.choice([name for name in ("slot", "acquire", "release") if getattr(descriptor, name) is not None])
        old, step = getattr(descriptor, field), rng.choice([-1, 1])
        if field == "slot":
            return replace(descriptor, slot=abs(old + step * rng.randint(1, 4)))
        new = rng.choice([None, replace(old, value=old.value + step), replace(old, lock=abs(old.lock + step))])
        return replace(descriptor, **{field: new})

    groups = program.control[0].groups
    group = rng.randrange(len(groups))
    task = rng.randrange(len(groups[group].tasks))
    at = rng.randrange(len(groups[group].tasks[task].descriptors))
    return with_value(program, ("control", 0, "groups", group, "tasks", task, "descriptors", at), damage)


def goes_wrong(subject, program, wanted, rng):
    try:
        return any(output_tags(program, subject.target, rng) != wanted for _ in range(3))
    except MishapError:
        return True


def test_what_the_checker_accepts_is_right_at_every_timing(subject):
    rng, seen = random.Random(0), Counter()
    wanted, output = output_tags(subject.program, subject.target, rng), subject.output(subject.program)
    assert not goes_wrong(subject, subject.program, wanted, rng)
    for _ in range(120):
        program = rng.choice([damaged_actions, damaged_descriptor])(rng, subject.program)
        if not subject.kinds(program):
            seen["accepted"] += 1
            assert not goes_wrong(subject, program, wanted, rng)
            assert subject.output(program) == output
        else:
            assert subject.output(program) is None
            # A few suffice to show that the random timings bring faults out.
            seen["harmful"] += seen["harmful"] < 20 and goes_wrong(subject, program, wanted, rng)
    assert seen["accepted"] > 10
    assert seen["harmful"] == 20


def test_a_changed_number_is_named_or_changes_no_output():
    rng, kinds = random.Random(0), Counter()
    source, result = small.sample(0)
    for _ in range(600):
        if (control := with_a_number_changed(rng, sc.PROGRAM.control[0], Control)) is None:
            continue
        program = replace(sc.PROGRAM, control=(control,))
        faults = check(program, sc.TARGET)
        kinds[faults[0].kind if faults else "legal"] += 1
        if not faults:
            assert emulate(program, small.WEIGHTS, sc.TARGET, [[source]]) == [[result]]
            assert simulate(program, sc.TARGET).cycles > 0
        elif faults[0].kind != "malformed":
            with contextlib.suppress(MapperError):
                emulate(program, small.WEIGHTS, sc.TARGET, [[source]])
    assert kinds["legal"] > 30
    assert len(kinds) > 10
