"""The output folder: each job's snapshot and analyzer page, under the reports."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Final

from mapper.io import output_kinds
from mapper.io.output_guard import Guard, remove_output, write_output
from mapper.tools.zoo.results import RESULTS_FILE
from snapshot_format.files import writing
from snapshot_format.files.reading import load

CSV_FILE, MARKDOWN_FILE, JUNIT_FILE, INDEX_FILE = "results.csv", "summary.md", "junit.xml", "index.html"
LIBRARY_FILE: Final = "analyzer.plotly.js"
LIBRARY_FROM_PAGE: Final = f"../../{LIBRARY_FILE}"
_REPORTS: Final = {
    RESULTS_FILE: output_kinds.ZOO_RESULTS,
    CSV_FILE: output_kinds.ZOO_TABLE,
    MARKDOWN_FILE: output_kinds.ZOO_MARKDOWN,
    JUNIT_FILE: output_kinds.ZOO_JUNIT,
    INDEX_FILE: output_kinds.ZOO_INDEX,
    LIBRARY_FILE: output_kinds.PAGE_LIBRARY,
}


class OutputFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    def check(self, guard: Guard, jobs: Iterable[str]) -> None:
        """Refuses unless the reports, and all the files of these jobs, may be written."""
        guard.folder(self.path, "-o")
        for name, kind in _REPORTS.items():
            guard.file(self.path / name, "the report", kind)
        for job in jobs:
            if os.path.lexists(self.page(job).parent):
                guard.snapshot(self.snapshot(job), "the snapshot")
                guard.file(self.page(job), "the page", output_kinds.PAGE)
        guard.folder(self.path / "jobs", "the folder")

    def write_report(self, name: str, data: bytes) -> None:
        _write_if_changed(self.path / name, data, _REPORTS[name])

    def read_report(self, name: str) -> bytes | None:
        return _contents(self.path / name)

    def page(self, job: str) -> Path:
        return self.path / "jobs" / job / "analyzer.html"

    def snapshot(self, job: str) -> Path:
        return self.path / "jobs" / job / "snapshot"

    def publish(self, job: str, snapshot: Mapping[str, bytes], page: bytes | None) -> None:
        """Leaves alone what is there already. With no files, it removes what an earlier run left."""
        folder = self.snapshot(job)
        if not snapshot:
            writing.remove(folder)
        elif not _holds(folder, snapshot):
            writing.write_files(snapshot, folder)
        if page is None:
            remove_output(self.page(job), output_kinds.PAGE)
        else:
            _write_if_changed(self.page(job), page, output_kinds.PAGE)

    def copy_job(self, job: str, source: "OutputFolder") -> None:
        """A shard may have been passed on without its snapshots or pages."""
        snapshot = load(source.snapshot(job)).files if source.snapshot(job).is_dir() else {}
        self.publish(job, snapshot, _contents(source.page(job)))


def _write_if_changed(path: Path, data: bytes, kind: output_kinds.FileKind) -> None:
    if _contents(path) != data:
        write_output(path, data, kind)


def _holds(folder: Path, files: Mapping[str, bytes]) -> bool:
    names = {path.name for path in folder.glob("*")}
    return names == files.keys() and all(_contents(folder / name) == data for name, data in files.items())


def _contents(path: Path) -> bytes | None:
    try:
        return path.read_bytes() if path.is_file() else None
    except OSError:
        return None
