"""How each column's computing is shared among its cores. The simulator times a call by its busiest core."""

import functools
from collections.abc import Sequence

import numpy as np

from mapper.report.details.mapping import output_box
from mapper.report.runs import ProgramRuns, counts
from mapper.target.kernel_work import kernel_work
from snapshot_format.numbers import CHANNEL_GROUP, ceil_div
from snapshot_format.program import Kernel
from snapshot_format.table import Counts
from snapshot_format.target import Target


def core_cycles(programs: Sequence[ProgramRuns], target: Target) -> tuple[Counts, ...]:
    """Vector cycles, by the IP's column and then by core."""
    device = target.device
    cycles = np.zeros((device.columns, device.compute_rows))
    for runs in programs:
        shares = np.zeros((len(runs.program.instructions), device.compute_rows))
        for index, kernel in enumerate(runs.program.instructions):
            if isinstance(kernel, Kernel):
                layer, tiling = runs.program.layers[kernel.layer].spec, kernel.tiling
                work = kernel_work(layer, output_box(layer, kernel), device.core)
                sizes = (work.pixels, ceil_div(work.channels, CHANNEL_GROUP), work.groups)
                shares[index] = core_shares(*sizes, tiling.pixel_cores, tiling.channel_cores, device.compute_rows)
        for each in runs.rounds:
            kernels = each.kernels
            np.add.at(cycles, kernels.column, each.repeats * kernels.vector[:, None] * shares[kernels.instruction])
    return tuple(map(counts, np.rint(cycles[target.first_column :][: target.columns]).astype(np.int64)))


@functools.lru_cache(maxsize=1 << 12)
def core_shares(
    pixels: int, blocks: int, groups: int, pixel_cores: int, channel_cores: int, cores: int
) -> tuple[float, ...]:
    """Each core's outputs over the busiest's. As in `kernel_cost`, a narrow group's spare cores take others."""
    block_cores = min(channel_cores, blocks)
    shares = [
        of_groups * of_blocks * of_pixels
        for of_groups in _parts(groups, channel_cores // block_cores)
        for of_blocks in _parts(blocks, block_cores)
        for of_pixels in _parts(pixels, pixel_cores)
    ]
    return (*shares, *[0.0] * (cores - len(shares)))


def _parts(count: int, ways: int) -> list[float]:
    """Full parts come first, then what is left, each as a share of a full one."""
    full = ceil_div(count, ways)
    return [min(max(count - way * full, 0), full) / full for way in range(ways)]
