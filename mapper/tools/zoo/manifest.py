"""Reads a zoo's TOML manifest."""

import os
import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any, Final

from mapper.errors import MapperError
from mapper.io.user_files import plain_spelling, read_toml, suggestion
from mapper.options.parsers import device_file
from mapper.options.strategy_call import StrategyCall
from mapper.tools.zoo.entries import ZOO_OPTIONS, EntrySettings, HubSource, LocalSource, ZooEntry
from mapper.tools.zoo.jobs import check_job_count
from mapper.tools.zoo.options import Evaluation

MANIFEST_VERSION: Final = 1

_TOP_KEYS: Final = ("version", "defaults", "models")
_SOURCE_KEYS: Final = ("path", "package", "repository", "file", "revision", "sha256", "side_files")
_OTHER_NAMES: Final = {
    "ips": "ip",
    "batches": "batch",
    "precisions": "precision",
    "strategies": "strategy",
    "gold": "labels",
}
_SHA256: Final = re.compile(r"(?:sha256:)?([0-9a-f]{64})")


def read_manifest(path: Path, base: EntrySettings) -> list[ZooEntry]:
    """A model's keys beat `[defaults]`, which beat `base`. Paths start from the manifest's folder."""
    document = read_toml(path)
    _check_version(document, path)
    top = _table(document, _TOP_KEYS, str(path))
    where = f"{path}: [defaults]"
    defaults = _settings(base, _table(top.get("defaults", {}), ZOO_OPTIONS, where), path.parent, where)
    common_shapes = defaults.options.input_shape
    defaults = replace(defaults, options=replace(defaults.options, input_shape={}))
    models = top.get("models")
    if isinstance(models, list) and models:
        raise MapperError(f"{path} has its models in a list. Write [models.NAME] in place of each [[models]].")
    if not isinstance(models, dict) or not models:
        raise MapperError(
            f'{path} lists no models. Give each a table: [models.NAME], with path = "NAME.onnx" under it.'
        )
    check_job_count(len(models))
    entries = []
    for name, table in models.items():
        where = f"{path}: [models.{name}]"
        if not name.strip():
            raise MapperError(f"{where} has no name. Give it one.")
        values = _table(table, (*_SOURCE_KEYS, *ZOO_OPTIONS), where)
        source = _source({key: values.pop(key) for key in _SOURCE_KEYS if key in values}, path.parent, where)
        entries.append(ZooEntry(name, source, _settings(defaults, values, path.parent, where), common_shapes))
    return entries


def _check_version(document: Mapping[str, Any], path: Path) -> None:
    """It comes first, since a newer manifest may have keys that are unknown here."""
    for version in (value for key, value in document.items() if key.lower() == "version"):
        if str(version) != str(MANIFEST_VERSION):
            is_newer = isinstance(version, int) and version > MANIFEST_VERSION
            cure = "Upgrade mapper." if is_newer else f"Write version = {MANIFEST_VERSION}."
            raise MapperError(f"{path} has version {version!r}, and this mapper reads {MANIFEST_VERSION}. {cure}")


def _table(table: object, keys: Collection[str], where: str) -> dict[str, Any]:
    """`table` with its keys spelt as in `keys`."""
    if not isinstance(table, dict):
        raise MapperError(f"{where} is not a table. Write it in brackets on a line of its own, with its keys under it.")
    matched: dict[str, Any] = {}
    for key, value in table.items():
        plain = plain_spelling(key)
        plain = _OTHER_NAMES.get(plain, plain)
        if plain not in keys:
            cure = suggestion(plain, keys) or f" The keys there are: {', '.join(keys)}."
            if "path" in keys and isinstance(value, dict) and not value.keys().isdisjoint(_SOURCE_KEYS):
                cure = ' Put a name with a dot in quotes: [models."a.b"].'
            raise MapperError(f"{where}: unknown key {key!r}.{cure}")
        if plain in matched:
            raise MapperError(f"{where}: the key {plain!r} is given twice. Remove one.")
        matched[plain] = value
    return matched


def _settings(below: EntrySettings, values: Mapping[str, Any], folder: Path, where: str) -> EntrySettings:
    located = dict(values)
    for key in ("calibration", *Evaluation.table()):
        if key in values:
            located[key] = _located(values[key], folder, f"{where} {key}")
    if "ip" in values:
        names = values["ip"] if isinstance(values["ip"], list) else [values["ip"]]
        located["ip"] = [_located(name, folder, f"{where} ip") if device_file(str(name)) else name for name in names]
    if "strategy" in values:
        names = values["strategy"] if isinstance(values["strategy"], list) else [values["strategy"]]
        located["strategy"] = [_located_strategy(name, folder, f"{where} strategy") for name in names]
    return below.with_values(located, {key: f"{where} {key}" for key in values})


def _located_strategy(value: object, folder: Path, origin: str) -> str:
    try:
        call = StrategyCall.read(str(value))
    except MapperError as error:
        raise MapperError(f"{origin}: {error}") from None
    return str(replace(call, file=call.file and _located(str(call.file), folder, origin)))


def _source(values: Mapping[str, Any], folder: Path, where: str) -> LocalSource | HubSource:
    def text(key: str) -> str:
        return _text(values[key], f"{where} {key}")

    sha256 = _checksum(values["sha256"], f"{where} sha256") if "sha256" in values else None
    if "path" in values and values.keys() <= {"path", "package", "sha256"}:
        if "package" not in values:
            return LocalSource(_located(values["path"], folder, f"{where} path"), sha256)
        if not text("package").isidentifier():
            raise MapperError(
                f"{where} package: {values['package']!r} is not a top-level package. Name one, as in import."
            )
        return LocalSource(Path(_inside(values["path"], f"{where} path")), sha256, text("package"))
    if not {"repository", "file"} <= values.keys() or values.keys() & {"path", "package"}:
        raise MapperError(f"{where} needs one source. Give path, or else repository, file and sha256 for Hugging Face.")
    if sha256 is None:
        raise MapperError(f"{where} has no sha256, which a download needs. Copy it from the file's page on the Hub.")
    side_files = values.get("side_files", {})
    if not isinstance(side_files, dict):
        raise MapperError(f'{where} side_files is not a table. Write side_files = {{ "model.onnx_data" = "SHA256" }}.')
    files = {_inside(values["file"], f"{where} file"): sha256}
    for name, checksum in side_files.items():
        files[_inside(name, f"{where} side_files")] = _checksum(checksum, f"{where} side_files")
    return HubSource(text("repository"), text("revision") if "revision" in values else "main", files)


def _text(value: object, origin: str) -> str:
    if not isinstance(value, str) or not value.strip() or "\0" in value:
        raise MapperError(f"{origin}: {value!r} cannot be used. Give a name or a path, in quotes.")
    return value.strip()


def _located(value: object, folder: Path, origin: str) -> Path:
    # A manifest that was written on Windows is read in CI on Linux.
    return folder / os.path.expanduser(_text(value, origin).replace("\\", "/"))  # noqa: PTH111 (it may name no user)


def _inside(value: object, origin: str) -> str:
    name = _text(value, origin).replace("\\", "/")
    if PureWindowsPath(name).anchor or ".." in PurePosixPath(name).parts:
        raise MapperError(f"{origin}: {value!r} leads outside its repository or package. Give a path inside it.")
    return name


def _checksum(value: object, origin: str) -> str:
    found = _SHA256.fullmatch(str(value).strip().lower())
    if found is None:
        raise MapperError(f"{origin}: {value!r} is not a SHA-256. Give the 64 hex digits that sha256sum prints.")
    return found[1]
