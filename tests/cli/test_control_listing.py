"""`mapper inspect --control`, judged by its JSON lines alone."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from msgspec.structs import replace

import snapshot_format
from snapshot_format.files.encoding import encode_program
from snapshot_format.files.writing import write
from snapshot_format.manifest import NpuStep
from snapshot_format.snapshot import seal
from tests.cli.replay import Replay
from tests.small_models import A080, A128, ROOT, compiled, from_text, split_model


def halo_model():
    model = from_text(
        """halo (float[N,8,24,6] x) => (float[N,16,24,6] y) {
            a = Conv<pads=[1,1,1,1]>(x, u) b = Conv<pads=[1,1,1,1]>(a, v) y = Add(a, b) }""",
        u=(16, 8, 3, 3),
        v=(16, 16, 3, 3),
    )
    model.graph.node[0].name = "größe\x9b"
    return model


CASES = {
    "rounds": (split_model, {"ip": A080, "batch": 12}),
    "spread": (halo_model, {"ip": A128, "strategy": "tensor_parallel"}),
    "one_memory_row": (halo_model, {"ip": "VE2202_NPU_IP_O05_A024_M1", "batch": 2, "strategy": "tensor_parallel"}),
    "resident": (halo_model, {"batch": 3, "strategy": "greedy", "objective": "throughput"}),
    "gen2": (halo_model, {"ip": "ve2-xc2ve3858", "batch": 3}),
}


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("listing")
    return {name: compiled(model(), root / name, **options) for name, (model, options) in CASES.items()}


def listing(cli, folder):
    return [json.loads(line) for line in cli("inspect", folder, "--control").out.splitlines()]


@pytest.mark.parametrize("case", CASES)
def test_one_thread_replays_it_and_moves_every_word(cli, folders, case):
    snapshot = snapshot_format.load(folders[case])
    manifest, target = snapshot.manifest, snapshot.manifest.target
    lines = listing(cli, folders[case])
    moved = Replay(lines, target.device.memory_rows).ddr_words
    for index, step in enumerate(manifest.steps):
        if isinstance(step, NpuStep):
            assert set(moved[index, "weights", None, None]) == set(range(len(snapshot.weights(step)) // 4))
            for execution in range(manifest.executions):
                assert set(moved[index, "input", 0, execution]) == set(range(step.inputs[0].size_bytes // 4))
                assert sorted(moved[index, "output", 0, execution]) == list(range(step.outputs[0].size_bytes // 4))
    for line in lines:
        column = line["tile"]["column"]
        assert line["action"] == "wait" or column - target.first_column in target.controllers[line["controller"]]
        assert not line.get("ddr") or column in target.device.ddr.columns


def test_later_inferences_leave_resident_weights_in_l2(cli, folders):
    def regions(*flags):
        lines = [json.loads(line) for line in cli("inspect", folders["resident"], "--control", *flags).out.splitlines()]
        return {line["ddr"]["kind"] for line in lines if line.get("ddr")}

    assert regions() - regions("--steady-state") == {"weights"}


@pytest.mark.parametrize(
    ("action", "change"),
    [
        ("connect", None),
        ("disconnect", None),
        ("descriptor", None),
        ("push", None),
        ("lock", None),
        ("wait", {"tokens": 1000}),
        ("push", {"token": False}),
    ],
)
def test_the_replay_notices_a_wrong_line(cli, folders, action, change):
    lines = listing(cli, folders["spread"])
    place = next(at for at, line in enumerate(lines) if line["action"] == action and line.get("token", True))
    lines[place : place + 1] = [lines[place] | change] if change else []
    with pytest.raises((AssertionError, KeyError, ValueError)):
        Replay(lines, 2)


def test_every_round_is_listed_between_its_connects_and_disconnects(cli, folders):
    lines = listing(cli, folders["rounds"])
    rounds = [(line["subgraph"], line["round"]) for line in lines]
    assert rounds == sorted(rounds) and set(rounds) == {(step, index) for step in (0, 2) for index in range(3)}
    assert (lines[0]["action"], lines[-1]["action"]) == ("connect", "disconnect")
    assert not any(line["action"] == "connect" and line["round"] == 1 for line in lines)


def test_a_layers_name_comes_through_in_ascii(cli, folders):
    text = cli("inspect", folders["gen2"], "--control").out
    assert text.isascii() and "größe\x9b" in {json.loads(line).get("layer") for line in text.splitlines()}


def test_every_key_is_documented(cli, folders):
    keys = set(re.findall(r'"(\w+)":', cli("inspect", folders["spread"], "--control").out))
    page = (ROOT / "docs/reference/control.md").read_text(encoding="utf-8")
    assert len(keys) > 40 and not keys - set(re.findall(r"`(\w+)`", page))


def test_a_closed_pipe_ends_it_quietly(folders):
    command = [sys.executable, "-m", "mapper", "inspect", str(folders["rounds"]), "--control"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, cwd=ROOT) as process:
        assert json.loads(process.stdout.readline())["action"] == "connect"
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


def test_a_model_without_an_npu_subgraph_lists_nothing(cli):
    model = from_text("rest (float[1,7] x) => (float[1,7] y) { y = Mod<fmod=1>(x, v) }", v=(7,))
    assert listing(cli, compiled(model, "snap")) == []


def test_a_format_1_snapshot_must_be_compiled_again(cli):
    old = ROOT / "tests/released/int8/snapshot"
    refused = cli("inspect", old, "--control", status=2)
    assert "format 1" in refused.err and "compile the model again" in refused.err and not refused.out
    assert "none in format 1" in cli("verify", old).out


def test_illegal_control_fails_verify_and_is_not_listed(cli, folders):
    assert "descriptors legal" in cli("verify", folders["gen2"]).out
    snapshot = snapshot_format.load(folders["gen2"])
    (program,) = snapshot.programs
    program = replace(program, control=tuple(replace(each, switches=()) for each in program.control))
    files = {file.name: snapshot.files[file.name] for file in snapshot.manifest.files}
    write(seal(snapshot.manifest, (program,), files | {"npu_0.msgpack": encode_program(program)}), Path("illegal"))
    assert "FAILED" in cli("verify", "illegal", status=1).out
    refused = cli("inspect", "illegal", "--control", status=2)
    assert "not legal" in refused.err and not refused.out
