"""The output folder: each job's snapshot and analyzer page, under the reports."""

import contextlib
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Final

from mapper.destinations import check_output
from mapper.errors import MapperError
from mapper.studies.zoo.results import RESULTS_FILE, RESULTS_FORMAT
from snapshot_format import atomic
from snapshot_format.reading import load

CSV_FILE, MARKDOWN_FILE, JUNIT_FILE, INDEX_FILE = "results.csv", "summary.md", "junit.xml", "index.html"
_REPORTS: Final = (RESULTS_FILE, CSV_FILE, MARKDOWN_FILE, JUNIT_FILE, INDEX_FILE)


class Site:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def check(self) -> None:
        """Refuses a folder in which the reports would overwrite somebody else's files."""
        check_output(self.folder, "-o", (), is_folder=True)
        with contextlib.suppress(OSError), (self.folder / RESULTS_FILE).open("rb") as file:
            if RESULTS_FORMAT.encode() in file.read(256):
                return
        for name in _REPORTS:
            if (self.folder / name).exists():
                raise MapperError(
                    f"{self.folder} holds a {name} that no zoo wrote, and was left alone. Choose another with -o."
                )

    def page(self, job: str) -> Path:
        return self.folder / "jobs" / job / "analyzer.html"

    def snapshot(self, job: str) -> Path:
        return self.folder / "jobs" / job / "snapshot"

    def publish(self, job: str, snapshot: Mapping[str, bytes], page: bytes | None) -> None:
        """Leaves alone what is there already. With no files, it removes what an earlier run left."""
        folder = self.snapshot(job)
        try:
            if not snapshot:
                shutil.rmtree(folder, ignore_errors=True)
            elif not _holds(folder, snapshot):
                atomic.replace_folder(folder, snapshot, lambda: None)
            if page is None:
                self.page(job).unlink(missing_ok=True)
        except OSError as error:
            raise MapperError(f"cannot write {folder}: {error.strerror}. {atomic.cure_for(error)}") from None
        if page is not None:
            write_if_changed(self.page(job), page)

    def copy_job(self, job: str, source: "Site") -> None:
        """A shard may have been passed on without its snapshots or pages."""
        snapshot = load(source.snapshot(job)).files if source.snapshot(job).is_dir() else {}
        self.publish(job, snapshot, _contents(source.page(job)))


def write_if_changed(path: Path, data: bytes) -> None:
    if _contents(path) != data:
        atomic.write_file(path, data)


def _holds(folder: Path, files: Mapping[str, bytes]) -> bool:
    names = {path.name for path in folder.glob("*")}
    return names == files.keys() and all(_contents(folder / name) == data for name, data in files.items())


def _contents(path: Path) -> bytes | None:
    try:
        return path.read_bytes() if path.is_file() else None
    except OSError:
        return None
