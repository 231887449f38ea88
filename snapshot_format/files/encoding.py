"""Records to bytes and back: the sealed manifest, and programs."""

import hashlib
import re
from typing import Final

import msgpack
import msgspec

from snapshot_format.errors import DamagedSnapshotError, SnapshotError
from snapshot_format.files.migration import migrate_program, migrate_target
from snapshot_format.manifest import BLANK_SHA256, FORMAT_NAME, FORMAT_VERSION, MANIFEST_FILE, Manifest
from snapshot_format.program import Program
from snapshot_format.validate.manifest import manifest_fault

_OWN_SHA256: Final = re.compile(rb'"sha256":\s*"([0-9a-f]{64})"')


class _Header(msgspec.Struct):
    """What every format version keeps, so that any reader can tell which one it has."""

    format: str
    format_version: int


def damaged(name: str, fault: str) -> DamagedSnapshotError:
    return DamagedSnapshotError(f"{name} is damaged: {fault}. Copy the snapshot afresh, or compile it again.")


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def encode_manifest(manifest: Manifest) -> bytes:
    """The manifest's file, sealed with its own checksum."""
    blank = msgspec.structs.replace(manifest, sha256=BLANK_SHA256)
    text = msgspec.json.format(msgspec.json.encode(blank), indent=2) + b"\n"
    return text.replace(BLANK_SHA256.encode(), sha256(text).encode(), 1)


def decode_manifest(data: bytes) -> Manifest:
    try:
        header = msgspec.json.decode(data, type=_Header)
        if header.format != FORMAT_NAME:
            raise damaged(MANIFEST_FILE, f"its format is not {FORMAT_NAME!r}")
        if header.format_version > FORMAT_VERSION:
            doubt = "" if _is_sealed(data) else " Its checksum is wrong too, so it may be damaged instead."
            raise SnapshotError(
                f"{MANIFEST_FILE} has format version {header.format_version}, newer than the {FORMAT_VERSION} "
                f"that this mapper reads: upgrade mapper.{doubt}"
            )
        if not _is_sealed(data):
            cause = ", and its line endings were changed" if b"\r\n" in data else ""
            raise damaged(MANIFEST_FILE, f"its content does not match its checksum{cause}")
        document = msgspec.json.decode(data)
        manifest = msgspec.convert(migrate_target(document) if header.format_version == 1 else document, Manifest)
    except (msgspec.MsgspecError, UnicodeError, RecursionError) as error:
        raise damaged(MANIFEST_FILE, str(error)) from None
    if fault := manifest_fault(manifest):
        raise damaged(MANIFEST_FILE, fault)
    return manifest


def encode_program(program: Program) -> bytes:
    return msgspec.msgpack.encode(program)


def decode_program(data: bytes, name: str, format_version: int = FORMAT_VERSION) -> Program:
    try:
        # Skipping allocates nothing, and shows that every array is as long as it claims.
        walker = msgpack.Unpacker(max_buffer_size=len(data) + 1)
        walker.feed(data)
        walker.skip()
        if format_version == 1:
            return msgspec.convert(migrate_program(msgpack.unpackb(data, use_list=False)), Program)
        return msgspec.msgpack.decode(data, type=Program)
    except (ValueError, TypeError, msgpack.UnpackException, msgspec.MsgspecError, RecursionError) as error:
        raise damaged(name, str(error) or "it is not a program") from None


def _is_sealed(data: bytes) -> bool:
    own = _OWN_SHA256.search(data)
    if own is None:
        return False
    return sha256(data[: own.start(1)] + BLANK_SHA256.encode() + data[own.end(1) :]) == own[1].decode()
