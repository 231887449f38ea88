"""From the documents of format 1 to those of today, before they become records.

A document may be damaged. Whatever lacks the expected shape passes unchanged, for the record's types to refuse.
"""

from typing import Any, Final

RETIRED_OVERHEADS: Final = ("l2_transfer_cycles", "kernel_call_cycles")
"""Format 1's flat costs for the work that `Device.control` now prices."""

_NO_SPILLS: Final = {"name": "fit", "spill_passes": 0.0, "spill_transfers_per_mb": 0.0}
_OLD_TRANSFER_FIELDS: Final = 7
_TRANSFER_CHANNELS: Final = 2


def migrate_target(document: Any) -> Any:
    """A manifest or a details.json, whose device loses the retired overheads. New fields have defaults."""
    match document:
        case {"target": {"device": {"overheads": dict(overheads)} as device} as target}:
            kept = {key: value for key, value in overheads.items() if key not in RETIRED_OVERHEADS}
            return {**document, "target": {**target, "device": migrate_fit({**device, "overheads": kept})}}
    return document


def migrate_fit(device: dict[str, Any]) -> dict[str, Any]:
    """Format 1's `fit` held both the DDR's efficiency and what is now the profile."""
    ddr, profile = device.get("ddr", {}), device.get("profile", {})
    if not all(isinstance(table, dict) for table in (device.get("fit"), ddr, profile)):
        return device
    fit = dict(device["fit"])
    efficiency = {"efficiency": fit.pop("ddr_efficiency")} if "ddr_efficiency" in fit else {}
    rest = {key: value for key, value in device.items() if key != "fit"}
    return rest | {"ddr": efficiency | ddr, "profile": _NO_SPILLS | fit | profile}


def migrate_program(document: Any) -> Any:
    """A program whose transfers lack their two channel numbers. It gains no control."""
    match document:
        case {"instructions": [*instructions]}:
            return {**document, "instructions": [_without_channels(each) for each in instructions]}
    return document


def _without_channels(instruction: Any) -> Any:
    match instruction:
        case ["transfer", *_] if len(instruction) == _OLD_TRANSFER_FIELDS:
            return instruction[:-_TRANSFER_CHANNELS]
    return instruction
