"""Finds the fewest of some ranked changes that are enough."""

import bisect
from collections.abc import Callable, Sequence
from typing import TypeVar

from mapper.ir.network import Network
from mapper.quantize.budget import SEARCH_MACS, affordable_runs
from mapper.quantize.calibration.holdout import TestData

Change = TypeVar("Change")

MARGIN_DB = 2.0
"""Aimed for above a target, because other data does a little worse, and rounding falls differently on it."""
MOST_REMOVALS = 16


def fewest(
    ranked: Sequence[Change], is_enough: Callable[[Sequence[Change]], bool], network: Network, data: TestData
) -> Sequence[Change] | None:
    """Bisects for the shortest run from the top, then drops what that run does not need. None if all are too few."""
    count = bisect.bisect_left(range(len(ranked) + 1), True, lo=1, key=lambda count: is_enough(ranked[:count]))
    if count > len(ranked):
        return None
    chosen = list(ranked[:count])
    removals = min(MOST_REMOVALS, affordable_runs(network, SEARCH_MACS // 4) // len(data.executions))
    for place in reversed(range(max(0, count - 1 - removals), count - 1)):
        if is_enough(rest := chosen[:place] + chosen[place + 1 :]):
            chosen = rest
    return chosen
