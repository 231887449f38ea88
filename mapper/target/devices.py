"""Device files: the built-in ones, and a user's own."""

import functools
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Final, get_args

import msgspec

from mapper.errors import MapperError
from mapper.io.user_files import choose, convert, match_keys, plain_spelling, read_toml
from mapper.progress import Progress
from snapshot_format.files.migration import RETIRED_OVERHEADS, migrate_fit
from snapshot_format.record import Natural, Record, Share
from snapshot_format.target import ControlCosts, Device, Host
from snapshot_format.validate.target import device_fault

DATA_DIRECTORY: Final = Path(__file__).parent / "data"
VERSAL_NAMES: Final = ("VE2802", "VE2602", "VE2302", "VE2202", "XC2VE3858")
DEVICE_NAMES: Final = (*VERSAL_NAMES, "PHOENIX", "STRIX")

_CONTROLLER_LAYOUTS: Final = get_args(ControlCosts.__annotations__["controllers"])
_OTHER_ARCHITECTURE: Final = re.compile(r"(XC)?(VC\d|VR\d|ZU\d|ZU_|ZU$|ZCU\d|VCK\d)", re.IGNORECASE)


class _OldFit(Record, frozen=True):
    """The keys of format 1's `[fit]`."""

    kernel_efficiency: Share = 1.0
    layer_overhead_cycles: Natural = 0
    ddr_efficiency: Share = 1.0


class _OldTables(Record, frozen=True):
    fit: _OldFit


class _DeviceFile(Device, frozen=True):
    fit: _OldFit = _OldFit()
    base: str = ""
    """A built-in device that supplies whatever the file leaves out."""
    ips: tuple[str, ...] = ()


@dataclass(frozen=True)
class DeviceEntry:
    device: Device
    ips: tuple[str, ...]
    """Its IPs, written as `O00_A304_M3`. The first is the default."""


def load_device(name_or_path: str | Path, progress: Progress | None = None) -> DeviceEntry:
    """A built-in device by its name, or the one that a TOML file describes. AMD also writes `ve2-NAME`."""
    if isinstance(name_or_path, Path) or name_or_path.lower().endswith(".toml"):
        return _device_entry(read_toml(Path(name_or_path)), Path(name_or_path), progress or Progress())
    refuse_other_architecture(name_or_path)
    return _built_in(choose(re.sub(r"(?i)^ve2-", "", name_or_path), DEVICE_NAMES, "device"))


def short_ip_name(first_column: int, tiles: int, ddr_memories: int) -> str:
    return f"O{first_column:02d}_A{tiles:03d}_M{ddr_memories}"


def refuse_other_architecture(name: str) -> None:
    if _OTHER_ARCHITECTURE.match(name):
        raise MapperError(
            f"{name.split('_')[0].upper()} is another architecture, without memory tiles, and is not supported. "
            f"Choose an IP of {', '.join(DEVICE_NAMES)}: `mapper ips` lists them."
        )


@functools.cache
def _built_in(name: str) -> DeviceEntry:
    path = DATA_DIRECTORY / f"{name.lower()}.toml"
    table, fit_path = read_toml(path), DATA_DIRECTORY / "fits" / path.name
    if fit_path.exists():  # scripts/fit_devices writes it.
        fit = read_toml(fit_path)
        table = _overlay({key: fit[key] for key in ("profile", "evidence")}, table)
    return _device_entry(table, path, Progress())


def _device_entry(written: dict[str, Any], path: Path, progress: Progress) -> DeviceEntry:
    table = match_keys(_without_retired_keys(written, path, progress), _DeviceFile, str(path))
    if "fit" in table:
        convert({"fit": table["fit"]}, _OldTables, str(path))
        progress.warn(
            f"{path}: [fit] stood for costs that are now counted one by one, so it makes times too long. "
            "Remove it, or run mapper calibrate."
        )
    table = migrate_fit(table)
    defaults = {}
    if "base" in table:
        base = choose(str(table["base"]), DEVICE_NAMES, f"base device in {path}:")
        defaults = msgspec.to_builtins(_built_in(base).device)
        # Under its base's name, a changed device would pass for the real one.
        del defaults["name"]
        if table.get("name") == defaults["evidence"]["device"]:
            defaults["evidence"]["device"] = f"the built-in {table['name']}"
        defaults["host"] |= _lost_evidence(table.get("host"), defaults["host"])
    elif "core" not in table:
        raise MapperError(f'{path} does not describe a whole device. Add `base = "VE2802"`, or give every key.')
    control = table.get("control")
    if isinstance(control, dict) and "controllers" in control:
        what = f"control.controllers in {path}:"
        control["controllers"] = choose(str(control["controllers"]), _CONTROLLER_LAYOUTS, what)
    described = convert(_overlay(defaults, table), _DeviceFile, str(path))
    device = Device(**{name: getattr(described, name) for name in Device.__struct_fields__})
    if fault := device_fault(device):
        raise MapperError(f"{path}: {fault}. Correct that key.")
    whole = short_ip_name(0, device.columns * device.compute_rows, device.ddr.memories)
    return DeviceEntry(device, described.ips or (whole,))


def _lost_evidence(own: object, base: dict[str, Any]) -> dict[str, Any]:
    """The base's timings say nothing of a host with other costs."""
    if isinstance(own, dict) and any(own.get(key, base[key]) != base[key] for key in Host.cost_names()):
        return {"name": "custom host", "timings": 0, "error_factor": max(base["error_factor"], Host().error_factor)}
    return {}


def _without_retired_keys(table: dict[str, Any], path: Path, progress: Progress) -> dict[str, Any]:
    kept, retired = dict(table), []
    for name, keys in table.items():
        if plain_spelling(name) == "overheads" and isinstance(keys, dict):
            kept[name] = {key: value for key, value in keys.items() if plain_spelling(key) not in RETIRED_OVERHEADS}
            retired += [f"{name}.{key}" for key in keys if key not in kept[name]]
    if retired:
        verb, them = ("has", "it") if len(retired) == 1 else ("have", "them")
        progress.warn(
            f"{path}: {' and '.join(retired)} {verb} no effect any more. Controllers now pay for each write, at "
            f"write_cycles, word_cycles and token_cycles under [control]. Remove {them}, and set those if you know "
            "them."
        )
    return kept


def _overlay(below: dict[str, Any], above: dict[str, Any]) -> dict[str, Any]:
    merged = below | above
    for key, value in above.items():
        if isinstance(value, dict) and isinstance(below.get(key), dict):
            merged[key] = below[key] | value
    return merged
