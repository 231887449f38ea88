"""A snapshot is replaced whole or not at all, and replaces nothing else."""

import errno
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import snapshot_format
from snapshot_format import SnapshotError
from snapshot_format.files import atomic
from snapshot_format.files.writing import check_destination, write
from tests.small_models import compiled, contents, conv_model

# Writes one snapshot over another in a forked process that dies at its first, second, ... system call.
_DIE_AT_EACH_STEP = """
import itertools, os, shutil, sys
from pathlib import Path
import snapshot_format
from snapshot_format.files import atomic
from snapshot_format.files.writing import write

old, new = (snapshot_format.load(path) for path in sys.argv[1:3])
folder = Path(sys.argv[3])
if sys.argv[4] == "two renames":
    atomic._swap = lambda first, second: False
for last in itertools.count(1):
    write(old, folder)
    assert os.listdir(folder.parent) == [folder.name], "what the killed writer left was not cleared"
    if os.fork() == 0:
        calls = itertools.count(1)
        sys.addaudithook(lambda event, _: os._exit(1) if next(calls) == last else None)
        write(new, folder)
        os._exit(0)
    finished = os.wait()[1] == 0
    where = folder if folder.exists() or sys.argv[4] == "swap" else atomic.set_aside_path(folder)
    found = snapshot_format.load(where).files
    assert found in (old.files, new.files)
    print("new" if found == new.files else "old")
    if finished:
        break
"""


@pytest.fixture(scope="module")
def other(tmp_path_factory):
    return compiled(conv_model(), tmp_path_factory.mktemp("other") / "snapshot")


@pytest.fixture
def earlier(digits_snapshot, tmp_path):
    return shutil.copytree(digits_snapshot, tmp_path / "out" / "snapshot")


@pytest.mark.parametrize("way", ["swap", "two renames"])
def test_a_writer_killed_at_any_step_leaves_a_whole_snapshot(digits_snapshot, other, tmp_path, way):
    (tmp_path / "a").mkdir()
    (tmp_path / "b").mkdir()
    if way == "swap" and not atomic._swap(tmp_path / "a", tmp_path / "b"):
        pytest.skip("this file system cannot swap two folders")
    arguments = [digits_snapshot, other, tmp_path / "out" / "snapshot", way]
    done = subprocess.run([sys.executable, "-uc", _DIE_AT_EACH_STEP, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    seen = done.stdout.split()
    assert seen.count("old") > 5 and seen.count("new") > 2


def test_a_snapshot_set_aside_by_a_crash_is_pointed_to(earlier):
    earlier.rename(atomic.set_aside_path(earlier))
    with pytest.raises(SnapshotError, match="left the earlier one whole in"):
        snapshot_format.load(earlier)


def test_a_full_disk_leaves_the_earlier_snapshot(earlier, other, monkeypatch):
    before, room = contents(earlier), iter([True, True])

    def fsync(_):
        if not next(room, False):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(SnapshotError, match="No space left.*Free some disk space"):
        write(snapshot_format.load(other), earlier)
    assert contents(earlier) == before
    assert os.listdir(earlier.parent) == ["snapshot"]


def test_writers_and_a_reader_at_once_see_only_whole_snapshots(earlier, other):
    both = [snapshot_format.load(earlier), snapshot_format.load(other)]

    def keep_writing(snapshot):
        for _ in range(15):
            check_destination(earlier)
            write(snapshot, earlier)

    with ThreadPoolExecutor(2) as pool:
        writers = [pool.submit(keep_writing, snapshot) for snapshot in both]
        while not all(writer.done() for writer in writers):
            assert snapshot_format.load(earlier).files in [snapshot.files for snapshot in both]
        for writer in writers:
            writer.result()
    assert contents(earlier) in [snapshot.files for snapshot in both]


@pytest.mark.parametrize("names", [["notes.txt"], ["manifest.json"], ["details.json"], ["cpu_0.onnx"]])
def test_a_folder_of_other_files_is_left_alone(other, tmp_path, names):
    for name in names:
        (tmp_path / name).write_text('{"name": "mine"}')
    before = contents(tmp_path)
    with pytest.raises(SnapshotError, match=f"holds other files.*{names[0]}"):
        write(snapshot_format.load(other), tmp_path)
    assert contents(tmp_path) == before


def test_a_file_added_to_a_snapshot_is_not_lost(earlier, other):
    (earlier / "results.npz").write_text("mine")
    with pytest.raises(SnapshotError, match="results.npz"):
        write(snapshot_format.load(other), earlier)
    assert (earlier / "results.npz").read_text() == "mine"


def test_a_damaged_snapshot_is_replaced_through_a_link(earlier, other, tmp_path):
    (earlier / "manifest.json").unlink()
    (tmp_path / "link").symlink_to(earlier)
    write(snapshot_format.load(other), tmp_path / "link")
    assert (tmp_path / "link").is_symlink()
    assert contents(earlier) == contents(other)


def test_the_working_directory_and_a_file_are_refused(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SnapshotError, match="working directory"):
        check_destination(tmp_path)
    (tmp_path / "file").touch()
    for path in (tmp_path / "file", tmp_path / "file" / "below"):
        with pytest.raises(SnapshotError, match="file"):
            check_destination(path)
