import dataclasses
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from msgspec.structs import replace
from PIL import Image

import mapper
import snapshot_format
from mapper.cli.main import COMMANDS
from mapper.compiler import pipeline
from mapper.errors import PlacementError
from snapshot_format.files.encoding import encode_program
from snapshot_format.files.writing import write
from snapshot_format.snapshot import seal
from tests.small_models import (
    A080,
    A304,
    DIGITS,
    DIGITS_CALIBRATION,
    DIGITS_GOLD,
    DIGITS_TEST,
    ROOT,
    compiled,
    contents,
    conv_model,
    from_text,
    random_inputs,
    reference,
    split_model,
    sqnr_db,
)

QUICK = ("--strategy", "data_parallel")
PLACED_KEYS = {"columns", "latency_ms", "samples_per_s", "lower_bound_ms", "data_parallel_ms", "l3_bytes"}
UNPLACED_KEYS = {
    *("network", "ip", "strategy", "precision", "batch", "timing_model", "macs_total", "macs_npu"),
    *("npu_subgraphs", "cpu_subgraphs", "cpu_nodes", "calibration", "uncounted_nodes"),
}


def test_the_first_command(cli):
    done = cli("compile", DIGITS, "--ip", A080)
    folder = Path(f"snapshot.{A080}.digits")
    assert os.listdir() == [folder.name]
    assert "simulated" in done.out and "AMD's rule" in done.out
    assert [("BF16" in line and "INT8" in line) for line in done.out.splitlines() if "--calibration" in line] == [True]
    assert cli("inspect", folder).out in done.out
    assert "passed" in cli("verify", folder).out


def test_compile_inspect_check_and_python_agree(cli, monkeypatch):
    monkeypatch.setenv("VAISW_SNAPSHOT_DIRECTORY", "snap")
    monkeypatch.setenv("NPU_IP", A080.lower())
    monkeypatch.setenv("VAISW_MYSTERY", "1")
    flags = ("--batch", "native", "--calibration", DIGITS_CALIBRATION, *QUICK, "--json")
    done = cli("compile", DIGITS, *flags)
    summary = done.json
    assert done.err.count("VAISW_MYSTERY") == 1
    assert set(summary) >= PLACED_KEYS | UNPLACED_KEYS
    assert (summary["batch"], summary["calibration"]) == (5, "data")
    assert set(summary["columns"]) <= set(range(16, 26))
    assert summary["lower_bound_ms"] <= summary["latency_ms"] == summary["data_parallel_ms"]
    assert cli("inspect", "snap", "--json").json == summary
    assert cli("check", DIGITS, *flags).json == {key: summary[key] for key in UNPLACED_KEYS}
    options = {"batch": "native", "calibration": DIGITS_CALIBRATION, "strategy": "DATA_PARALLEL"}
    assert mapper.compile(str(DIGITS), ip=A080, output="again", **options) == summary
    assert contents("again") == contents("snap")


def test_two_compiles_give_the_same_bytes(tmp_path):
    for seed in ("1", "2"):
        (tmp_path / seed).mkdir()
        model = shutil.copy(DIGITS, tmp_path / seed)
        command = [sys.executable, "-m", "mapper", "compile", model, "--ip", A080, "-o", tmp_path / seed / "snap"]
        subprocess.run(command, env=os.environ | {"PYTHONHASHSEED": seed}, cwd=ROOT, check=True, capture_output=True)
    assert contents(tmp_path / "1" / "snap") == contents(tmp_path / "2" / "snap")


def test_help_imports_nothing_heavy():
    script = "import sys, mapper.cli.main as cli\ntry: cli.main(['--help'])\nfinally: print(*sys.modules)"
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert set(COMMANDS) < set(printed)
    assert not {"numpy", "onnx", "onnxruntime", "ortools", "networkx", "rich"} & set(printed)


def test_the_reference_names_every_command_and_flag(cli):
    pages = "".join(path.read_text() for path in (ROOT / "docs").rglob("*.md"))
    for command in COMMANDS:
        assert f"mapper {command}" in pages
        flags = re.findall(r"--[\w-]+", cli(command, "--help").out)
        assert not {flag for flag in flags if flag not in pages}


