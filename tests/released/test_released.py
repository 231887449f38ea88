"""Files written by or for a release. Every later release must open them whole, so they are never made again.

`int8`, `bf16` and `mixed` are model.onnx, which holds every primitive, compiled for device.toml. `first` is of
another model, on a built-in IP. `control` is model.onnx in format 2, which has a control program.
Beside each snapshot are inputs, and the outputs that the release gave for them.
"""

import json
from pathlib import Path

import msgspec
import numpy as np
import pytest

import mapper
from mapper.placement import plans_json, read_plans
from mapper.tools.zoo.results import read_results
from snapshot_format.details import read_details

KEPT = Path(__file__).parent
PRECISIONS = ["int8", "bf16", "mixed"]
each_snapshot = pytest.mark.parametrize(
    "folder", sorted(snapshot.parent for snapshot in KEPT.glob("*/snapshot")), ids=lambda x: x.name
)


def assert_holds(found, stored):
    """Everything stored is there, unchanged. Keys may have been added."""
    if isinstance(stored, dict):
        for key, value in stored.items():
            assert_holds(found[key], value)
    elif isinstance(stored, list):
        for pair in zip(found, stored, strict=True):
            assert_holds(*pair)
    else:
        assert found == stored


def stored(path):
    return json.loads(path.read_bytes())


@each_snapshot
def test_a_snapshot_gives_the_outputs_that_it_always_gave(folder, cli):
    cli("run", folder / "snapshot", "--inputs", folder / "inputs.npz", "--outputs", "outputs.npz")
    with np.load("outputs.npz") as found, np.load(folder / "outputs.npz") as expected:
        assert list(found) == list(expected) == ["features", "scores"]
        for name in expected:
            np.testing.assert_array_equal(found[name], expected[name], strict=True)


@pytest.mark.parametrize("precision", PRECISIONS)
def test_a_runner_gives_them_too(precision):
    folder = KEPT / precision
    with np.load(folder / "inputs.npz") as inputs, np.load(folder / "outputs.npz") as expected:
        with mapper.Runner(folder / "snapshot") as runner:
            found = runner([inputs["x"][:2]])
        for array, name in zip(found, expected, strict=True):
            np.testing.assert_array_equal(array, expected[name][:2], strict=True)


@each_snapshot
def test_a_snapshot_verifies_and_keeps_its_summary(folder, cli):
    against = () if folder.name == "first" else ("--model", KEPT / "model.onnx", "--inputs", KEPT / "inputs.npz")
    assert cli("verify", folder / "snapshot", *against, "--json").json["passed"]
    summary = stored(folder / "snapshot/details.json")["summary"]
    assert_holds(cli("inspect", folder / "snapshot", "--json").json, summary)


@each_snapshot
def test_details_open_whole_and_give_a_profile(folder, cli):
    path = folder / "snapshot/details.json"
    expected = stored(path)
    device = expected["target"]["device"]
    for retired in ("l2_transfer_cycles", "kernel_call_cycles"):  # [control] has taken their place.
        device["overheads"].pop(retired, None)
    if "fit" in device:  # Its figures are kept, in two other tables.
        device["profile"] = device.pop("fit")
    if "ddr_efficiency" in device["profile"]:
        device["ddr"]["efficiency"] = device["profile"].pop("ddr_efficiency")
    assert_holds(msgspec.to_builtins(read_details(path)), expected)
    assert any(channel["bytes"] for channel in cli("profile", folder / "snapshot", "--json").json["channels"])


def test_a_plan_opens_whole_and_compiles(cli):
    assert_holds(json.loads(plans_json(read_plans(KEPT / "plan.json"))), stored(KEPT / "plan.json"))
    flags = ("--ip", f"{KEPT / 'device.toml'}:O02_A008_M1", "--batch", 2, "--calibration", KEPT / "inputs.npz")
    summary = cli("compile", KEPT / "model.onnx", *flags, "--plan", KEPT / "plan.json", "-o", "new", "--json").json
    assert summary["columns"] == stored(KEPT / "int8/snapshot/details.json")["summary"]["columns"]
    cli("verify", "new", "--model", KEPT / "model.onnx", "--inputs", KEPT / "inputs.npz", "--min-sqnr", 25)


@pytest.mark.parametrize("name", ["device", "whole_device"])
def test_a_device_file_gives_the_same_ips(name, cli):
    assert_holds(cli("ips", "--device", KEPT / f"{name}.toml", "--json").json, stored(KEPT / f"{name}.ips.json"))


def test_a_zoo_manifest_runs_the_jobs_that_its_results_hold(cli):
    old = read_results(KEPT / "zoo.results.json").results
    assert_holds(msgspec.to_builtins(old), stored(KEPT / "zoo.results.json")["results"])
    cli("zoo", KEPT / "zoo.toml", "-o", "zoo", "--no-pages")
    for now, then in zip(read_results(Path("zoo/results.json")).results, old, strict=True):
        assert (now.job, now.macs_npu) == (then.job, then.macs_npu)
        assert now.sqnr_db > then.sqnr_db - 3
