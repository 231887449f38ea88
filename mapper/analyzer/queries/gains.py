"""What each layer really gained or lost between two compiles.

A layer's latency is its time on the critical path, which also changes when the path merely takes another way: of two
branches that run side by side, now the other ends last. So the part of a change that the layer's own work does not
explain is set against the opposite changes of its neighbours. What cancels has only moved. So has the time that
goes from one layer to another of the same ONNX nodes, when they are fused or split in only one compile.
"""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from mapper.analyzer.queries.compiles import CAUSES, Cause, Compile, Layer


@dataclass(frozen=True)
class Side:
    compile: Compile
    samples: int
    """What a batch's times are divided by."""

    def microseconds(self, cycles: float) -> float:
        return cycles / self.compile.target.device.clock_mhz / self.samples


@dataclass(frozen=True)
class Change:
    """Of one layer, which one of the compiles may lack. Less is faster."""

    before: Layer | None
    after: Layer | None
    causes_us: dict[Cause, float]
    own_us: dict[Cause, float]
    """The part of each that comes from its own kernels and transfers taking more or less time."""
    moved_us: float
    """The part that only came from neighbours, or went to them."""

    @property
    def total_us(self) -> float:
        return sum(self.causes_us.values())

    @property
    def net_us(self) -> float:
        """Over all layers it adds up to the difference of the latencies."""
        return self.total_us - self.moved_us

    @property
    def is_own(self) -> bool:
        """Whether its own work explains most of `net_us`. Otherwise more or less of that work overlaps others'."""
        return 2 * abs(_explained(self.causes_us, self.own_us)) >= abs(self.net_us)

    @property
    def cause(self) -> Cause:
        """What most of `net_us` is in."""
        parts = self.own_us if self.is_own else self.causes_us
        return max(CAUSES, key=lambda cause: parts[cause] * self.net_us)


_Pair = tuple[Layer | None, Layer | None]


def changes(before: Side, after: Side) -> list[Change]:
    """Layers correspond by name. Where several share one, they pair off in order."""
    old, new = _by_name(before.compile), _by_name(after.compile)
    pairs: list[_Pair] = [(old.get(name), new.get(name)) for name in new | old]
    causes = [_cause_changes(pair, before, after) for pair in pairs]
    own = [_own_changes(pair, each, before, after) for pair, each in zip(pairs, causes, strict=True)]
    totals = [sum(each.values()) for each in causes]
    regrouped = _cancelled(totals, _kin(pairs))
    unexplained = [
        total - shared - _within(_explained(each, parts), total - shared)
        for total, shared, each, parts in zip(totals, regrouped, causes, own, strict=True)
    ]
    places = {layer: place for place, pair in enumerate(pairs) for layer in pair}
    neighbours = {
        (min(ends), max(ends))
        for side in (before, after)
        for first, second in _neighbours(side.compile)
        for ends in [(places[first], places[second])]
    }
    moved = _cancelled(unexplained, sorted(neighbours, key=lambda ends: (ends[1] - ends[0], ends)))
    return [
        Change(*pair, causes[place], own[place], regrouped[place] + moved[place]) for place, pair in enumerate(pairs)
    ]


def _by_name(compile: Compile) -> dict[tuple[str, int], Layer]:
    seen: Counter[str] = Counter()
    layers = {}
    for layer in compile.layers:
        seen[layer.link.name] += 1
        layers[layer.link.name, seen[layer.link.name]] = layer
    return layers


def _cause_changes(pair: _Pair, before: Side, after: Side) -> dict[Cause, float]:
    def time_us(layer: Layer | None, side: Side, cause: Cause) -> float:
        return side.microseconds(layer.critical_cycles(cause)) if layer else 0.0

    return {cause: time_us(pair[1], after, cause) - time_us(pair[0], before, cause) for cause in CAUSES}


def _own_changes(pair: _Pair, causes_us: dict[Cause, float], before: Side, after: Side) -> dict[Cause, float]:
    old, new = pair
    if old is None or new is None:
        return causes_us
    work_us = {
        cause: after.microseconds(new.own_cycles.get(cause, 0)) - before.microseconds(old.own_cycles.get(cause, 0))
        for cause in CAUSES
    }
    return {cause: _within(work_us[cause], causes_us[cause]) for cause in CAUSES}


def _explained(causes_us: dict[Cause, float], own_us: dict[Cause, float]) -> float:
    return _within(sum(own_us.values()), sum(causes_us.values()))


def _within(value: float, bound: float) -> float:
    """The nearest to `value` from 0 to `bound`."""
    return sorted((0.0, value, bound))[1]


def _kin(pairs: Sequence[_Pair]) -> list[tuple[int, int]]:
    """A layer that one compile lacks, with each that shares an ONNX node: fusing or splitting only hands work on."""
    nodes = [{node for layer in pair if layer for node in layer.nodes} for pair in pairs]
    lone = (place for place, pair in enumerate(pairs) if None in pair)
    return [
        (place, other) for place in lone for other, own in enumerate(nodes) if other != place and own & nodes[place]
    ]


def _neighbours(compile: Compile) -> Iterator[tuple[Layer, Layer]]:
    """Layers of which one feeds the other, runs beside it, or is the next to start."""
    for layer in compile.layers:
        yield from ((compile.layers[index], layer) for index in layer.producers)
    ordered = sorted(compile.layers, key=lambda layer: (layer.profile.partition, layer.span_cycles))
    for place, layer in enumerate(ordered):
        for later in itertools.islice(ordered, place + 1, None):
            if later.profile.partition != layer.profile.partition:
                break
            yield layer, later
            if later.span_cycles[0] >= layer.span_cycles[1]:
                break


def _cancelled(changes_us: Sequence[float], neighbours: Sequence[tuple[int, int]]) -> list[float]:
    left = list(changes_us)
    for first, second in neighbours:
        shared = _within(left[first], -left[second])
        left[first] -= shared
        left[second] += shared
    return [whole - rest for whole, rest in zip(changes_us, left, strict=True)]