def test_the_side_files_and_a_saved_plan(cli):
    common = ("compile", DIGITS, "--ip", A080, "--calibration", DIGITS_CALIBRATION)
    extras = ("--save-plan", "plan.json", "--export-qdq", "qdq/digits.onnx", "--dump", "dump")
    cli(*common, "-o", "first", "--strategy", "greedy", *extras)
    assert sorted(os.listdir("dump")) == ["digits_greedy.details.json", "digits_greedy_analysis_dump.csv"]
    assert "QuantizeLinear" in {node.op_type for node in onnx.load("qdq/digits.onnx").graph.node}
    cli(*common, "-o", "second", "--plan", "plan.json")
    assert contents("first")["npu_0.msgpack"] == contents("second")["npu_0.msgpack"]


def test_an_option_with_no_effect_gets_a_warning(cli):
    assert "--min-sqnr has no effect" in cli("compile", DIGITS, *QUICK, "--min-sqnr", "30").err


def test_a_batch_must_hold_whole_executions(cli):
    model = from_text("mixes (float[4,8] x) => (float[4,8] y) { a = MatMul(x, w) y = Softmax<axis=0>(a) }", w=(8, 8))
    assert mapper.compile(model, ip=A080, batch="native", calibration=np.eye(8, dtype=np.float32))["batch"] == 20
    with pytest.raises(mapper.MapperError, match="Give a multiple of 4"):
        mapper.compile(model, batch=6)


def test_subgraphs_share_the_time_limit_and_an_interruption(cli, monkeypatch):
    limits, map_subgraph = [], pipeline.map_subgraph

    def record(graph, target, samples, settings, **keywords):
        limits.append(settings.time_limit_s)
        mapped = map_subgraph(graph, target, samples, settings, **keywords)
        return dataclasses.replace(mapped, interrupted=len(limits) == 3)

    monkeypatch.setattr(pipeline, "map_subgraph", record)
    for _ in range(2):
        compiled(split_model(), "snap", time_limit=10_000)
    assert limits == pytest.approx([5000, 10_000, 5000, 0], abs=100)


def test_a_cpu_subgraph_is_named_beside_every_latency(cli):
    onnx.save(split_model(), "split.onnx")
    assert "Asinh" in cli("check", "split.onnx").out
    for printed in (cli("compile", "split.onnx", "-o", "snap", *QUICK), cli("inspect", "snap"), cli("run", "snap")):
        assert "simulated, not counting 1 CPU subgraph" in printed.out


def test_a_layer_that_cannot_be_placed_goes_to_the_cpu_alone(cli, monkeypatch):
    model = from_text(
        "three (float[1,8,9,9] x) => (float[1,8,5,5] y) { a = Conv(x, u) [wide] b = Conv(a, v) y = Conv(b, w) }",
        u=(8, 8, 1, 1),
        v=(8, 8, 5, 5),
        w=(8, 8, 1, 1),
    )
    map_subgraph = pipeline.map_subgraph

    def refuse_wide(graph, *arguments, **keywords):
        if wide := [layer.name for layer in graph.layers if "wide" in layer.nodes]:
            raise PlacementError({wide[0]: "its window needs more room"})
        return map_subgraph(graph, *arguments, **keywords)

    monkeypatch.setattr(pipeline, "map_subgraph", refuse_wide)
    summary = cli("inspect", compiled(model, "snap"), "--json").json
    ((name, reason),) = [(node["name"], node["reason"]) for node in summary["cpu_nodes"]]
    assert (name, summary["npu_subgraphs"]) == ("wide", 2) and "its window needs more room" in reason
    inputs = random_inputs(model, 1)
    with mapper.Runner("snap") as runner:
        assert sqnr_db(reference(model, inputs)[0], runner([inputs["x"]])[0]) > 20


def test_a_move_that_would_take_endless_calls_goes_to_the_cpu(cli):
    model = from_text(
        """scattered (float[1,6,510,500] x) => (float[1,4,300,102] y) {
            a = Conv(x, u) b = Reshape(a, flat) c = Transpose<perm=[0,2,1]>(b) d = Reshape(c, image)
            y = Conv(d, v) }""",
        u=(6, 6, 1, 1),
        v=(4, 50, 1, 1),
        flat=np.array([1, 6, -1]),
        image=np.array([1, 50, 300, 102]),
    )
    summary = cli("inspect", compiled(model, "snap"), "--json").json
    assert any("kernel calls" in node["reason"] for node in summary["cpu_nodes"])
    assert summary["npu_subgraphs"] == 1
    inputs = random_inputs(model, 1)
    with mapper.Runner("snap") as runner:
        assert sqnr_db(reference(model, inputs)[0], runner([inputs["x"]])[0]) > 20


