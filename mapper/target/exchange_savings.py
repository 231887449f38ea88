"""What a cheaper exchange would save, in words."""

from collections.abc import Mapping
from typing import Final

from snapshot_format.manifest import EXCHANGES, Exchange

LEAST_SAVING: Final = 0.05
"""Of a time, from which an exchange is worth naming."""


def exchange_savings(end_to_end_ms: Mapping[Exchange, float], own: Exchange) -> str:
    """What each exchange after `own` would give, if it is clearly faster than the one before. It may be empty."""
    savings, last_ms = [], end_to_end_ms[own]
    for exchange in EXCHANGES[EXCHANGES.index(own) + 1 :]:
        if (ms := end_to_end_ms[exchange]) < last_ms * (1 - LEAST_SAVING):
            savings.append(f"{exchange} gives {ms:,.2f} ms ({end_to_end_ms[own] / ms:.1f}x as fast)")
            last_ms = ms
    return f"--exchange {', '.join(savings)}" if savings else ""
