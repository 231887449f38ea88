"""Whatever happens to a snapshot, loading it gives a clear error that names the file."""

import json
import os
import shutil

import jsonschema
import msgpack
import msgspec
import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import snapshot_format
from mapper import MapperError
from mapper.runtime import Session
from snapshot_format import SnapshotError
from snapshot_format.files import cpu_model
from snapshot_format.files.encoding import sha256
from snapshot_format.manifest import BLANK_SHA256, FORMAT_VERSION
from snapshot_format.schemas import SCHEMA_DIRECTORY, schema_files
from tests.small_models import compiled, contents, from_text, random_inputs, reference, split_model

FILES = ["manifest.json", "details.json", "npu_0.msgpack", "npu_0.weights", "cpu_1.onnx"]
PROPERTY = settings(max_examples=200, deadline=None, derandomize=True, database=None)


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return compiled(split_model(), tmp_path_factory.mktemp("whole") / "snapshot", batch=2)


@pytest.fixture
def folder(whole, tmp_path):
    return shutil.copytree(whole, tmp_path / "snapshot")


def restored(whole):
    return shutil.copytree(whole, whole.with_name("copy"), dirs_exist_ok=True)


def reseal(folder, change=lambda manifest: None):
    """Makes the checksums right again, as a faulty writer would."""
    manifest = json.loads((folder / "manifest.json").read_text())
    for file in manifest["files"]:
        data = (folder / file["name"]).read_bytes()
        file.update(size_bytes=len(data), sha256=sha256(data))
    manifest["sha256"] = BLANK_SHA256
    change(manifest)
    text = json.dumps(manifest)
    (folder / "manifest.json").write_text(text.replace(BLANK_SHA256, sha256(text.encode()), 1))


def test_the_committed_schemas_are_current():
    for path, text in schema_files().items():
        assert path.read_text(encoding="utf-8") == text, "run: python -m snapshot_format.schemas"


