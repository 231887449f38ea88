"""The device file that a calibration writes."""

from collections.abc import Iterable
from typing import Any

import msgspec

from mapper.io.output_kinds import CALIBRATED_DEVICE_MARK
from mapper.target import DEVICE_NAMES, load_device
from mapper.target.devices import short_ip_name
from snapshot_format.target import Device, Target


def device_toml(device: Device, targets: Iterable[Target], base: Device) -> bytes:
    """From a built-in `base`, only what a fit sets. From any other, the whole device, so that it stands alone."""
    whole: dict[str, Any] = msgspec.to_builtins(device)
    is_built_in = base.name in DEVICE_NAMES and load_device(base.name).device == base
    ips = (short_ip_name(each.first_column, each.columns * device.compute_rows, each.ddr_memories) for each in targets)
    table = {"name": device.name, "ips": list(dict.fromkeys(ips))}
    if is_built_in:
        fitted = {
            "ddr": {"efficiency": device.ddr.efficiency},
            "profile": whole["profile"],
            "evidence": whole["evidence"],
        }
        fitted |= {"host": whole["host"]} if device.host != base.host else {}
        return CALIBRATED_DEVICE_MARK + msgspec.toml.encode({"base": base.name} | table | fitted)
    return CALIBRATED_DEVICE_MARK + msgspec.toml.encode(table | whole)
