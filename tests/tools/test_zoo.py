"""Whole runs, with a real process for each job."""

import csv
import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import psutil
import pytest

from mapper.tools import figures
from tests.small_models import A080, conv_model, dense_model, random_inputs, split_model
from tests.tools.helpers import saved, wait_for

QUICK = ("--ip", A080, "--strategy", "data_parallel")
ODD_NAME = "=<b>|&"
REPORTS = ("results.json", "results.csv", "summary.md", "junit.xml", "index.html")


def states(finished):
    return sorted(re.findall(r"^\[\d+/\d+\] (\w+)", finished.err, re.MULTILINE))


def times(folder):
    return {path: path.stat().st_mtime_ns for path in Path(folder).rglob("*")}


def test_a_folder_from_first_run_to_regression(cli):
    conv, odd = saved(conv_model(), Path("zoo/conv.onnx")), saved(split_model(), Path(f"zoo/{ODD_NAME}.onnx"))
    np.savez("zoo/conv.calibration.npz", **random_inputs(conv_model(), 8))
    np.savez("zoo/conv.evaluation.npz", **random_inputs(conv_model(), 4, seed=2))
    Path("zoo/cut.onnx").write_bytes(conv.read_bytes()[:200])

    first = cli("zoo", "zoo", "-o", "out", *QUICK, "--json", status=1)
    split, good, cut = first.json["results"]
    assert first.json == json.loads(Path("out/results.json").read_text())
    assert [each["status"] for each in (split, good, cut)] == ["ok", "ok", "failed"] and "cut short" in cut["error"]
    compiled = cli("compile", conv, *QUICK, "--calibration", "zoo/conv.calibration.npz", "-o", "snap", "--json")
    assert compiled.json.items() <= (good | {"sqnr_db": good["calibration_sqnr_db"]}).items()
    verify = ("verify", f"out/jobs/{good['job']}/snapshot", "--model", conv, "--inputs", "zoo/conv.evaluation.npz")
    assert good["sqnr_db"] == pytest.approx(cli(*verify, "--json").json["accuracy"]["outputs"][0]["sqnr_db"], abs=0.01)
    assert sum(split["layer_ms"].values()) == pytest.approx(split["latency_ms"], rel=1e-3)

    rows = list(csv.DictReader(Path("out/results.csv").read_text().splitlines()))
    assert [(row["network"], row["status"]) for row in rows] == [
        (f"'{ODD_NAME}", "ok"),
        ("conv", "ok"),
        ("cut", "failed"),
    ]
    cases = ElementTree.parse("out/junit.xml").iter("testcase")
    assert {each.get("classname"): len(each.findall("failure")) for each in cases} == {ODD_NAME: 0, "conv": 0, "cut": 1}
    index, summary = Path("out/index.html").read_text(), Path("out/summary.md").read_text()
    assert all("=&lt;b&gt;" in text and "+CPU" in text and "simulated" in text for text in (index, summary))
    assert list(rows[0])[-10:] == ["missed_limits", *figures.RANGE_CSV_FIELDS, *figures.HOST_CSV_FIELDS]
    assert float(rows[1]["end_to_end_ms"]) == good["end_to_end_ms"]["float"]
    assert figures.number(good["end_to_end_ms"]["float"], 4) in summary
    assert [float(rows[1][f"latency_{end}_ms"]) for end in ("low", "high")] == good["latency_range_ms"]
    assert rows[2]["latency_high_ms"] == ""
    shown = (figures.latency_range(good["latency_range_ms"]), good["latency_range_reason"], good["profile"])
    assert all(part in text for part in shown for text in (index, summary))
    links = re.findall(r'href="([^"]+)"', index)
    assert sum(link.endswith("analyzer.html") for link in links) == 2
    assert all(Path("out", link).is_file() for link in links)

    before = times("out")
    assert states(cli("zoo", "zoo", "-o", "out", *QUICK, status=1)) == ["FAILED", "cached", "cached"]
    assert times("out") == before

    # One job in each shard, and one shard with none.
    shards = [f"shard{index}" for index in (1, 2, 3, 4)]
    for index, folder in enumerate(shards, 1):
        cli("zoo", "zoo", "-o", folder, *QUICK, "--cache", "out/cache", "--shard", f"{index}/4", status=int(index == 3))
    assert "shard 2/4 is missing" in cli("zoo", "--merge", *shards[::2], "-o", "all", status=2).err
    cli("zoo", "--merge", *reversed(shards), "-o", "all", status=1)
    assert all(Path("all", name).read_bytes() == Path("out", name).read_bytes() for name in REPORTS)
    cli("verify", f"all/jobs/{split['job']}/snapshot")

    Path("zoo/cut.onnx").unlink()
    cli("zoo", "zoo", "-o", "out", *QUICK)
    shutil.copy("out/results.json", "baseline.json")
    guard = ("zoo", "zoo", "-o", "out", *QUICK, "--baseline", "baseline.json", "--prune-cache")
    assert "none worse" in cli(*guard).out
    saved(dense_model(2304), odd)
    worse = cli(*guard, status=1)
    assert states(worse) == ["cached", "compiled"] and len(list(Path("out/cache").iterdir())) == 2
    assert re.search(r"Regressions:\n.*the latency rose .* Layers: \S+ \(", worse.out)
    assert ElementTree.parse("out/junit.xml").find(".//failure").get("type") == "regression"
    cli(*guard, "--latency-tolerance", "10000")

    Path("baseline.json").write_text(
        Path("baseline.json").read_text().replace('"network": "', '"network": "x').replace(A080, "other")
    )
    assert "nothing was compared" in cli(*guard, status=2).err


