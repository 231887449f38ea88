"""A folder of models as a zoo."""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from mapper.errors import MapperError
from mapper.tools.zoo.entries import EntrySettings, LocalSource, ZooEntry
from mapper.tools.zoo.options import Evaluation
from snapshot_format.manifest import MANIFEST_FILE


def read_folder(folder: Path, base: EntrySettings) -> list[ZooEntry]:
    """Every .onnx file at any depth, with the data and labels that are named after it."""
    entries: dict[str, ZooEntry] = {}
    for path in _models(folder):
        name = path.relative_to(folder).with_suffix("").as_posix().encode(errors="replace").decode()
        if name in entries:
            raise MapperError(f"two models in {folder} would both be called {name!r}. Rename one.")
        options = replace(base.options, calibration=_data_beside(path, "calibration"))
        labels = _data_beside(path, "evaluation.labels", (".txt", ".csv"))
        settings = replace(base, options=options, evaluation=Evaluation(_data_beside(path, "evaluation"), labels))
        entries[name] = ZooEntry(name, LocalSource(path), settings)
    if not entries:
        raise MapperError(f"{folder} holds no .onnx file. Give a folder of models, or a TOML manifest.")
    return list(entries.values())


def _models(folder: Path) -> Iterator[Path]:
    for parent, folders, files in os.walk(folder, onerror=_refuse):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        is_snapshot = MANIFEST_FILE in files and "details.json" in files
        names = [] if is_snapshot else sorted(files)
        yield from (Path(parent, name) for name in names if name.lower().endswith(".onnx") and name[0] != ".")


def _refuse(error: OSError) -> None:
    raise MapperError(f"cannot read the folder {error.filename}: {error.strerror}. Check its permissions.")


def _data_beside(model: Path, kind: str, suffixes: tuple[str, ...] = (".npz", ".npy", "")) -> Path | None:
    paths = (model.with_name(f"{model.stem}.{kind}{suffix}") for suffix in suffixes)
    return next((path for path in paths if os.path.lexists(path)), None)
