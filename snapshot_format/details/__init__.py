"""details.json: all that the profile and the analyzer know of a compile."""

from pathlib import Path
from typing import Final, Literal

import msgspec

from snapshot_format.details.graph import OnnxNode
from snapshot_format.details.links import broken_link
from snapshot_format.details.partition import Partition
from snapshot_format.details.profile import Profile
from snapshot_format.errors import DamagedSnapshotError, SnapshotError
from snapshot_format.files.migration import migrate_target
from snapshot_format.limits import MAX_DETAILS_BYTES
from snapshot_format.manifest import HostValue
from snapshot_format.record import Positive, Record
from snapshot_format.summary import Summary
from snapshot_format.target import Target

DETAILS_FORMAT: Final = "mapper-details"
DETAILS_VERSION: Final = 3


class Details(Record, frozen=True, kw_only=True):
    format: Literal["mapper-details"]
    format_version: Positive
    summary: Summary
    target: Target
    inputs: tuple[HostValue, ...]
    outputs: tuple[HostValue, ...]
    nodes: tuple[OnnxNode, ...]
    partitions: tuple[Partition, ...]
    """In the order in which they run."""
    profile: Profile


class _Header(msgspec.Struct):
    format: object = None
    format_version: object = None


def encode_details(details: Details) -> bytes:
    return msgspec.json.encode(details) + b"\n"


def decode_details(data: bytes, name: str) -> Details:
    """Checks every type and index. `name` stands for the file in messages."""
    try:
        header = msgspec.json.decode(data, type=_Header)
        _check_header(header, name)
        if header.format_version == 1:
            details = msgspec.convert(migrate_target(msgspec.json.decode(data)), Details)
        else:
            details = msgspec.json.decode(data, type=Details)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise _damaged(name, str(error)) from None
    if fault := broken_link(details.nodes, details.partitions, details.profile):
        raise _damaged(name, fault)
    return details


def read_details(path: Path | str) -> Details:
    """Reads a snapshot's details.json or a dump's. Raises SnapshotError for a damaged or newer one."""
    path = Path(path)
    try:
        if path.exists() and not path.is_file():
            raise SnapshotError(f"{path} is not a file. Name a details.json.")
        if path.stat().st_size > MAX_DETAILS_BYTES:
            raise SnapshotError(f"{path} is over {MAX_DETAILS_BYTES >> 20} MB. Check that it is a details.json.")
        data = path.read_bytes()
    except OSError as error:
        raise SnapshotError(f"cannot read {path}: {error.strerror}. Check the path.") from None
    return decode_details(data, str(path))


def _check_header(header: _Header, name: str) -> None:
    if header.format != DETAILS_FORMAT:
        raise SnapshotError(f"{name} is not a details.json of mapper. `mapper compile` writes one into each snapshot.")
    if isinstance(header.format_version, int) and header.format_version > DETAILS_VERSION:
        raise SnapshotError(
            f"{name} has format version {header.format_version}, and this mapper reads up to {DETAILS_VERSION}. "
            "Upgrade mapper."
        )


def _damaged(name: str, fault: str) -> SnapshotError:
    return DamagedSnapshotError(f"{name} is damaged: {fault}. Compile the model again.")
