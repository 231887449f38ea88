"""The options that the zoo adds to those of a compile. Each is a flag, and a key of the manifest."""

# ruff: noqa: RUF009 (`option` returns a field)

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Final

from mapper.errors import MapperError
from mapper.options.declaration import OptionGroup, option
from mapper.options.parsers import float_or_nan, path
from mapper.tools.figures import apart, host_advice
from mapper.tools.zoo.results import Miss, Passed

_MEMORY: Final = re.compile(r"(\d{1,12}(?:\.\d+)?) *(?:([MGT])i?B?)?", re.IGNORECASE | re.ASCII)
_MB_IN: Final = {"M": 1, "G": 1 << 10, "T": 1 << 20}


def _positive(value: object, unit: str) -> float:
    if not 0 < (number := float_or_nan(str(value))) < math.inf:
        raise MapperError(f"{value!r} cannot be used. Give a number of {unit} above 0, with no unit.")
    return number


def _decibels(value: object) -> float:
    if not math.isfinite(number := float_or_nan(str(value))):
        raise MapperError(f"{value!r} cannot be used. Give a number of dB, with no unit.")
    return number


def _share(value: object) -> float:
    text = str(value).strip()
    share = float_or_nan(text[:-1]) / 100 if text.endswith("%") else float_or_nan(text)
    if not 0 <= share <= 1:
        raise MapperError(f'{value!r} cannot be used. Give a share from 0 to 1, as in 0.95, or "95%".')
    return share


def _megabytes(value: object) -> float:
    found = _MEMORY.fullmatch(str(value).strip())
    if found is None or not float(found[1]):
        raise MapperError(f"{value!r} cannot be used. Give a number of MB, or a size such as 4G.")
    return float(found[1]) * _MB_IN[(found[2] or "M").upper()]


@dataclass(frozen=True)
class Evaluation(OptionGroup):
    data: Path | None = option(None, path, "DATA", "Measure every model's SQNR on this.", name="evaluation")
    labels: Path | None = option(None, path, "FILE", "Its true classes, for top-1.", other_flag="--gold")
    class_names: Path | None = option(None, path, "FILE", "If those are names: one a line, in order.")


@dataclass(frozen=True)
class Limits(OptionGroup):
    """A job's process is stopped when it passes one."""

    timeout_s: float = option(
        1800.0, partial(_positive, unit="seconds"), "S", "A job's time limit.", name="job_timeout"
    )
    memory_mb: float = option(8192.0, _megabytes, "MB", "A job's memory limit; 4G is read too.", name="job_memory")


@dataclass(frozen=True)
class Requirements(OptionGroup):
    """What a job's result must meet, with or without a baseline."""

    max_latency_ms: float | None = option(
        None, partial(_positive, unit="ms"), "MS", "Fail a job that is slower, end to end."
    )
    min_sqnr: float | None = option(None, _decibels, "DB", "Fail a job with a lower SQNR; auto and mixed aim at it.")
    min_npu_share: float | None = option(None, _share, "SHARE", "Fail a job with fewer MACs on the NPU: 0 to 1.")
    min_top1: float | None = option(None, _share, "SHARE", "Fail a job with a lower top-1: 0 to 1.")

    def misses(self, result: Passed) -> Iterator[Miss]:
        """A limit on a figure that was not measured is missed too."""
        if self.max_latency_ms is not None:
            yield from _latency_misses(result, self.max_latency_ms)
        if self.min_sqnr is not None:
            yield from _sqnr_misses(result, self.min_sqnr)
        if self.min_npu_share and result.uncounted_nodes:
            name = result.uncounted_nodes[0].name
            yield Miss("min_npu_share", f"the MACs of {name!r} cannot be counted, so min_npu_share cannot be checked")
        else:
            yield from _share_misses(
                "min_npu_share", "the NPU's share of the MACs", result.npu_share, self.min_npu_share
            )
        yield from _share_misses("min_top1", "top-1", result.top1, self.min_top1)


def _latency_misses(result: Passed, most_ms: float) -> Iterator[Miss]:
    if not result.npu_subgraphs:
        yield Miss("max_latency_ms", "nothing runs on the NPU, so there is no latency for max_latency_ms")
    elif (found_ms := result.judged_ms or result.latency_ms) > most_ms:
        found, limit = apart(found_ms, most_ms, 4)
        message = (
            f"the latency is {found} ms end to end with {result.exchange} tensors, over its max_latency_ms of {limit}"
        )
        advice = host_advice(result)
        yield Miss("max_latency_ms", f"{message}. {advice.rstrip('.')}" if advice else message)


def _sqnr_misses(result: Passed, least_db: float) -> Iterator[Miss]:
    found_db, data = (
        (result.calibration_sqnr_db, "calibration") if result.sqnr_db is None else (result.sqnr_db, "evaluation")
    )
    if found_db is None:
        yield Miss("min_sqnr", "no SQNR was measured, so its min_sqnr cannot be checked. Give it evaluation data")
    elif found_db < least_db:
        found, limit = apart(found_db, least_db, 3)
        yield Miss("min_sqnr", f"the SQNR on its {data} data is {found} dB, under its min_sqnr of {limit}")


def _share_misses(key: str, what: str, share: float | None, least: float | None) -> Iterator[Miss]:
    if least is None:
        return
    if share is None:
        yield Miss(key, f"{what} was not measured, so its {key} cannot be checked. Give it evaluation data and labels")
    elif share < least - 1e-12:
        found, limit = apart(100 * share, 100 * least, 4)
        yield Miss(key, f"{what} is {found}%, under its {key} of {limit}%")
