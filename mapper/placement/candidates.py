"""Simulates a strategy's candidate Sketches, and keeps the fastest Plan."""

import contextlib
from collections import Counter

from mapper.errors import MapperError
from mapper.placement.context import Context
from mapper.placement.sketch import Sketch

DEEP_PREFETCH = 64
"""In effect, as far ahead as L2 has room."""


class Candidates:
    """`best` is always a legal Plan."""

    def __init__(self, context: Context, first: Sketch) -> None:
        self._context = context
        self.best = context.complete(first)

    @property
    def cycles(self) -> float:
        return self._context.evaluate(self.best)

    def add(self, sketch: Sketch, overflows: Counter[str] | None = None) -> None:
        """A Sketch that cannot be made legal just drops out."""
        self._context.progress.step("Simulating the candidates")
        with contextlib.suppress(MapperError):
            self.best = min(self.best, self._context.complete(sketch, overflows), key=self._context.evaluate)
