"""What a job makes, as one zip file. It is a cache entry, and what a cluster's worker sends back."""

import io
import zipfile
import zlib
from collections.abc import Mapping
from typing import Final, NamedTuple

import msgspec

from mapper.tools.zoo.results import Passed

_RESULT, _PAGE, _SECONDS, _SNAPSHOT = "result.json", "analyzer.html", "seconds.txt", "snapshot/"
_DAMAGE: Final = (zipfile.BadZipFile, zlib.error, msgspec.MsgspecError, LookupError, ValueError, EOFError, RuntimeError)


class Bundle(NamedTuple):
    result: Passed
    snapshot: Mapping[str, bytes]
    page: bytes | None
    duration_s: float
    """How long the job took, on the clock of the machine that ran it."""


def pack(bundle: Bundle) -> bytes:
    members = {_RESULT: msgspec.json.encode(bundle.result), **({_PAGE: bundle.page} if bundle.page else {})}
    members[_SECONDS] = repr(bundle.duration_s).encode()
    members |= {_SNAPSHOT + name: data for name, data in bundle.snapshot.items()}
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, data in members.items():
            method = zipfile.ZIP_STORED if name.endswith((".weights", ".data")) else zipfile.ZIP_DEFLATED
            archive.writestr(zipfile.ZipInfo(name), data, method, compresslevel=1)
    return packed.getvalue()


def unpack(data: bytes) -> Bundle | None:
    """None if it is damaged."""
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            members = {each.filename: archive.read(each) for each in archive.infolist()}
        result, page = msgspec.json.decode(members.pop(_RESULT), type=Passed), members.pop(_PAGE, None)
        duration_s = float(members.pop(_SECONDS))
    except _DAMAGE:
        return None
    snapshot = {name.removeprefix(_SNAPSHOT): data for name, data in members.items()}
    is_flat = all(name.replace(".", "", 1).isidentifier() for name in snapshot)
    return Bundle(result, snapshot, page, duration_s) if snapshot and is_flat else None
