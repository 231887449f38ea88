"""From an IP's name to its Target."""

import re
from pathlib import Path
from typing import Final

from mapper.errors import MapperError
from mapper.io.user_files import suggestion
from mapper.progress import Progress
from mapper.target.devices import DEVICE_NAMES, DeviceEntry, load_device, refuse_other_architecture, short_ip_name
from snapshot_format.target import Device, Target
from snapshot_format.validate.target import target_fault

DEFAULT_IP: Final = "VE2802_NPU_IP_O00_A304_M3"

_INFIX: Final = "_NPU_IP_"
_SHORT_NAME: Final = re.compile(r"O(\d{1,4})_A(\d{1,6})_M(\d{1,3})(_generic)?", re.IGNORECASE | re.ASCII)
_IN_A_FILE: Final = re.compile(r"(.*\.toml)(?::(\w*))?", re.IGNORECASE | re.DOTALL)
_AMD_NAMES: Final = {"XC2VE3858_NPU_IP_O00_A096_M5": "ve2-xc2ve3858"}
"""AMD names Gen 2 IPs by the device alone."""


def resolve_target(name_or_path: str | Path, progress: Progress | None = None) -> Target:
    """The Target for an IP's name, for `FILE.toml` (its first IP), or for `FILE.toml:O00_A032_M1`."""
    name = str(name_or_path).strip()
    if in_a_file := _IN_A_FILE.fullmatch(name):
        entry = load_device(Path(in_a_file[1]), progress)
        return _cut(entry, in_a_file[2] or entry.ips[0])
    refuse_other_architecture(name)
    spelt_out = {short.upper(): full for full, short in _AMD_NAMES.items()}.get(name.upper(), name.upper())
    device_name, _, short_name = spelt_out.partition(_INFIX)
    if device_name in DEVICE_NAMES and _SHORT_NAME.fullmatch(short_name):
        return _cut(load_device(device_name), short_name)
    raise MapperError(
        f"unknown IP {name!r}.{_nearest_listed(name)} A name has the form DEVICE_NPU_IP_Oxx_Ayyy_Mz, "
        "and `mapper ips` lists AMD's. For a device of your own, give its .toml file."
    )


def listed_targets(device: str | Path | None = None, progress: Progress | None = None) -> tuple[Target, ...]:
    """The IPs listed for one device, or for every built-in device."""
    entries = [load_device(each, progress) for each in (DEVICE_NAMES if device is None else (device,))]
    return tuple(_cut(entry, short_name) for entry in entries for short_name in entry.ips)


def make_target(device: Device, first_column: int, columns: int, ddr_memories: int, suffix: str = "") -> Target:
    """A Target under its standard name. `snapshot_format.validate.target` says whether it fits."""
    name = f"{device.name}{_INFIX}{short_ip_name(first_column, columns * device.compute_rows, ddr_memories)}{suffix}"
    return Target(_AMD_NAMES.get(name, name), device, first_column, columns, ddr_memories)


def _cut(entry: DeviceEntry, short_name: str) -> Target:
    device = entry.device
    parts = _SHORT_NAME.fullmatch(short_name.strip())
    if parts is None:
        raise MapperError(
            f"{short_name!r} is not an IP of {device.name}. Write first column, tiles and DDRs: O00_A032_M1."
        )
    first_column, tiles, memories = (int(number) for number in parts.groups()[:3])
    columns, spare_tiles = divmod(tiles, device.compute_rows)
    target = make_target(device, first_column, columns, memories, (parts[4] or "").lower())
    if spare_tiles or not columns:
        fault: str | None = f"{tiles} tiles are not whole columns of {device.compute_rows}"
    else:
        fault = target_fault(target)
    if fault:
        nearest = _nearest_that_fits(device, first_column, columns, memories)
        cure = f"The nearest that fits is {nearest.ip}." if nearest else "Correct the device's file."
        raise MapperError(f"the IP {device.name}{_INFIX}{short_name} cannot be used: {fault}. {cure}")
    return target


def _nearest_that_fits(device: Device, first_column: int, columns: int, memories: int) -> Target | None:
    columns = min(max(columns, 1), device.columns)
    memories = min(max(memories, 1), device.ddr.memories)
    offsets = sorted(range(device.columns), key=lambda offset: abs(offset - first_column))
    candidates = (make_target(device, offset, columns, memories) for offset in offsets)
    return next((target for target in candidates if target_fault(target) is None), None)


def _nearest_listed(name: str) -> str:
    names = [target.ip for target in listed_targets()]
    holding = [each for each in names if name and name.lower() in each.lower()]
    return f" Did you mean {holding[0]}?" if holding else suggestion(name, names)
