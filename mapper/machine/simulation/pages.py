"""A controller's actions, as the pages in which it fetches them from DDR."""

import bisect
import itertools
from collections.abc import Sequence
from typing import Final, NamedTuple

from mapper.machine.simulation.jobs import Jobs
from mapper.machine.simulation.memories import Demand
from mapper.target.dma import ddr_run_bytes
from snapshot_format.control import Action, Describe, Push, Wait
from snapshot_format.numbers import WORD_BYTES
from snapshot_format.target import Target

PAGE_BYTES: Final = 8192
"""That of the Gen 2 controller's code (aiebu)."""


class Page(NamedTuple):
    actions: Sequence[Action]
    """Those whose last word it holds."""
    demand: Demand


def pages_of(jobs: Jobs, controller: int, target: Target) -> list[Page]:
    """The code is the words that are written, and one for each token. Its pages lie in the memories in turn."""
    device, tasks, descriptors = target.device, jobs.tasks, jobs.descriptors
    actions, descriptor_words = jobs.control.controllers[controller].actions, device.control.descriptor_words
    words = [
        descriptors[action.group] * descriptor_words
        if type(action) is Describe
        else (tasks[action.group] if type(action) is Push or type(action) is Wait else 1)
        for action in actions
    ]
    end_words, code_bytes = list(itertools.accumulate(words)), sum(words) * WORD_BYTES
    pages, first = [], 0
    for number, start_bytes in enumerate(range(0, code_bytes, PAGE_BYTES)):
        size_bytes = min(PAGE_BYTES, code_bytes - start_bytes)
        last = bisect.bisect_right(end_words, (start_bytes + size_bytes) // WORD_BYTES)
        demand = Demand(
            memory=(controller + number) % target.ddr_memories,
            link=None,
            size_bytes=size_bytes,
            charged_bytes=ddr_run_bytes(device.ddr, size_bytes, 0, device.ddr.access_bytes),
            stream_cycles=size_bytes / device.streams.bytes_per_cycle,
        )
        pages.append(Page(actions[first:last], demand))
        first = last
    return pages
