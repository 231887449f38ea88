"""What format 1 stored becomes today's records. tests/released shows that they still run."""

import json
import shutil

import msgpack
import msgspec
import pytest

import snapshot_format
from snapshot_format import SnapshotError
from snapshot_format.files.migration import migrate_program, migrate_target
from snapshot_format.target import ControlCosts, Evidence, Host
from tests.small_models import ROOT
from tests.snapshot_format.test_damage import reseal

OLD = ROOT / "tests/released/first/snapshot"


def test_transfers_lose_their_channels_and_get_one_slice():
    stored = msgpack.unpackb((OLD / "npu_0.msgpack").read_bytes())
    assert {each[0] for each in stored["instructions"]} == {"transfer", "kernel"}
    stored["instructions"] = [[*each[:5], 1] if each[0] == "transfer" else each for each in stored["instructions"]]
    for layer in stored["layers"][:2]:
        layer["spec"]["stages"][0]["operator"] |= {"blocks": None, "border": []}
    added = {"control": [], "first_control": [], "resident": []}
    assert json.loads(msgspec.json.encode(snapshot_format.load(OLD).programs[0])) == stored | added


def test_a_device_loses_two_overheads_and_its_fit_and_gains_defaults():
    expected = json.loads((OLD / "manifest.json").read_text())["target"]
    device = expected["device"]
    del device["overheads"]["l2_transfer_cycles"], device["overheads"]["kernel_call_cycles"]
    device["ddr"] |= {"access_bytes": 64, "short_run_bytes": 256, "short_run_efficiency": 0.7}
    device["core"] |= {"accumulators": 4, "accumulator_cycles": 20, "tile_cycles": 100, "stall_share": 0.05}
    device["control"], device["evidence"], device["host"] = msgspec.to_builtins((ControlCosts(), Evidence(), Host()))
    fit = device.pop("fit")
    device["ddr"]["efficiency"] = fit.pop("ddr_efficiency")
    device["profile"] = {"name": "fit", **fit, "spill_passes": 0, "spill_transfers_per_mb": 0}
    snapshot = snapshot_format.load(OLD)
    assert json.loads(msgspec.json.encode(snapshot.manifest.target)) == expected
    assert snapshot.details.target == snapshot.manifest.target and snapshot.manifest.format_version == 1


@pytest.mark.parametrize(
    "document",
    [None, [], {}, {"target": 1, "instructions": "transfer"}, {"target": {"device": {"overheads": []}}}]
    + [{"instructions": [each]} for each in (1, [], ["transfer"], ["transfer", *range(7)], ["kernel", *range(6)])],
)
def test_a_damaged_document_is_left_for_the_types_to_refuse(document):
    assert migrate_program(document) == migrate_target(document) == document


def test_format_2_accepts_nothing_that_only_format_1_had(tmp_path):
    folder = shutil.copytree(OLD, tmp_path / "snapshot")
    reseal(folder, lambda manifest: manifest.update(format_version=2))
    with pytest.raises(SnapshotError, match="manifest.json is damaged.*l2_transfer_cycles"):
        snapshot_format.load(folder)
    reseal(folder, lambda manifest: manifest.update(migrate_target(manifest)))
    with pytest.raises(SnapshotError, match="npu_0.msgpack is damaged.*instructions"):
        snapshot_format.load(folder)
    path = folder / "npu_0.msgpack"
    path.write_bytes(msgpack.packb(migrate_program(msgpack.unpackb(path.read_bytes()))))
    reseal(folder)
    with pytest.raises(SnapshotError, match="npu_0.msgpack is damaged: it has no control program"):
        snapshot_format.load(folder)


def test_format_1_accepts_no_control(digits_snapshot, tmp_path):
    folder = shutil.copytree(digits_snapshot, tmp_path / "snapshot")
    assert snapshot_format.load(folder).manifest.format_version > 1
    reseal(folder, lambda manifest: manifest.update(format_version=1))
    with pytest.raises(SnapshotError, match="npu_0.msgpack is damaged: it has a control program"):
        snapshot_format.load(folder)
