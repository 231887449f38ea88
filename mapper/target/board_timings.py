"""Times measured on boards, to which the simulator's constants are fitted."""

import math
from pathlib import Path

from mapper.errors import MapperError
from mapper.io.user_files import choose
from mapper.io.user_tables import decimal_number, read_table, whole_number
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
    table = read_table(path, FIELDS, _HEADINGS)
    decimal_mark = table.decimal_mark(FIELDS.index("ms"), "ms")
    timings = table.records(lambda cells: _timing(cells, decimal_mark))
    if not any(timing.use == "fit" for timing in timings):
        raise MapperError(f"{path} has no row whose use is fit. Add one for each timing that the constants must match.")
    return timings


def _timing(cells: list[str], decimal_mark: str) -> BoardTiming:
    model, ip, batch, strategy, ms, use = cells
    if not model:
        raise MapperError("the model is empty. Give its file's name, without .onnx.")
    if not (samples := whole_number(batch, "batch")):
        raise MapperError("the batch is 0. Give the samples that the time is for.")
    resolve_target(ip)
    if not 0 < (time_ms := decimal_number(ms, "ms", decimal_mark)) < math.inf:
        raise MapperError(f"the time is {ms!r}. Write milliseconds above 0, such as 2{decimal_mark}56.")
    strategy, use = choose(strategy, _STRATEGIES, "strategy"), choose(use, _USES, "use")
    return BoardTiming(model.removesuffix(".onnx"), ip, samples, strategy, time_ms, use)
