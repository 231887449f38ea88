"""What a model asks of its IP."""

import math
from typing import NamedTuple


class ModelDemand(NamedTuple):
    samples_per_s: float | None = None
    latency_ms: float | None = None

    @property
    def is_given(self) -> bool:
        return self != ModelDemand()

    def allowed_ms(self, batch: int) -> float:
        """The longest time from batch to batch that meets it."""
        by_rate = 1e3 * batch / self.samples_per_s if self.samples_per_s else math.inf
        return min(by_rate, self.latency_ms or math.inf)


class Goal(NamedTuple):
    """A model's score is its allowed time over its time.

    A division must give every hard goal a score of 1, and is as good as the least score of the others.
    """

    demand: ModelDemand
    is_hard: bool = False
