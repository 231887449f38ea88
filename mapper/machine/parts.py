"""Where the pieces of a kernel's operands stand in their tensors."""

from snapshot_format.boxes import Box
from snapshot_format.program import Part


def part_box(part: Part, element_bytes: int) -> Box:
    """The elements of the tensor that a part holds, padding channels included."""
    sample, row, width, channel = part.origin
    samples, rows, widths, size_bytes = part.access.tile
    return Box(
        sample, sample + samples, row, row + rows, width, width + widths, channel, channel + size_bytes // element_bytes
    )
