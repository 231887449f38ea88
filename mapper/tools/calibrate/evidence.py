"""What a fit's timings and left-out errors say of the next time that the device is asked for."""

import math
import statistics
from collections import defaultdict
from collections.abc import Sequence
from typing import Final, NamedTuple

from msgspec.structs import astuple, replace

from snapshot_format.target import Evidence, Leanings

_REPEAT_DEVIATION: Final = 0.15
"""Of a time's logarithm. Repeats of one network, by other people or on other days, differ by 10% to 30%."""
_REPEAT_FAMILIES: Final = 2
"""That counts as much as so many families, so that a few lucky ones cannot make a range narrow."""
_NINE_IN_TEN: Final = statistics.NormalDist().inv_cdf(0.95)


class Witness(NamedTuple):
    """One fitted row."""

    family: str
    left_out_ratio: float
    leanings: Leanings


def evidence_of(witnesses: Sequence[Witness], device_name: str, before: Evidence) -> Evidence:
    squares: dict[str, list[float]] = defaultdict(list)
    for witness in witnesses:
        squares[witness.family].append(math.log(witness.left_out_ratio) ** 2)
    all_squares = [*map(statistics.fmean, squares.values()), *[_REPEAT_DEVIATION**2] * _REPEAT_FAMILIES]
    error_factor = math.exp(_NINE_IN_TEN * math.sqrt(statistics.fmean(all_squares)))
    shares = zip(*(astuple(witness.leanings) for witness in witnesses), strict=True)
    means = (round(statistics.fmean(each), 3) for each in shares)
    return replace(
        before,
        device=device_name,
        timings=len(witnesses),
        error_factor=round(min(error_factor, 1000), 2),
        leanings=Leanings(**dict(zip(Leanings.__struct_fields__, means, strict=False))),
    )
