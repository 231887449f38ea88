"""What fails a zoo's run. Jobs run in this process, for speed."""

import errno
import shlex
import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from mapper.tools.zoo.execution.bundle import pack
from mapper.tools.zoo.execution.worker import build
from scripts.headless import chromium, find_chromium
from snapshot_format.files import atomic
from tests.small_models import A080, A128, DIGITS, DIGITS_CALIBRATION, ROOT

DEFAULTS = f'[defaults]\nip = "{A080}"\nstrategy = "data_parallel"\nprecision = "int8"\n'
PLAIN = '[models.plain]\npath = "m.onnx"\n'
EVALUATED = '[models.m]\npath = "m.onnx"\ncalibration = "c.npz"\nevaluation = "e.npz"\nlabels = "e.txt"\n'
GATE = ("--baseline", "baseline.json")


@pytest.fixture
def zoo(cli, monkeypatch, tmp_path):
    monkeypatch.setattr(
        "mapper.tools.zoo.execution.processes.LocalProcesses.run",
        lambda self, spec, stop: pack(build(spec, tmp_path / "s")),
    )
    shutil.copy(DIGITS, "m.onnx")
    for name, source in (("c.npz", DIGITS_CALIBRATION), ("e.npz", ROOT / "models/digits.test.npz")):
        np.savez(name, **{key: array[:10] for key, array in np.load(source).items()})
    Path("e.txt").write_text("\n".join((ROOT / "models/digits.labels.txt").read_text().split()[:10]))

    def run(manifest, *flags, status=0, pages=False):
        Path("zoo.toml").write_text(manifest)
        return cli("zoo", "zoo.toml", "-o", "out", "-j", 1, *flags, *(() if pages else ["--no-pages"]), status=status)

    return run


def test_each_change_fails_with_its_cause_until_it_is_accepted(zoo):
    whole = DEFAULTS + EVALUATED + PLAIN
    zoo(whole)
    shutil.copy("out/results.json", "baseline.json")
    for flags in ((), ("--only", "m"), ("--shard", "2/2")):
        zoo(whole, *GATE, *flags)
    for manifest, flags, cause in [
        (whole.replace('labels = "e.txt"\n', ""), (), "lost its labels"),
        (whole.replace('evaluation = "e.npz"\nlabels = "e.txt"\n', ""), (), "lost its evaluation data"),
        (whole, ("--only", "plain", "--ip", A128), f"IP changed from {A080} to {A128}"),
        (DEFAULTS + EVALUATED, ("--shard", "1/2"), "has vanished"),
        (DEFAULTS + EVALUATED, ("--no-download",), "has vanished"),
    ]:
        failed = zoo(manifest, *GATE, *flags, status=1)
        assert cause in failed.out and cause in ElementTree.parse("out/junit.xml").find(".//failure").text
        assert ("cp " in failed.err) == {"--only", "--shard"}.isdisjoint(flags)
    shutil.copy(*shlex.split(failed.err.rpartition("accept them: cp ")[2]))
    zoo(DEFAULTS + EVALUATED, *GATE)

    model = onnx.load("m.onnx")
    for tensor in model.graph.initializer:
        if 10 in tensor.dims:
            shifted = np.roll(numpy_helper.to_array(tensor), 1, list(tensor.dims).index(10))
            tensor.CopyFrom(numpy_helper.from_array(shifted, tensor.name))
    onnx.save(model, "m.onnx")
    assert "top-1 fell from" in zoo(DEFAULTS + EVALUATED, *GATE, status=1).out


def test_limits_hold_without_a_baseline_from_the_cache_and_through_a_merge(zoo, cli):
    [result] = zoo(DEFAULTS + EVALUATED, "--json").json["results"]
    latency_ms, top1 = result["end_to_end_ms"]["float"], result["top1"]
    ran = cli("run", f"out/jobs/{result['job']}/snapshot", "--inputs", "e.npz", "--gold", "e.txt", "--json")
    assert top1 == ran.json["models"][0]["top1"] > 0.7
    zoo(
        DEFAULTS
        + EVALUATED
        + f'max_latency_ms = {latency_ms}\nmin_npu_share = "100%"\nmin_top1 = {top1}\nmin_sqnr = 20'
    )
    slow = zoo(DEFAULTS + EVALUATED, "--max-latency-ms", latency_ms * 0.99, status=1)
    assert "over its max_latency_ms" in slow.out and "cached" in slow.err
    assert "under its min_sqnr of 99" in zoo(DEFAULTS + EVALUATED + "min_sqnr = 99", status=1).out
    assert "1 missed a limit" in cli("zoo", "--merge", "out", "-o", "all", status=1).out
    for folder in ("out", "all"):
        assert float(ElementTree.parse(f"{folder}/junit.xml").find(".//testcase").get("time")) > 0
    assert "share from 0 to 1" in zoo(DEFAULTS + EVALUATED + "min_top1 = 95", status=2).err
    assert "no evaluation data" in zoo(DEFAULTS + PLAIN, "--gold", "e.txt", status=2).err


def test_a_manifest_with_no_precision_is_compared_with_its_int8_results(zoo):
    zoo(DEFAULTS + PLAIN + EVALUATED)
    shutil.copy("out/results.json", "baseline.json")
    unnamed = DEFAULTS.replace('precision = "int8"\n', "") + PLAIN + EVALUATED
    assert 'write precision = "int8"' in zoo(unnamed, *GATE, "--only", "m", "--sqnr-tolerance", 3).out
    slower = zoo(unnamed, *GATE, "--shard", "1/2", status=1).out
    assert "the latency rose" in slower and 'write precision = "int8"' in slower and "vanished" not in slower


def test_a_full_cache_fails_no_job(zoo, monkeypatch):
    write = atomic._write_durably

    def full(path, data):
        if path.parent.name == "cache":
            raise OSError(errno.ENOSPC, "No space left on device")
        write(path, data)

    monkeypatch.setattr(atomic, "_write_durably", full)
    done = zoo(DEFAULTS + PLAIN, "--batch", "1,2")
    assert "2 of 2 jobs compiled" in done.out and done.err.count("No space left") == 1


def test_too_many_jobs_are_refused_before_any_is_made(zoo, monkeypatch):
    monkeypatch.delattr("mapper.tools.zoo.jobs.ZooJob.__init__")
    models = "".join(f'[models.m{index}]\npath = "m.onnx"\n' for index in range(400))
    assert "102,400 jobs" in zoo(models, "--batch", ",".join(map(str, range(1, 257))), status=2).err


def test_pages_share_plotly_and_still_draw(zoo, cli):
    zoo(DEFAULTS + PLAIN, pages=True)
    cli("zoo", "--merge", "out", "-o", "all")
    [page] = Path("all").rglob("analyzer.html")
    job_files = [*Path("out/jobs").rglob("*"), *Path("out/cache").iterdir()]
    assert sum(path.stat().st_size for path in job_files) < 1 << 20
    if not find_chromium():
        pytest.skip("Chromium is not installed")
    with chromium() as browser:
        tab = browser.new_page()
        tab.goto(page.resolve().as_uri())
        tab.get_by_text("DDR", exact=True).first.click()
        tab.wait_for_selector(".js-plotly-plot")
