"""The absolute limits that a job must meet, with or without a baseline."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from mapper.errors import MapperError
from mapper.tools.figures import apart
from mapper.tools.zoo.results import Miss, Passed


@dataclass(frozen=True)
class Requirements:
    """Each field has its key's name. Shares are from 0 to 1."""

    max_latency_ms: float | None = None
    min_sqnr: float | None = None
    min_npu_share: float | None = None
    min_top1: float | None = None

    def with_value(self, name: str, value: object, origin: str) -> "Requirements":
        text = str(value).strip()
        is_share = name in ("min_npu_share", "min_top1")
        try:
            number = float(text[:-1]) / 100 if is_share and text.endswith("%") else float(text)
        except ValueError:
            number = math.nan
        if is_share and not 0 <= number <= 1:
            raise MapperError(f'{origin}: {value!r} cannot be used. Give a share from 0 to 1, as in 0.95, or "95%".')
        if not math.isfinite(number) or (name == "max_latency_ms" and number <= 0):
            wanted = "a number of dB" if name == "min_sqnr" else "a number of ms above 0"
            raise MapperError(f"{origin}: {value!r} cannot be used. Give {wanted}, with no unit.")
        return replace(self, **{name: number})

    def misses(self, result: Passed) -> Iterator[Miss]:
        """A limit on a figure that was not measured is missed too."""
        if self.max_latency_ms is not None:
            if not result.npu_subgraphs:
                yield Miss("max_latency_ms", "nothing runs on the NPU, so there is no latency for max_latency_ms")
            elif result.latency_ms > self.max_latency_ms:
                found, limit = apart(result.latency_ms, self.max_latency_ms, 4)
                yield Miss("max_latency_ms", f"the latency is {found} ms, over its max_latency_ms of {limit}")
        if self.min_sqnr is not None:
            yield from _sqnr_misses(result, self.min_sqnr)
        yield from _share_misses("min_npu_share", "the NPU's share of the MACs", result.npu_share, self.min_npu_share)
        yield from _share_misses("min_top1", "top-1", result.top1, self.min_top1)


def _sqnr_misses(result: Passed, least_db: float) -> Iterator[Miss]:
    found_db, data = (
        (result.calibration_sqnr_db, "calibration") if result.sqnr_db is None else (result.sqnr_db, "evaluation")
    )
    if found_db is None:
        yield Miss("min_sqnr", "no SQNR was measured, so its min_sqnr cannot be judged. Give it evaluation data")
    elif found_db < least_db:
        found, limit = apart(found_db, least_db, 3)
        yield Miss("min_sqnr", f"the SQNR on its {data} data is {found} dB, under its min_sqnr of {limit}")


def _share_misses(key: str, what: str, share: float | None, least: float | None) -> Iterator[Miss]:
    if least is None:
        return
    if share is None:
        yield Miss(key, f"{what} was not measured, so its {key} cannot be judged. Give it evaluation data and labels")
    elif share < least - 1e-12:
        found, limit = apart(100 * share, 100 * least, 4)
        yield Miss(key, f"{what} is {found}%, under its {key} of {limit}%")
