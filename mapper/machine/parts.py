"""Where the pieces of a kernel's operands stand in their tensors."""

import itertools
import math
from collections.abc import Iterable

from snapshot_format.boxes import Box
from snapshot_format.numbers import WORD_BYTES
from snapshot_format.program import Access, Kernel, Part


def part_box(part: Part, element_bytes: int) -> Box:
    """The elements of the tensor that a part holds, padding channels included."""
    sample, row, width, channel = part.origin
    samples, rows, widths, size_bytes = part.access.tile
    return Box(
        sample, sample + samples, row, row + rows, width, width + widths, channel, channel + size_bytes // element_bytes
    )


def call_reads(kernel: Kernel) -> list[Access]:
    """In the order that a descriptor's `call_offset_words` counts them."""
    reads = [part.access for parts in kernel.inputs for part in parts]
    return [*reads, kernel.constants] if kernel.constants else reads


def call_offsets_words(accesses: Iterable[Access]) -> list[int]:
    """Where each begins when they are laid end to end, and then where the last ends."""
    return list(itertools.accumulate([math.prod(access.tile) // WORD_BYTES for access in accesses], initial=0))