def _unordered(program):
    return replace(program, instructions=tuple(replace(each, after=()) for each in program.instructions))


def test_an_illegal_program_fails_verify_and_does_not_run(cli, digits_snapshot):
    snapshot = snapshot_format.load(digits_snapshot)
    files = {file.name: snapshot.files[file.name] for file in snapshot.manifest.files}
    files["npu_0.msgpack"] = encode_program(_unordered(snapshot.programs[0]))
    write(seal(snapshot.manifest, snapshot.programs, files), Path("illegal"))
    assert "FAILED" in cli("verify", "illegal", status=1).out
    assert "not legal" in cli("run", "illegal", status=2).err


def test_a_compile_that_fails_the_checker_writes_nothing(cli, monkeypatch):
    check = pipeline.check
    monkeypatch.setattr(pipeline, "check", lambda program, target: check(_unordered(program), target))
    assert "fails the checker" in cli("compile", DIGITS, *QUICK, status=1).err
    assert not os.listdir()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.onnx"], "absent.onnx"),
        (["empty.onnx"], "empty"),
        ([DIGITS, "--ip", A304[:-1]], f"Did you mean {A304[:-1]}"),
        ([DIGITS, "--batch", "0"], "--batch"),
        ([DIGITS, "--strategy", "gredy"], "Did you mean greedy"),
        ([DIGITS, "--input-shape", "nothing=1x1x8x8"], "nothing"),
        ([DIGITS, "--calibration", "wrong.npy"], "has shape 2x8x8x2"),
        ([DIGITS, "--plan", "empty.onnx"], "empty.onnx"),
        ([DIGITS, "--dp-size", "99", "--batch", "99"], "99"),
        ([DIGITS, "--dump", "snap/dump"], "inside the snapshot"),
        ([DIGITS, "--dump", "wrong.npy"], "is a file"),
        (["model.onnx", "--export-qdq", "model.onnx"], "would overwrite"),
        ([DIGITS, "--colour"], "--colour"),
    ],
)
def test_bad_input_exits_with_2_and_touches_nothing(cli, digits_snapshot, arguments, message):
    shutil.copytree(digits_snapshot, "snap")
    shutil.copy(DIGITS, "model.onnx")
    Path("empty.onnx").touch()
    np.save("wrong.npy", np.zeros((2, 8, 8, 2), np.float32))
    before = {path: path.read_bytes() for path in Path().rglob("*.*")}
    done = cli("compile", *arguments, "-o", "snap", "--json", status=2)
    assert message in done.err and not done.out
    assert {path: path.read_bytes() for path in Path().rglob("*.*")} == before


def test_names_from_a_model_stay_text(cli):
    model = split_model()
    model.graph.name = "../up"
    model.graph.node[1].name = "[bold]\x1b[2J:smile:"
    mapper.compile(model, ip=A080, strategy="data_parallel")
    (folder,) = os.listdir()
    assert folder == f"snapshot.{A080}..._up"
    assert "[bold]\\x1b[2J:smile:" in cli("inspect", folder).out


def test_run_gives_the_same_file_however_tensors_are_passed(cli, monkeypatch):
    monkeypatch.setenv("VAISW_RUNSESSION_SUMMARY", "all")
    inputs = random_inputs(conv_model(), 7)
    np.savez("in.npz", **inputs)
    command = ("run", compiled(conv_model(), "snap", batch=3), "--inputs", "in.npz", "--outputs")
    assert "Input quantize" in cli(*command, "plain.npz").out
    assert sqnr_db(reference(conv_model(), inputs)[0], np.load("plain.npz")["y"]) > 25
    for flag, absent in [("--in-native", "Input reorder"), ("--out-native", "unquantize"), ("--zero-copy", "copy")]:
        done = cli(*command, "other.npz", flag, "--repeat", "2", "--json")
        assert done.json["models"][0]["inferences"] == 6
        assert "AI acceleration" in done.err and absent not in done.err
        assert Path("other.npz").read_bytes() == Path("plain.npz").read_bytes()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["snap+"], "leaves a snapshot's name empty"),
        (["snap", "--inputs", ""], "--inputs is empty"),
        (["snap+snap", "--inputs", "a+b+c"], "3 files, for 2 snapshots"),
        (["snap", "--inputs", "in.npy", "--outputs", "in.npy"], "would overwrite"),
        (["snap", "--gold", DIGITS_GOLD], "Give them with --inputs"),
        (["snap", "--labels", DIGITS_GOLD], "belongs in --gold"),
        (["absent"], "there is no snapshot at absent"),
    ],
)
def test_run_refuses_bad_usage(cli, digits_snapshot, arguments, message):
    shutil.copytree(digits_snapshot, "snap")
    assert message in cli("run", *arguments, status=2).err


