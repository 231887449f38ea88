"""Times measured on boards, to which the simulator's constants are fitted."""

import re
from pathlib import Path

from mapper.errors import MapperError
from mapper.io.user_files import choose
from mapper.io.user_tables import COULD_BE_THOUSANDS, read_table, whole_number
from mapper.target.catalogue import resolve_target
from snapshot_format.record import Record

FIELDS = ("model", "ip", "batch", "strategy", "ms", "use")
_HEADINGS = {name: name for name in FIELDS} | dict.fromkeys(("latencyms", "timems"), "ms")
_STRATEGIES = ("data_parallel", "tensor_parallel")
_USES = ("fit", "tie-breaker", "check")


class BoardTiming(Record, frozen=True):
    """The NPU's time for one INT8 batch. A `check` row is only reported."""

    model: str
    ip: str
    batch: int
    strategy: str
    ms: float
    use: str


def read_board_timings(path: Path) -> list[BoardTiming]:
    delimiter, rows = read_table(path, FIELDS, _HEADINGS)
    timings = []
    for line, cells in rows:
        try:
            timings.append(_timing(cells, delimiter))
        except (ValueError, MapperError) as error:
            raise MapperError(f"{path}, line {line}: {error}") from None
    if not any(timing.use == "fit" for timing in timings):
        raise MapperError(f"{path} has no row whose use is fit. Add one for each timing that the constants must match.")
    return timings


def _timing(cells: tuple[str, ...], delimiter: str) -> BoardTiming:
    model, ip, batch, strategy, ms, use = cells
    if not model:
        raise ValueError("the model is empty. Give its file's name, without .onnx.")
    if not (samples := whole_number(batch, "batch")):
        raise ValueError("the batch is 0. Give the samples that the time is for.")
    resolve_target(ip)
    return BoardTiming(
        model.removesuffix(".onnx"),
        ip,
        samples,
        choose(strategy, _STRATEGIES, "strategy"),
        _milliseconds(ms, delimiter),
        choose(use, _USES, "use"),
    )


def _milliseconds(cell: str, delimiter: str) -> float:
    plain = re.sub(r"\s*ms$", "", cell, flags=re.IGNORECASE)
    if COULD_BE_THOUSANDS.fullmatch(plain) and ("," in plain or delimiter == ";"):
        raise ValueError(f"{cell!r} could have decimals or a thousands separator. Write other than three decimals.")
    is_number = re.fullmatch(r"\+?(\d{1,9}([.,]\d*)?|[.,]\d+)([eE][+-]?\d{1,2})?", plain)
    if not is_number or not (value := float(plain.replace(",", "."))):
        raise ValueError(f"the time is {cell!r}. Write milliseconds above 0, such as 2.56.")
    return value
