"""A table of times measured on boards."""

import math
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Final

from mapper.errors import MapperError
from mapper.io.user_files import choose
from mapper.io.user_tables import decimal_number, read_table, whole_number
from mapper.options.parsers import device_file
from mapper.progress import Progress
from mapper.target import resolve_target
from snapshot_format.target import Target

MAX_ROWS: Final = 200
_SUFFIX: Final = ".onnx"
NEEDED: Final = ("model", "ip", "batch", "ms")
SUBJECT_COLUMNS: Final = ("precision", "family", "use")
_OPTIONAL: Final = ("host_ms", "strategy", "exchange", *SUBJECT_COLUMNS)
HEADINGS: Final = (
    {name.replace("_", ""): name for name in (*NEEDED, *_OPTIONAL)}
    | dict.fromkeys(("latencyms", "timems", "measuredms", "npums"), "ms")
    | {"network": "model", "batchsize": "batch"}
)
_STRATEGIES: Final = ("data_parallel", "tensor_parallel")
_PRECISIONS: Final = ("int8", "bf16")
_USES: Final = ("fit", "tie-breaker", "check")


@dataclass(frozen=True)
class Subject:
    """What a row is a time of."""

    model: str
    file_name: str
    target: Target
    device_file: Path | None
    batch: int
    precision: str
    family: str
    """Rows that are left out together."""
    is_fitted: bool
    """If not, it is only reported."""


@dataclass(frozen=True)
class BoardTiming(Subject):
    npu_ms: float
    strategy: str


def read_timings(path: Path, progress: Progress) -> list[BoardTiming]:
    """The NPU's rows: all but those that have an exchange and no `ms`."""
    table = read_table(path, NEEDED, HEADINGS, _OPTIONAL)
    if not 1 <= len(table.rows) <= MAX_ROWS:
        raise MapperError(f"{path} has {len(table.rows)} timings. Give from 1 to {MAX_ROWS}.")
    marks = (table.decimal_mark(NEEDED.index("ms"), "ms"), table.decimal_mark(len(NEEDED), "ms"))
    subject_of = subject_reader(path, progress)

    def timing(values: list[str]) -> BoardTiming | None:
        cells = dict(zip((*NEEDED, *_OPTIONAL), values, strict=True))
        if cells["exchange"] and not cells["ms"]:
            return None
        if cells["exchange"] and not cells["host_ms"]:
            raise MapperError("it has an exchange, but no host_ms. Give the host's part of ms, or leave ms empty.")
        return BoardTiming(
            **vars(subject_of(cells)),
            npu_ms=_npu_ms(cells["ms"], cells["host_ms"], marks),
            strategy=choose(cells["strategy"] or _STRATEGIES[0], _STRATEGIES, "strategy"),
        )

    return [each for each in table.records(timing) if each]


def subject_reader(path: Path, progress: Progress) -> Callable[[Mapping[str, str]], Subject]:
    """It takes a row's cells by column, and resolves each IP once."""
    targets: dict[str, Target] = {}

    def subject(cells: Mapping[str, str]) -> Subject:
        model, ip = cells["model"], cells["ip"]
        if not model:
            raise MapperError("the model is empty. Give its ONNX file's name.")
        if not (samples := whole_number(cells["batch"], "batch")):
            raise MapperError("the batch is 0. Give the samples that the time is for.")
        own_file = device_file(ip)
        if ip not in targets:
            targets[ip] = resolve_target(path.parent / ip if own_file else ip, progress)
        file_name = os.path.normpath(model if model.lower().endswith(_SUFFIX) else model + _SUFFIX)
        model = file_name[: -len(_SUFFIX)]
        return Subject(
            model=model,
            file_name=file_name,
            target=targets[ip],
            device_file=own_file and path.parent / own_file,
            batch=samples,
            precision=choose(cells["precision"] or _PRECISIONS[0], _PRECISIONS, "precision"),
            family=(cells["family"] or model).casefold(),
            is_fitted=choose(cells["use"] or _USES[0], _USES, "use") != "check",
        )

    return subject


def _npu_ms(ms: str, host_ms: str, decimal_marks: tuple[str, str]) -> float:
    if not 0 < (whole_ms := decimal_number(ms, "ms", decimal_marks[0])) < math.inf:
        raise MapperError(f"the time is {ms!r}. Write milliseconds above 0, such as 2{decimal_marks[0]}56.")
    if not (npu_ms := whole_ms - decimal_number(host_ms or "0", "ms", decimal_marks[1])) > 0:
        raise MapperError(f"host_ms is {host_ms!r}. Write the host's part of the {ms} ms, or leave it empty.")
    return npu_ms
