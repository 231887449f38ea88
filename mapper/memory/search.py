"""Backtracking search for a packing, with restarts that learn where it is tight.

Each step takes the valley where the search has failed most, and either rests a block there or rules
that out. A failure jumps back to the last step that touched the sections to blame.
"""

from typing import Final, NamedTuple

import numpy as np

from mapper.memory.sections import Numbers, Sections, section_mask
from mapper.memory.skyline import PLACED, Skyline

_FAILURES_A_RUN: Final = 50
_SECTION_DECAY: Final = 0.8
_BLOCK_DECAY: Final = 0.9
_RANK_NOISE: Final = 0.2


class _Step(NamedTuple):
    touched: int
    """As a mask, the sections that it changed."""
    cause: int
    """For a forced step, the sections that forced it."""
    choice: tuple[Skyline, int] | None = None
    """For a free one, the skyline before it and the block placed."""


class Backtracking:
    def __init__(self, sections: Sections, banks: int, bank_units: int, steps: int) -> None:
        self.steps_left = steps
        self._sections = sections
        zeros = np.zeros_like(sections.sizes)
        floors = np.zeros_like(sections.loads)
        self._empty = Skyline(sections, bank_units, banks * bank_units, floors, sections.loads, zeros, zeros)
        self._section_failures = np.zeros(sections.count)
        self._block_failures = np.zeros(len(sections.sizes))
        self._random = np.random.default_rng(0)

    def solve(self) -> Numbers | None:
        """Each block's bank times a bank's units, plus its offset; None if the steps ran out."""
        if self._empty.overflow():
            return None
        run = 0
        while self.steps_left > 0:
            run += 1
            # Every second run is twice as long, every fourth four times, and so on.
            if (addresses := self._run(self._ranks(run), _FAILURES_A_RUN * (run & -run))) is not None:
                return addresses
            self._section_failures *= _SECTION_DECAY
            self._block_failures *= _BLOCK_DECAY
        return None

    def _ranks(self, run: int) -> Numbers:
        """Blocks that are long, or were often caught in a failure, go first."""
        sections = self._sections
        spans, failures = sections.lasts - sections.firsts, 1 + self._block_failures
        priority = (spans * failures, spans, failures)[run % 3] * self._random.lognormal(0, _RANK_NOISE, len(spans))
        return np.argsort(np.argsort(-priority))

    def _run(self, ranks: Numbers, failures: int) -> Numbers | None:
        skyline = self._empty
        path: list[_Step] = []
        while failures and self.steps_left > 0:
            self.steps_left -= 1
            if not skyline.loads.any():
                return skyline.supports
            outcome = self._advance(skyline, ranks, path)
            if isinstance(outcome, Skyline):
                skyline = outcome
                continue
            failures -= 1
            if (resumed := _jump_back(path, outcome)) is None:
                return None
            skyline = resumed
        return None

    def _advance(self, skyline: Skyline, ranks: Numbers, path: list[_Step]) -> Skyline | int:
        """The next skyline, or the mask of the sections to blame for a dead end."""
        sections = self._sections
        if overflow := skyline.overflow():
            section, blamed = overflow
            self._section_failures[section] += 1
            self._block_failures += sections.covers[section] & (skyline.lowest < PLACED)
            return blamed
        failures = self._section_failures.tolist()
        valley = max(skyline.valleys(), key=lambda each: max(failures[each.first : each.last]))
        candidates = skyline.candidates(valley, max(range(valley.first, valley.last), key=failures.__getitem__))
        if candidates.size:
            block = int(candidates[ranks[candidates].argmin()])
            path.append(_Step(section_mask(sections.firsts[block], sections.lasts[block]), 0, (skyline, block)))
            return skyline.with_block(block, ranks)
        if filled := skyline.filled(valley):
            path.append(_Step(section_mask(valley.first, valley.last), valley.cause))
            return filled
        self._section_failures[valley.first : valley.last] += 1 / (valley.last - valley.first)
        return valley.cause


def _jump_back(path: list[_Step], blamed: int) -> Skyline | None:
    while path:
        step = path.pop()
        if not step.touched & blamed:
            continue
        blamed |= step.cause
        if step.choice:
            skyline, block = step.choice
            path.append(_Step(step.touched, blamed | step.touched))
            return skyline.without_block(block)
    return None