def test_a_damaged_cache_entry_or_snapshot_is_made_again(cli):
    saved(conv_model(), Path("zoo/conv.onnx"))
    command = ("zoo", "zoo", "-o", "out", *QUICK, "--no-pages")
    cli(*command)
    [entry], [weights] = Path("out/cache").iterdir(), Path("out/jobs").rglob("*.weights")
    whole = weights.read_bytes()
    weights.write_bytes(bytes(len(whole)))
    assert states(cli(*command)) == ["cached"] and weights.read_bytes() == whole
    assert "has an input 'typo'" in cli(*command, "--input-shape", "typo=1x3").err
    entry.write_bytes(entry.read_bytes().replace(whole, bytes(len(whole))))
    assert states(cli(*command)) == ["compiled"] and weights.read_bytes() == whole
    Path("zoo/conv.onnx").write_bytes(b"")
    cli(*command, status=1)
    assert not weights.exists()


def test_jobs_that_crash_hang_swell_or_die_are_reported_and_the_rest_finish(cli, odd_strategies):
    saved(conv_model(), Path("m.onnx"))
    keys = {"crashes": "", "dies": "", "swells": "job_memory = 500", "hangs_once": "job_timeout = 1", "greedy": ""}
    tables = (f'[models.{name}]\npath = "m.onnx"\nstrategy = "{name}"\n{more}\n' for name, more in keys.items())
    Path("zoo.toml").write_text("".join(tables))
    *failed, last = cli("zoo", "zoo.toml", "-o", "out", "--no-pages", "--json", status=1).json["results"]
    causes = ["ZeroDivisionError: a bug", "killed by signal 9", "memory limit of 500 MB", "time limit of 1 s"]
    assert [cause in each["error"] for cause, each in zip(causes, failed, strict=True)] == [True] * 4
    assert last["status"] == "ok" and len(list(Path("out/cache").iterdir())) == 1


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_run_leaves_no_process_and_resumes(odd_strategies, tmp_path, stop):
    saved(conv_model(), tmp_path / "zoo" / "m.onnx")
    flags = ("--strategy", "data_parallel,hangs_once", "-j", "1", "--no-pages")
    command = [sys.executable, "-m", "mapper", "zoo", tmp_path / "zoo", "-o", tmp_path / "out", *flags]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL, env=os.environ | {"TMPDIR": str(tmp_path)}) as zoo:
        try:
            wait_for((odd_strategies / "hung").exists)
            job = psutil.Process(int((odd_strategies / "hung").read_text()))
        finally:
            zoo.send_signal(stop)
    wait_for(lambda: not job.is_running() or job.status() == psutil.STATUS_ZOMBIE)
    assert zoo.returncode not in (0, 1) and not list(tmp_path.glob("mapper-zoo-*"))
    if stop == signal.SIGKILL:
        again = subprocess.run(command, capture_output=True, text=True, check=True)
        assert "[1/2] cached" in again.stderr and "[2/2] compiled" in again.stderr


def test_a_model_too_large_to_read_fails_only_its_own_job(cli, monkeypatch):
    def exhausted(path):
        raise MemoryError

    monkeypatch.setattr("mapper.tools.zoo.execution.job_spec.model_files", exhausted)
    saved(conv_model(), Path("zoo/m.onnx"))
    assert "MemoryError" in cli("zoo", "zoo", "-o", "out", "--json", status=1).json["results"][0]["error"]


def test_it_overwrites_nobody_elses_files(cli):
    saved(conv_model(), Path("zoo/m.onnx"))
    Path("index.html").write_text("mine")
    assert "no zoo wrote" in cli("zoo", "zoo", "-o", ".", status=2).err
    assert Path("index.html").read_text() == "mine"
