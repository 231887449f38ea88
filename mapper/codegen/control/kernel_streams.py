"""Deals what a kernel call reads and writes over as few streams as keep its cores busy."""

import functools
import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from mapper.codegen.control.walks import Pattern, levels_pattern
from mapper.target.dma import Levels
from mapper.target.kernel_cycles import KernelCost
from mapper.target.wiring import Stream, wiring_of
from snapshot_format.control import MEMORY_POOLS
from snapshot_format.target import Dma, Target

_SLIVER_SHARE = 0.1
"""A stream takes this much more than its share before a descriptor is cut in two."""
_STREAM_WORTH_WRITES = 4
"""A further stream must save this many times what it costs its controller, which serves several columns."""


class Span(NamedTuple):
    """One access of a call."""

    tile: int
    repeats: int
    levels: Levels


class Slice(NamedTuple):
    """The part of a span that one descriptor walks."""

    span: int
    offset_words: int
    pattern: Pattern
    call_offset_words: int


class Chain(NamedTuple):
    tile: int
    stream: Stream
    repeats: int
    slices: tuple[Slice, ...]


class CallStreams(NamedTuple):
    feeds: tuple[Chain, ...]
    results: tuple[Chain, ...]
    cycles: float


_Kind = tuple[int, int]
"""A tile and a count of repeats. Only spans of one kind can share a chain."""


@functools.lru_cache(maxsize=1 << 15)
def call_streams(reads: tuple[Span, ...], output: Span, cost: KernelCost, target: Target) -> CallStreams:
    device, tiles = target.device, wiring_of(target).tiles
    rate, control = device.streams.bytes_per_cycle, device.control
    worth_cycles = _STREAM_WORTH_WRITES * control.task_cycles
    ports = [[stream.port for stream in tile.feeds] for tile in tiles]
    if not _fits(_count_kinds(reads), ports):
        reads = tuple(span._replace(repeats=1) for span in reads)
    traffic_bytes = _traffic_bytes(reads, cost)
    loads: dict[_Kind, float] = defaultdict(float)
    for span, size_bytes in zip(reads, traffic_bytes, strict=True):
        loads[span.tile, span.repeats] += size_bytes / rate
    results, storing = tiles[output.tile].results, cost.down_bytes / rate
    floor = max(cost.core_cycles, storing / len(results))
    counts = _feed_counts(loads, _least_counts(reads, ports, device.memory_dma), ports, floor, worth_cycles)
    floor = max((cost.core_cycles, *(loads[kind] / count for kind, count in counts.items())))
    stores = min(range(1, len(results) + 1), key=lambda count: max(floor, storing / count) + count * worth_cycles)
    # The upper tile's last ports are the lower tile's too, so each takes them from its own end.
    free = [list(tile.feeds) for tile in tiles]
    feeds = []
    for kind, count in counts.items():
        streams, free[kind[0]] = free[kind[0]][:count], free[kind[0]][count:]
        feeds += _chains(reads, traffic_bytes, kind, streams, device.memory_dma)
    written = _chains((output,), (_words(output.levels),), (output.tile, 1), results[:stores], device.memory_dma)
    return CallStreams(tuple(feeds), tuple(written), cost.ramp_cycles + max(floor, storing / stores))


def _words(levels: Levels) -> int:
    return math.prod(count for count, _ in levels)


def _traffic_bytes(reads: Sequence[Span], cost: KernelCost) -> list[float]:
    """A call's constants are its last span, and the others share the rest of its traffic by their words."""
    words = [_words(span.levels) * span.repeats for span in (reads[:-1] if cost.constant_bytes else reads)]
    word_bytes = (cost.up_bytes - cost.constant_bytes) / max(sum(words), 1)
    return [*(count * word_bytes for count in words), *[cost.constant_bytes] * (len(reads) - len(words))]


def _count_kinds(reads: Sequence[Span]) -> dict[_Kind, int]:
    return {(span.tile, span.repeats): 1 for span in reads}


def _fits(counts: dict[_Kind, int], ports: list[list[int]]) -> bool:
    wanted = [sum(count for (tile, _), count in counts.items() if tile == at) for at in range(len(ports))]
    return len({port for count, own in zip(wanted, ports, strict=True) for port in own[:count]}) == sum(wanted)


def _least_counts(reads: Sequence[Span], ports: list[list[int]], dma: Dma) -> dict[_Kind, int]:
    """Many spans need the descriptors of both pools, and so an even channel and an odd one."""
    spans = Counter((span.tile, span.repeats) for span in reads)
    counts = {kind: MEMORY_POOLS if 2 * count > dma.descriptors else 1 for kind, count in spans.items()}
    return counts if _fits(counts, ports) else _count_kinds(reads)


def _feed_counts(
    loads: dict[_Kind, float], counts: dict[_Kind, int], ports: list[list[int]], floor: float, worth: float
) -> dict[_Kind, int]:
    """Gives the slowest kind one more stream while there is one, and keeps the best of those tries."""
    tries: list[tuple[float, dict[_Kind, int]]] = []
    while loads and _fits(counts, ports):
        slowest = max(loads, key=lambda kind: loads[kind] / counts[kind])
        tries.append((max(loads[slowest] / counts[slowest], floor) + worth * len(tries), counts))
        counts = counts | {slowest: counts[slowest] + 1}
    return min(tries, key=lambda each: each[0])[1] if tries else {}


def _chains(
    spans: Sequence[Span], traffic_bytes: Sequence[float], kind: _Kind, streams: Sequence[Stream], dma: Dma
) -> list[Chain]:
    """Cuts the spans of one kind into chains of near-equal traffic, between turns of their outermost loops."""
    left_bytes = sum(size for span, size in zip(spans, traffic_bytes, strict=True) if span[:2] == kind)
    chains: list[list[Slice]] = [[]]
    room_bytes = share_bytes = left_bytes / len(streams)
    call_offset = 0
    for index, span in enumerate(spans):
        *inner, (count, step) = span.levels
        turn_words, turn_bytes, done = _words(tuple(inner)), traffic_bytes[index] / count, 0
        while span[:2] == kind and done < count:
            is_last = len(chains) == len(streams)
            if not is_last and chains[-1] and room_bytes < max(_SLIVER_SHARE * share_bytes, turn_bytes / 2):
                room_bytes = share_bytes = left_bytes / (len(streams) - len(chains))
                chains.append([])
                continue
            turns = count - done
            if not is_last and turn_bytes and turns * turn_bytes > room_bytes + _SLIVER_SHARE * share_bytes:
                turns = max(round(room_bytes / turn_bytes), 1)
            pattern = levels_pattern((*inner, (turns, step)), dma)
            assert pattern is not None, "part of a walkable access is walkable"
            chains[-1].append(Slice(index, done * step, pattern, call_offset + done * turn_words))
            done += turns
            room_bytes -= turns * turn_bytes
            left_bytes -= turns * turn_bytes
        call_offset += count * turn_words
    return [Chain(kind[0], stream, kind[1], tuple(slices)) for stream, slices in zip(streams, chains, strict=False)]
