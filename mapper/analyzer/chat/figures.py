"""Finds the numbers in a language model's reply that it did not get from a query."""

import re
from collections.abc import Iterable
from typing import Final

_NUMBER: Final = re.compile(r"(?<![\w.])(\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.(\d+))?(?:e([-+]?\d{1,2})(?!\d))?", re.ASCII)
_LIST_MARKER: Final = re.compile(r"^\s*\d{1,2}[.)]\s", re.MULTILINE)


def unsupported_figures(reply: str, sources: Iterable[str]) -> tuple[str, ...]:
    """Those that no number of the sources gives, rounded to the digits shown. Signs and units go unchecked."""
    known = {_value(found) for source in sources for found in _NUMBER.finditer(source)}
    unknown = (
        found[0]
        for found in _NUMBER.finditer(_LIST_MARKER.sub("", reply))
        for value, step in [(_value(found), 10.0 ** (int(found[3] or 0) - len(found[2] or "")))]
        if not any(abs(value - each) <= 0.5001 * step for each in known)
    )
    return tuple(dict.fromkeys(unknown))


def _value(found: re.Match[str]) -> float:
    return float(found[0].replace(",", ""))
