"""The kinds of file that mapper writes, each known by its content. A later release must still know an earlier one's."""

import contextlib
import re
import zipfile
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Final

RUN_OUTPUTS_MARK: Final = b"mapper run --outputs"
"""The comment of the zip file."""

CALIBRATED_DEVICE_MARK: Final = b"# Written by mapper calibrate. Remove this line to keep it from being overwritten.\n"

CHART_MARK: Final = "mapper compare --chart"
"""What a PDF or a PNG gives as the program that made it."""

_HEAD_BYTES: Final = 4096
_MOST_PDF_BYTES: Final = 64 << 20


@dataclass(frozen=True)
class FileKind:
    writer: str
    """The command or flag, for messages."""
    is_own: Callable[[Path], bool]
    """Whether mapper wrote this file, as one of this kind."""
    may_be_own: Callable[[Path], bool] = lambda _: False
    """Whether nothing tells it from a user's. Such a file is moved aside, and never deleted."""


def _starting(writer: str, *patterns: bytes) -> FileKind:
    start = re.compile(b"|".join(patterns), re.DOTALL)

    def is_own(path: Path) -> bool:
        with path.open("rb") as file:
            return start.match(file.read(_HEAD_BYTES)) is not None

    return FileKind(writer, is_own)


_PAGE_HEAD: Final = rb'<!doctype html>\n<html lang="en"><head><meta charset="utf-8"><meta name="viewport"[^>]*><title>'

PLAN: Final = _starting("--save-plan", rb'\{"plan_format": \d+, "subgraphs": \[')
CALIBRATED_DEVICE: Final = _starting("calibrate", re.escape(CALIBRATED_DEVICE_MARK))
DETAILS: Final = _starting("--dump", rb'\{"format":"mapper-details"')
# Protobuf's fields 1 and 2: the IR version, and the producer's name.
QDQ_MODEL: Final = _starting("--export-qdq", rb"\x08.\x12\x06mapper")
TRACE: Final = _starting("--trace", rb'\{"traceEvents":\[\{"ph":"M","name":"process_name",[^}]*\(simulated\)')
PAGE: Final = _starting("analyzer", rb"<!doctype html>\n<!-- The mapper analyzer\.")
PAGE_LIBRARY: Final = _starting("zoo", rb"// Shared by the mapper analyzer's pages\.")
_DRAWN_CHART: Final = _starting(
    "--chart",
    b"(?:" + _PAGE_HEAD + rb'.*<body>)?<svg xmlns="[^"]*" role="img" width="\d+" height="\d+" viewBox="[^"]*">'
    rb'<title>[^<]*</title><rect width="100%" height="100%" fill="white"',
    rb"\x89PNG.{,64}tEXtSoftware\x00" + CHART_MARK.encode(),
)


def _is_chart(path: Path) -> bool:
    """A PDF's metadata comes after its pages."""
    with path.open("rb") as file:
        is_pdf = file.read(5) == b"%PDF-" and path.stat().st_size <= _MOST_PDF_BYTES
        return (is_pdf and f"/Creator ({CHART_MARK})".encode() in file.read()) or _DRAWN_CHART.is_own(path)


CHART: Final = FileKind("--chart", _is_chart)
MEANS_TABLE: Final = _starting("--means-csv", rb"strategy,reference,ip,batch,cases,latency_ms,")
COMPARISON_MARKDOWN: Final = _starting(
    "--markdown",
    rb"## [^\n]*\n\n\| IP \| Batch \| Strategy \|(?: Seed \|)? Latency ms \|"
    rb"(?: End to end ms \|)? Samples/s \| To bound \|",
)
TABLE: Final = _starting(
    "--csv or --dump",
    rb"network,ip,batch,precision,strategy,latency_ms,samples_per_s,lower_bound_ms,",
    rb"layer(?:,partition,onnx_nodes,kernel,|\n\Z)",
    rb"layer,column,channel,direction,[a-z_,]*mb_s,[a-z_,]*grade,low\n",
    rb"name,(?:partition,layer,operator,columns|lowest_[a-z_,]*,runs,low_runs)\b",
    rb"column,channel,direction,(?:layers,low_layers|change_percent,r,trend)\b",
    rb"first,second,layers,r,strength\n",
    rb"kind,limit,layer,stake_ms,message,advice\n",
    rb"column(?:,[a-z0-9_]+_(?:cycles|bytes|mb_s)|,packets_sent,packets_received)+\n",
)

ZOO_RESULTS: Final = _starting("zoo", rb'\s*\{\s*"format":\s*"mapper-zoo"')
ZOO_TABLE: Final = _starting("zoo", rb"job,status,network,ip,batch,precision,strategy,")
ZOO_MARKDOWN: Final = _starting("zoo", rb"## Model zoo: \d+ of \d+ jobs")
ZOO_JUNIT: Final = _starting("zoo", rb'<\?xml [^>]*>\s*<testsuites name="mapper zoo"')
ZOO_INDEX: Final = _starting("zoo", _PAGE_HEAD + rb"Model zoo: \d+ of \d+ jobs")
# Known by its name, so that a damaged one can be made again.
CACHE_ENTRY: Final = FileKind("zoo", lambda path: bool(re.fullmatch(r"[0-9a-f]{64}\.zoo\.zip", path.name)))


def side_file_of(model: Path) -> FileKind:
    """Bare weights have no mark, but the exported model beside them names them."""

    def is_own(path: Path) -> bool:
        import onnx
        from google.protobuf.message import DecodeError

        with contextlib.suppress(DecodeError):
            if model.is_file() and QDQ_MODEL.is_own(model):
                tensors = onnx.ModelProto.FromString(model.read_bytes()).graph.initializer
                return any(entry.value == f"{model.name}.data" for each in tensors for entry in each.external_data)
        return False

    return FileKind("--export-qdq", is_own)


def run_outputs(names: Collection[str]) -> FileKind:
    """`names` are the model's outputs. Release 0.1 left no mark, and wrote the same bytes as `numpy.savez`."""
    key = re.compile(rf"(?:.*/)?(?:{'|'.join(map(re.escape, names))})(?:/\d+)?\.npy", re.DOTALL)

    def is_own(path: Path) -> bool:
        with contextlib.suppress(zipfile.BadZipFile, ValueError), zipfile.ZipFile(path) as archive:
            return archive.comment == RUN_OUTPUTS_MARK
        return False

    def may_be_own(path: Path) -> bool:
        with contextlib.suppress(zipfile.BadZipFile, ValueError), zipfile.ZipFile(path) as archive:
            members = archive.infolist()
            return bool(members) and all(
                each.compress_type == zipfile.ZIP_STORED and key.fullmatch(each.filename) for each in members
            )
        return False

    return FileKind("run", is_own, may_be_own)
