"""The AI Engine views of `--metrics`, under the names of AMD's metric sets."""

from collections.abc import Iterable
from typing import Final

from mapper.errors import MapperError
from mapper.io.user_files import choose
from snapshot_format.details.profile import Profile

METRICS: Final = {
    "heat_map": ("active_cycles", "stalled_cycles", "idle_cycles"),
    "stalls": ("stream_stall_cycles", "lock_stall_cycles"),
    "execution": ("vector_cycles", "load_cycles", "store_cycles", "setup_cycles"),
    "dma_locks": ("s2mm_lock_cycles", "mm2s_lock_cycles"),
    "dma_stalls_s2mm": ("s2mm_stall_cycles",),
    "dma_stalls_mm2s": ("mm2s_stall_cycles",),
    "read_bandwidths": ("l2_read_bytes",),
    "write_bandwidths": ("l2_write_bytes",),
    "input_bandwidths": ("interface_input_bytes",),
    "output_bandwidths": ("interface_output_bytes",),
    "packets": ("packets_sent", "packets_received"),
}
"""Each view's fields of ColumnProfile."""
_LEFT_OUT: Final = {"conflicts": "memory bank conflicts", "floating_point": "floating-point exceptions"}


def parse_metrics(words: Iterable[str]) -> tuple[str, ...]:
    """Each word is `all`, or names joined by commas."""
    chosen: list[str] = []
    for word in (part.strip() for each in words for part in each.split(",")):
        if left_out := _LEFT_OUT.get(word.lower().replace("-", "_")):
            raise MapperError(f"the simulator does not model {left_out}. Choose from: {', '.join(METRICS)}.")
        name = choose(word, (*METRICS, "all"), "metric")
        chosen += METRICS if name == "all" else [name]
    return tuple(dict.fromkeys(chosen))


def metric_rows(profile: Profile, metrics: Iterable[str], clock_mhz: float) -> list[dict[str, object]]:
    """A row a column. Bytes also appear as MB/s over the whole latency."""
    fields = [field for name in metrics for field in METRICS[name]]
    rows = []
    for column in profile.columns:
        row: dict[str, object] = {"column": column.column}
        for field in fields:
            row[field] = value = getattr(column, field)
            if field.endswith("_bytes"):
                row[field.removesuffix("bytes") + "mb_s"] = round(value * clock_mhz / max(profile.cycles, 1), 2)
        rows.append(row)
    return rows
