"""Samples of what each Conv sees through its window."""

from dataclasses import dataclass

import numpy as np

from mapper.quantize.rounding import Floats, Reals
from snapshot_format import operators as ops


@dataclass(frozen=True)
class PatchGrid:
    """Where a window stops. Convs that read one tensor alike share their samples."""

    window: ops.Window
    rows: int
    width: int
    border: tuple[int, ...]

    def sample(self, values: Floats, spread: Reals) -> Floats:
        """(patches, taps, channels) of a (1, channels, rows, width) tensor, at these fractions of the grid."""
        count = self.rows * self.width
        places = np.arange(count) if count <= len(spread) else np.sort((spread * count).astype(np.intp))
        window = self.window
        rows, columns = (
            (at * window.stride[axis] - window.pad_before[axis])[:, None]
            + np.arange(window.size[axis]) * window.dilation[axis]
            for axis, at in enumerate(np.divmod(places, self.width))
        )
        rows, columns = rows[:, :, None], columns[:, None, :]
        _, channels, source_rows, source_width = values.shape
        inside = ((rows >= 0) & (rows < source_rows) & (columns >= 0) & (columns < source_width)).reshape(-1)
        flat = np.where(inside, (rows * source_width + columns).reshape(-1), 0)
        picked = values.reshape(channels, -1).take(flat, axis=1).T.copy()
        picked[~inside] = self.border or 0
        return picked.reshape(len(places), window.size[0] * window.size[1], channels)
