"""The simulator has the last word among a strategy's outlines."""

from mapper.placement.context import Context
from mapper.placement.sketch import Sketch

DEEP_PREFETCH = 64
"""In effect, as far ahead as L2 has room."""


class Finalists:
    """`best` is always a legal Plan."""

    def __init__(self, context: Context, first: Sketch) -> None:
        self._context = context
        self.best = context.complete(first)

    @property
    def cycles(self) -> float:
        return self._context.evaluate(self.best)

    def add(self, sketch: Sketch) -> None:
        self._context.progress.step("Simulating the finalists")
        self.best = min(self.best, self._context.complete(sketch), key=self._context.evaluate)
