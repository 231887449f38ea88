"""What a model asks of the device."""

import math
from typing import NamedTuple


class Limit(NamedTuple):
    """`wait_ms` and a batch's end-to-end time may together take `allowed_ms`."""

    wait_ms: float
    allowed_ms: float


class ModelDemand(NamedTuple):
    samples_per_s: float | None = None
    latency_ms: float | None = None
    streams: int = 1
    """The samples that arrive together. Between such arrivals the time is even."""

    @property
    def is_given(self) -> bool:
        return bool(self.samples_per_s or self.latency_ms)

    def interval_ms(self, batch: int) -> float | None:
        """From one full batch to the next."""
        return 1e3 * batch / self.samples_per_s if self.samples_per_s else None

    def fill_wait_ms(self, batch: int) -> float:
        """The longest that a batch's first sample waits for its last. Without a rate, a batch is there at once."""
        # A batch that is no multiple of the streams may start with the last samples of an arrival.
        later_arrivals = math.ceil((batch - math.gcd(batch, self.streams)) / self.streams)
        return self.interval_ms(later_arrivals * self.streams) or 0.0

    def total_ms(self, batch: int, end_to_end_ms: float) -> float:
        """The longest time from a sample's arrival to its result."""
        return self.fill_wait_ms(batch) + self._queued_batches(batch) * end_to_end_ms

    def limits(self, batch: int) -> tuple[Limit, ...]:
        limits = [Limit(0.0, interval_ms)] if (interval_ms := self.interval_ms(batch)) else []
        if self.latency_ms:
            queued = self._queued_batches(batch)
            limits.append(Limit(self.fill_wait_ms(batch) / queued, self.latency_ms / queued))
        return tuple(limits)

    def score(self, batch: int, end_to_end_ms: float) -> float:
        """The least ratio of what is allowed to what is taken. The demand is met from 1."""
        taken = ((limit.allowed_ms, limit.wait_ms + end_to_end_ms) for limit in self.limits(batch))
        return min((allowed_ms / ms for allowed_ms, ms in taken if ms), default=math.inf)

    def _queued_batches(self, batch: int) -> int:
        """That one arrival fills. They run one after another."""
        return math.ceil(self.streams / batch)


class Goal(NamedTuple):
    """A division must give every hard goal a score of 1, and is as good as the least score of the others."""

    demand: ModelDemand
    is_hard: bool = False
