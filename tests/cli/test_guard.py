"""No command replaces its own input, or a file that mapper did not write."""

import importlib
import inspect
import os
import re
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
import typer
from PIL import Image

import mapper
from mapper import MapperError
from mapper.cli.main import COMMANDS, _application
from mapper.io import output_kinds
from mapper.io.output_guard import write_output
from mapper.report.profile.views import MEASURED_TABLES, TABLES
from tests.small_models import DIGITS, DIGITS_CALIBRATION, contents

QUICK = ("--strategy", "data_parallel")
RELEASED_RESULTS = Path(__file__).parent.parent / "released" / "results.format1.json"
COMPILING = ("model.onnx", "--calibration", "images", *QUICK)
LINES = {
    "compile": (
        (*COMPILING, "--ip", "device.toml", "--plan", "plan.json"),
        "model.onnx weights.bin device.toml plan.json images/1.png",
    ),
    "check": ((*COMPILING, "--ip", "device.toml"), "model.onnx device.toml"),
    "compare": ((*COMPILING, "--ip", "device.toml"), "model.onnx weights.bin device.toml images/1.png"),
    "plan": ((*COMPILING, "--device", "device.toml"), "model.onnx device.toml images/1.png"),
    "run": (("snap", "--inputs", "images", "--gold", "gold.txt"), "snap/details.json images/1.png gold.txt"),
    "verify": (("snap", "--model", "model.onnx"), "snap/details.json model.onnx"),
    "inspect": (("snap",), "snap/details.json"),
    "profile": (("snap",), "snap/details.json snap/npu_0.weights"),
    "analyze": (("dump.html", "--export", "page.html"), "dump.html"),
    "zoo": (
        ("zoo.toml", "-o", "out", "--baseline", "earlier/results.json"),
        "zoo.toml model.onnx earlier/results.json",
    ),
    "calibrate": (("timings.csv",), "timings.csv model.onnx weights.bin device.toml"),
    "ips": ((), "device.toml"),
}
"""For each command, a line and the files that it reads."""
READ_ONLY = {"--calibration", "--plan", "--inputs", "--labels", "--gold", "--model", "--measured", "--device"}
READ_ONLY |= {"--evaluation", "--class-names", "--baseline", "--models"}


def output_flags():
    """Every flag that takes a path and is not known to read it, so a new one is tried without being listed."""
    commands = typer.main.get_command(_application()).commands
    for name in COMMANDS:
        parameters = inspect.signature(getattr(importlib.import_module(f"mapper.cli.commands.{name}"), name)).parameters
        for flag in commands[name].params:
            takes_path = re.search("FILE|DIR|DATA|PATH|Path", f"{flag.metavar} {parameters[flag.name].annotation}")
            if flag.param_type_name == "option" and takes_path and READ_ONLY.isdisjoint(flag.opts):
                yield name, flag.opts[0]


def everything():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


@pytest.fixture
def files(cli, digits_snapshot):
    shutil.copytree(digits_snapshot, "snap")
    shutil.copy("snap/details.json", "dump.html")
    onnx.save(onnx.load(DIGITS), "model.onnx", save_as_external_data=True, location="weights.bin")
    for folder in ("images", "earlier"):
        Path(folder).mkdir()
    Image.fromarray(np.arange(64, dtype=np.uint8).reshape(8, 8)).save("images/1.png")
    shutil.copy(RELEASED_RESULTS, "earlier/results.json")
    Path("device.toml").write_text('base = "VE2302"\nname = "MINE"\n')
    Path("plan.json").write_text('{"plan_format": 1, "subgraphs": []}')
    Path("zoo.toml").write_text('[models.m]\npath = "model.onnx"\n')
    Path("timings.csv").write_text("model,ip,batch,ms\nmodel,device.toml,1,2\n")
    Path("gold.txt").write_text("3\n")


def test_the_search_for_output_flags_finds_them():
    assert {("compile", "--save-plan"), ("run", "--outputs"), ("zoo", "--cache"), ("plan", "-o")} <= set(output_flags())


@pytest.mark.parametrize(("command", "flag"), list(output_flags()))
def test_no_output_flag_replaces_an_input_or_a_users_file(cli, files, command, flag):
    line, inputs = LINES[command][0], LINES[command][1].split()
    # The endings pass the flags that choose a format by them.
    Path("notes.html").write_text("mine")
    Path("linked.html").symlink_to(inputs[-1])
    os.link(inputs[0], "twin.html")
    before = everything()
    for path in (*inputs, "notes.html", "linked.html", "twin.html"):
        refusal = cli(command, *line, flag, path, status=2).err
        assert path in refusal and "Placing" not in refusal and "Running" not in refusal
        assert everything() == before


def test_mappers_own_file_is_kept_while_it_is_an_input(cli, files):
    cli(
        "compile",
        DIGITS,
        "-o",
        "first",
        "--precision",
        "int8",
        *QUICK,
        "--save-plan",
        "p.json",
        "--export-qdq",
        "q.onnx",
    )
    shutil.copy(DIGITS, "first/cpu_0.onnx")
    Path("link.json").symlink_to("p.json")
    before = everything()
    for line in (
        (DIGITS, "--plan", "link.json", "--save-plan", "p.json"),
        ("q.onnx", "--export-qdq", "images/../q.onnx"),
        ("first/cpu_0.onnx", "-o", "first"),
    ):
        assert "an input of this command" in cli("compile", *line, status=2).err
    assert "overwrite its baseline" in cli("zoo", "zoo.toml", "--baseline", "earlier", "-o", "earlier", status=2).err
    assert "an input of this command" in cli("zoo", "--merge", "earlier", "-o", "earlier", status=2).err
    assert everything() == before


