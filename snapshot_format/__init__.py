"""The records and files of a snapshot. `load(path)` reads and validates one."""

import importlib
from typing import TYPE_CHECKING, Any

from snapshot_format.errors import SnapshotError

if TYPE_CHECKING:
    from snapshot_format.files.reading import load
    from snapshot_format.snapshot import Snapshot

__all__ = ["Snapshot", "SnapshotError", "load"]

_HOMES = {"load": "snapshot_format.files.reading", "Snapshot": "snapshot_format.snapshot"}


def __getattr__(name: str) -> Any:
    # Imported when first used, so that importing one record does not import them all.
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)
