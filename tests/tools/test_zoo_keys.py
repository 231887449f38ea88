"""What a cached result depends on, and where a model's files come from."""

import hashlib
import sys
from dataclasses import replace

import huggingface_hub
import numpy as np
import pytest

from mapper import MapperError
from mapper.options import Options
from mapper.tools.zoo.entries import EntrySettings
from mapper.tools.zoo.execution.digests import compiler_version
from mapper.tools.zoo.execution.job_spec import gather_inputs, spec_for
from mapper.tools.zoo.execution.worker import build
from mapper.tools.zoo.jobs import jobs_of
from mapper.tools.zoo.manifest import read_manifest
from tests.small_models import conv_model
from tests.tools.helpers import saved

SIDE_FILE = {"save_as_external_data": True, "location": "m.data", "size_threshold": 0}


def spec(folder, keys=None):
    if keys is not None:
        (folder / "zoo.toml").write_text(f"[models.m]\n{keys}")
    [job] = jobs_of(read_manifest(folder / "zoo.toml", EntrySettings(Options(strategy="data_parallel"))))
    return spec_for(job, gather_inputs(job.entry), with_page=False)


def fill(folder):
    saved(conv_model(), folder / "m.onnx", **SIDE_FILE)
    np.save(folder / "c.npy", np.ones((2, 3, 6, 10), np.float32))
    (folder / "images" / "cats").mkdir(parents=True)
    (folder / "images" / "cats" / "1.png").write_bytes(b"pixels")
    (folder / "device.toml").write_text('base = "VE2802"\nname = "MINE"\nclock_mhz = 1000\n')
    return spec(folder, 'path = "m.onnx"\ncalibration = "c.npy"\nevaluation = "images"\nip = "device.toml"\nseed = 1\n')


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("m.onnx", b"Relu", b"Tanh"),
        ("m.data", b"\x3e", b"\x3d"),
        ("c.npy", b"\x80\x3f", b"\x00\x3f"),
        ("images/cats/1.png", b"pixels", b"Pixels"),
        ("device.toml", b"1000", b"1100"),
        ("zoo.toml", b"seed = 1", b"seed = 2"),
    ],
)
def test_any_change_of_content_changes_the_key(tmp_path, name, old, new):
    before, path = fill(tmp_path).key, tmp_path / name
    path.write_bytes(path.read_bytes().replace(old, new))
    assert spec(tmp_path).key != before


def test_where_the_files_lie_and_the_limits_do_not(tmp_path):
    with fill(tmp_path / "two").file_sets["model"].folder.joinpath("zoo.toml").open("a") as manifest:
        manifest.write("job_timeout = 5\n")
    one = fill(tmp_path / "one")
    assert spec(tmp_path / "two").key == one.key != replace(one, compiler="later").key


def test_editing_a_strategys_source_changes_the_compilers_version(odd_strategies):
    sys.modules.pop("odd_strategies", None)
    before = compiler_version.__wrapped__("refuses")
    (odd_strategies / "odd_strategies.py").write_text("def refuses(context): pass")
    assert compiler_version.__wrapped__("refuses") != before


def test_a_model_that_changes_under_its_job_gives_no_result(tmp_path):
    saved(conv_model(), tmp_path / "m.onnx", **SIDE_FILE)
    placed = spec(tmp_path, 'path = "m.onnx"')
    (tmp_path / "m.data").write_bytes((tmp_path / "m.data").read_bytes().replace(b"\x3e", b"\x3d"))
    with pytest.raises(MapperError, match="changed while"):
        build(placed, tmp_path)


def test_a_local_checksum_is_held_to(tmp_path):
    saved(conv_model(), tmp_path / "m.onnx")
    with pytest.raises(MapperError, match="not the manifest's"):
        spec(tmp_path, f'path = "m.onnx"\nsha256 = "{"0" * 64}"')


def test_hub_files_are_downloaded_once_and_checked(tmp_path, monkeypatch):
    remote, local, downloads = tmp_path / "remote", tmp_path / "local", []
    saved(conv_model(), remote / "m.onnx", **SIDE_FILE)
    local.mkdir()

    def download(repository, name, revision, local_files_only):
        assert (repository, revision) == ("some/where", "v2")
        if not local_files_only:
            downloads.append(name)
            (local / name).write_bytes((remote / name).read_bytes())
        return (local / name).resolve(strict=True)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    model, side = (hashlib.sha256((remote / name).read_bytes()).hexdigest() for name in ("m.onnx", "m.data"))
    source = f'repository = "some/where"\nrevision = "v2"\nfile = "m.onnx"\nsha256 = "{model}"\n'
    with pytest.raises(MapperError, match="if side_files lists it"):
        spec(tmp_path, source)
    whole = source + f'side_files = {{ "m.data" = "{side}" }}'
    assert spec(tmp_path, whole).file_sets["model"].checksums == {"m.onnx": model, "m.data": side}
    downloads.clear()
    spec(tmp_path)
    assert downloads == []
    with pytest.raises(MapperError, match=f"has the SHA-256 {side}"):
        spec(tmp_path, whole.replace(side, model))
    with pytest.raises(MapperError, match="cannot download gone"):
        spec(tmp_path, whole.replace("m.data", "gone"))