def test_every_command_runs_again_over_its_own_output(cli, files):
    rates = [f"{run},a,{column},0,read,{100 + run * column}" for run in range(4) for column in (1, 2)]
    Path("board.csv").write_text("\n".join(["run,layer,column,channel,direction,mb_s", *rates]))
    for line in (
        ("compile", DIGITS, *QUICK, "--save-plan", "p.json", "--export-qdq", "q.onnx", "--dump", "dump"),
        ("compare", DIGITS, *QUICK, "--csv", "c.csv", "--markdown", "c.md", "--chart", "c.svg", "--dump", "dump"),
        ("compare", DIGITS, *QUICK, "--chart", "c.html"),
        ("run", "snap", "--inputs", "images", "--outputs", "images/scores.npz"),
        ("analyze", "dump", "--export", "dump/page.html"),
    ):
        cli(*line)
        assert "kept as" not in cli(*line).err
    for table in TABLES * 2:
        cli("profile", "snap", "--table", table, "--csv", "c.csv", "--trace", "trace.json")
    for table in (*MEASURED_TABLES, "ddr"):
        cli("profile", "--measured", "board.csv", "--table", table, "--csv", "c.csv")
    assert "no --trace wrote" in cli("profile", "snap", "--trace", "p.json", status=2).err
    assert "left alone" in cli("profile", "snap", "--csv", "board.csv", status=2).err


def test_the_names_that_a_command_chooses_are_guarded_too(cli, files):
    job = "out/jobs/m.VE2802_NPU_IP_O00_A304_M3.auto.data_parallel"
    compiling, zoo = (DIGITS, *QUICK, "--dump", "out"), ("zoo", "zoo.toml", "-o", "out", *QUICK)
    for name, line in {
        f"{job}/snapshot/notes.txt": zoo,
        f"{job}/analyzer.html": zoo,
        "out/summary.md": zoo,
        "out/digits_data_parallel.details.json": ("compile", *compiling),
        "out/digits_data_parallel_analysis_dump.csv": ("compare", *compiling),
        "out/snapshot.VE2802_NPU_IP_O16_A080_M3.digits/notes.txt": ("plan", DIGITS, "-o", "out"),
        "out/q.onnx.data": ("compile", DIGITS, "--export-qdq", "out/q.onnx"),
    }.items():
        Path(name).parent.mkdir(parents=True)
        shutil.copy(RELEASED_RESULTS, "out/results.json")
        Path(name).write_text("mine")
        before = everything()
        assert "left alone" in cli(*line, status=2).err
        assert everything() == before
        shutil.rmtree("out")


def test_a_large_export_replaces_only_its_own_side_file(cli, monkeypatch):
    line = ("compile", DIGITS, *QUICK, "--precision", "int8", "--export-qdq", "q.onnx")
    with monkeypatch.context() as patch:
        patch.setattr("snapshot_format.files.cpu_model.INLINE_BYTES", 0)
        cli(*line)
        cli(*line)
    assert Path("q.onnx.data").stat().st_size
    cli(*line)
    assert not Path("q.onnx.data").exists()
    Path("q.onnx.data").write_text("mine")
    assert "left alone" in cli(*line, status=2).err


def test_a_calibrated_snapshot_in_the_default_folder_outlives_a_forgotten_flag(cli):
    for _ in range(2):
        cli("compile", DIGITS, *QUICK, "--calibration", DIGITS_CALIBRATION, "--calibration-count", 16)
    [folder] = Path().iterdir()
    calibrated = contents(folder)
    for command in ("compile", "plan"):
        assert "Give --calibration again" in cli(command, DIGITS, *QUICK, status=2).err
    with pytest.raises(MapperError, match="calibrated on data"):
        mapper.compile(DIGITS)
    assert contents(folder) == calibrated
    cli("compile", DIGITS, *QUICK, "-o", folder)
    assert contents(folder) != calibrated


def test_outputs_without_a_mark_are_set_aside_and_other_arrays_are_refused(cli, files):
    name = onnx.load(DIGITS).graph.output[0].name
    np.savez("released.npz", **{name: np.ones(3)})
    np.savez("mine.npz", weights=np.ones(3))
    cli("run", "snap", "--outputs", "released.npz")
    assert np.load("released.earlier.npz")[name].tolist() == [1, 1, 1]
    assert "left alone" in cli("run", "snap", "--outputs", "mine.npz", status=2).err


def test_a_file_that_appears_during_the_work_is_left_alone(tmp_path):
    (tmp_path / "late.json").write_text("mine")
    with pytest.raises(MapperError, match="left alone"):
        write_output(tmp_path / "late.json", b"{}", output_kinds.PLAN)
    assert (tmp_path / "late.json").read_text() == "mine"