@pytest.mark.parametrize("name", ["manifest", "details"])
def test_a_snapshot_meets_its_schemas(whole, name):
    schema = json.loads((SCHEMA_DIRECTORY / f"{name}.schema.json").read_text())
    document = json.loads((whole / f"{name}.json").read_text())
    jsonschema.validate(document, schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(document | {"target": 1}, schema)


@PROPERTY
@given(st.sampled_from(FILES), st.floats(0, 1, exclude_max=True), st.integers(0, 7), st.booleans())
def test_a_flipped_bit_or_a_cut_is_named(whole, name, place, bit, cuts):
    path = restored(whole) / name
    data = bytearray(path.read_bytes())
    position = int(place * len(data))
    data[position] ^= 1 << bit
    path.write_bytes(data[:position] if cuts else data)
    with pytest.raises(SnapshotError, match=name):
        snapshot_format.load(path.parent)


@pytest.mark.parametrize("name", FILES)
def test_a_missing_file_is_named_and_fails_verify(folder, cli, name):
    (folder / name).unlink()
    assert f"{name} is missing" in cli("inspect", folder, status=2).err
    assert f"{name} is missing" in cli("verify", folder, "--json", status=1).json["faults"][0]


def test_a_newer_format_asks_for_an_upgrade(folder, cli):
    reseal(folder, lambda manifest: manifest.update(format_version=FORMAT_VERSION + 1, novelty=[]))
    assert "upgrade mapper" in cli("verify", folder, status=2).err


@pytest.mark.parametrize("name", ["../outside.weights", "/tmp/outside.weights", "a/b.weights", "..\\b.weights"])
def test_the_manifest_can_name_no_file_outside(folder, name):
    def rename(manifest):
        manifest["steps"][0]["weights"] = name
        next(file for file in manifest["files"] if file["name"] == "npu_0.weights")["name"] = name

    shutil.copy(folder / "npu_0.weights", folder.parent / "outside.weights")
    reseal(folder, rename)
    with pytest.raises(SnapshotError, match="manifest.json is damaged"):
        snapshot_format.load(folder)


@pytest.mark.parametrize("make", [lambda path, moved: path.symlink_to(moved), lambda path, _: os.mkfifo(path)])
def test_a_link_or_a_pipe_is_not_opened(folder, make):
    path = folder / "npu_0.weights"
    make(path, path.rename(folder.parent / "outside"))
    with pytest.raises(SnapshotError, match="npu_0.weights is damaged: it is a link or a special file"):
        snapshot_format.load(folder)


@pytest.mark.parametrize("in_a_node", [False, True])
def test_a_cpu_subgraph_can_name_no_file_outside(folder, in_a_node):
    model = onnx.load(folder / "cpu_1.onnx")
    tensor = onnx.numpy_helper.from_array(np.zeros(4, np.float32), "stray")
    onnx.external_data_helper.set_external_data(tensor, "outside.bin")
    if in_a_node:
        model.graph.node.append(onnx.helper.make_node("Constant", [], ["stray"], value=tensor))
    else:
        model.graph.initializer.append(tensor)
    (folder / "cpu_1.onnx").write_bytes(model.SerializeToString())
    reseal(folder)
    with pytest.raises(SnapshotError, match="'stray' names a file that is not in the snapshot"):
        snapshot_format.load(folder)


def test_sizes_past_the_limits_are_refused_before_anything_is_read(folder):
    reseal(folder, lambda manifest: manifest["files"][-1].update(size_bytes=1 << 39))
    with pytest.raises(SnapshotError, match="past the limit"):
        snapshot_format.load(folder)


def test_a_file_that_has_grown_is_not_read(folder):
    os.truncate(folder / "npu_0.weights", 1 << 36)
    with pytest.raises(SnapshotError, match="npu_0.weights is damaged"):
        snapshot_format.load(folder)


@pytest.mark.parametrize("data", [b"", b"\xdd\xff\xff\xff\xff", b"\x91" * 100_000, b"\xdc\x80\x00" * 20_000, b"\xc1"])
def test_a_program_that_claims_more_than_it_holds_is_refused(folder, data):
    (folder / "npu_0.msgpack").write_bytes(data)
    reseal(folder)
    with pytest.raises(SnapshotError, match="npu_0.msgpack is damaged"):
        snapshot_format.load(folder)


def places_in(document):
    waiting, places = [document], []
    while waiting:
        holder = waiting.pop()
        for key in holder if isinstance(holder, dict) else range(len(holder)):
            places.append((holder, key))
            if isinstance(holder[key], dict | list):
                waiting.append(holder[key])
    return places


_ODD = st.sampled_from([0, 1, 2, 7, -1, 1 << 39, 0.5, "", "x", "y", "int8", "NC8HW8", None, True, [], [0], {}])


@settings(PROPERTY, max_examples=400)
@given(st.booleans(), st.integers(0, 1 << 20), _ODD)
def test_a_sealed_but_wrong_record_runs_or_gives_a_clear_error(whole, in_program, place, value):
    def change(document):
        places = places_in(document)
        holder, key = places[place % len(places)]
        holder[key] = value

    folder = restored(whole)
    if in_program:
        program = msgpack.unpackb((folder / "npu_0.msgpack").read_bytes())
        change(program)
        (folder / "npu_0.msgpack").write_bytes(msgpack.packb(program))
    reseal(folder, (lambda _: None) if in_program else change)
    try:
        with Session(snapshot_format.load(folder)) as session:
            outputs = session([np.ones((2, 8, 5, 7), np.float32)])
            assert session.latency_ms > 0
    except MapperError as error:
        assert len(str(error)) > 20
    else:
        assert [each.shape for each in outputs] == session.output_shapes


def test_a_large_cpu_subgraph_keeps_its_tensors_in_a_side_file(tmp_path, monkeypatch):
    monkeypatch.setattr(cpu_model, "INLINE_BYTES", 1000)
    model = from_text(
        "large (float[1,700] x) => (float[1,700] y) { a = Mod<fmod=1>(x, v) y = Mod<fmod=1>(a, w) }",
        v=(700,),
        w=(1, 700),
    )
    snapshot = snapshot_format.load(compiled(model, tmp_path / "snapshot"))
    assert len(contents(tmp_path / "snapshot")["cpu_0.onnx"]) < 1000
    inputs = random_inputs(model, 1)
    np.testing.assert_array_equal(Session(snapshot)([inputs["x"]])[0], reference(model, inputs)[0])


def test_programs_are_plain_msgpack(whole):
    stored = msgpack.unpackb((whole / "npu_0.msgpack").read_bytes())
    assert stored == json.loads(msgspec.json.encode(snapshot_format.load(whole).programs[0]))
