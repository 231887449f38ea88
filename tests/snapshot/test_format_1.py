"""A snapshot that release 0.1.0 wrote. Every later release must open it, so its files are never made again."""

import json
from pathlib import Path

import numpy as np

from snapshot_format.details import read_details

KEPT = Path(__file__).parent / "format_1"
SNAPSHOT = KEPT / "snapshot"


def test_it_gives_the_outputs_that_it_always_gave(cli):
    cli("run", SNAPSHOT, "--inputs", KEPT / "inputs.npz", "--outputs", "outputs.npz")
    with np.load("outputs.npz") as found, np.load(KEPT / "outputs.npz") as expected:
        assert list(found) == list(expected) == ["features", "scores"]
        for name in expected:
            np.testing.assert_array_equal(found[name], expected[name], strict=True)


def test_it_verifies_and_keeps_its_summary(cli):
    assert cli("verify", SNAPSHOT, "--json").json["passed"]
    stored = json.loads((SNAPSHOT / "details.json").read_text())["summary"]
    summary = cli("inspect", SNAPSHOT, "--json").json
    assert {key: summary[key] for key in stored} == stored
    assert (summary["npu_subgraphs"], summary["cpu_subgraphs"]) == (2, 1)


def test_its_details_open_alone_and_give_a_profile(cli):
    assert len(read_details(SNAPSHOT / "details.json").partitions) == 3
    assert any(channel["bytes"] for channel in cli("profile", SNAPSHOT, "--json").json["channels"])