def test_run_saves_any_name_and_shapes_that_depend_on_the_data(cli):
    model = from_text(
        "odd (float[1,3] x) => (int64[2,M] file, float[1,3] allow_pickle) { file = NonZero(x) allow_pickle = Neg(x) }"
    )
    mapper.compile(model, output="snap", precision="bf16")
    np.save("in.npy", np.array([[0, 1, 2], [0, 0, 3]], np.float32))
    cli("run", "snap", "--inputs", "in.npy", "--outputs", "out.npz")
    saved = {name: array.tolist() for name, array in np.load("out.npz").items()}
    assert saved == {"file/0": [[0, 0], [1, 2]], "file/1": [[0], [2]], "allow_pickle": [[0, -1, -2], [0, 0, -3]]}


def test_run_scores_a_classifier(cli, digits_snapshot):
    truths = np.loadtxt(DIGITS_GOLD, int)[:30]
    ((name, images),) = np.load(DIGITS_TEST).items()
    np.savez("in.npz", **{name: images[:30]})
    names = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
    Path("labels.txt").write_text("\n".join(names))
    Path("gold.txt").write_text("\n".join(names[(truth + (index < 6)) % 10] for index, truth in enumerate(truths)))
    command = ("run", digits_snapshot, "--labels", "labels.txt", "--inputs")
    (model,) = cli(*command, "in.npz", "--gold", "gold.txt", "--outputs", "out.npz", "--json").json["models"]
    (scores,) = np.load("out.npz").values()
    assert model["top1"] == pytest.approx(np.sum((scores.argmax(1) == truths)[6:]) / 30) and model["top1"] > 0.7
    assert f"sample 0: {names[truths[0]]} (" in cli(*command, "in.npz").out

    Path("images").mkdir()
    chosen = {f"{9 - index}.png": 50 * index for index in range(6)}
    for file, index in chosen.items():
        Image.fromarray(np.uint8(images[index, 0] / images.max() * 255)).save(f"images/{file}")
    all_truths = np.loadtxt(DIGITS_GOLD, int)
    Path("gold.txt").write_text("".join(f"{file};{all_truths[index]}\r\n" for file, index in chosen.items()))
    assert "top-1 100.00%, top-5 100.00%" in cli(*command, "images", "--gold", "gold.txt").out


def test_ips_lists_names_that_compile_takes(cli):
    listed = json.loads(cli("ips", "--json").out)["ips"]
    assert {A080, A304, "ve2-xc2ve3858"} < {ip["name"] for ip in listed}
    assert listed[0]["int8_tops"] == pytest.approx(194.56)
    assert A080 in cli("ips").out and A080 not in cli("ips", "--device", "ve2302").out


def test_compile_says_when_the_host_dominates_and_what_helps(cli):
    onnx.save(from_text("g (float[N,3,96,96] x) => (float[N,8,96,96] y) { y = Conv(x, w) }", w=(8, 3, 1, 1)), "m.onnx")
    out = cli("compile", "m.onnx", "-o", "snap", *QUICK).out
    summary = cli("inspect", "snap", "--json").json
    times_ms = summary["end_to_end_ms"]
    assert list(times_ms) == ["float", "quantized", "native", "zero-copy"]
    assert [*times_ms.values(), summary["latency_ms"]] == sorted({*times_ms.values(), summary["latency_ms"]})[::-1]
    assert "The host takes" in out and f"native gives {times_ms['native']:.2f} ms" in out
    assert "with zero-copy tensors" in cli("compile", "m.onnx", "-o", "snap", "--exchange", "Zero_Copy", *QUICK).out
