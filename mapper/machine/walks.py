"""The words that a descriptor visits, as nested loops."""

import functools
from collections.abc import Iterable

from mapper.target.dma import Levels
from snapshot_format.control import Walk


def merged(levels: Iterable[tuple[int, int]]) -> Levels:
    """The fewest loops that visit the same words in the same order. Equal walks give equal loops."""
    loops: list[tuple[int, int]] = []
    for count, step in levels:
        if count > 1 and loops and loops[-1][0] * loops[-1][1] == step:
            loops[-1] = (loops[-1][0] * count, loops[-1][1])
        elif count > 1:
            loops.append((count, step))
    return tuple(loops)


def walk_levels(walk: Walk) -> Levels | None:
    """Of all its iterations. None if it stops part of the way through a line."""
    return _levels(walk.dimensions, walk.length_words, walk.iterations, walk.iteration_step_words)


@functools.lru_cache(maxsize=1 << 16)
def _levels(dimensions: Levels, length_words: int, iterations: int, iteration_step_words: int) -> Levels | None:
    levels, left = [], length_words
    for wrap, step in dimensions:
        count = min(wrap or left, left)
        if left % count:
            return None
        levels.append((count, step))
        left //= count
    return merged((*levels, (iterations, iteration_step_words)))


def end_words(walk: Walk) -> int:
    """An address past all that it visits: the next one, unless it stops part of the way through a line."""
    end, last = walk.offset_words + (walk.iterations - 1) * walk.iteration_step_words + 1, walk.length_words - 1
    for wrap, step in walk.dimensions:
        end += (min(last, wrap - 1) if wrap else last) * step
        last //= wrap or 1
    return end
