"""One unit's turn in a round: its memories, and its kernels at work on bytes."""

from collections.abc import Callable, Sequence
from typing import Final, NamedTuple

import numpy as np

from mapper.machine.ddr import Bytes
from mapper.machine.kernels import KernelOperand, compute
from mapper.machine.parts import part_box
from mapper.target.arithmetic import Array, storage_dtype
from snapshot_format.boxes import Box
from snapshot_format.errors import SnapshotError
from snapshot_format.numbers import CHANNELS, NumberType
from snapshot_format.program import Kernel, Part, Program
from snapshot_format.target import Target

UNWRITTEN: Final = 0xA5
"""L2 starts as this, since a stray read of zeros often gives the right answer by luck."""

KernelObserver = Callable[[int, Box, Array], None]
"""Is shown each kernel's layer, its box without padding channels, and the codes, valid during the call."""


class MemoryTiles(dict[tuple[int, int], Bytes]):
    """By the IP's column and the memory tile. Each is made when it is first used."""

    def __init__(self, target: Target) -> None:
        super().__init__()
        self._target = target

    def __missing__(self, key: tuple[int, int]) -> Bytes:
        (column, tile), device = key, self._target.device
        if column >= self._target.columns or tile >= device.memory_rows:
            raise SnapshotError(f"the IP has no memory tile {tile} in column {column}")
        memory = self[key] = np.full(device.memory_tile_bytes, UNWRITTEN, np.uint8)
        return memory


class Turn(NamedTuple):
    program: Program
    first_column: int
    l2: MemoryTiles
    regions: dict[int, Bytes]
    on_kernel: KernelObserver | None

    def call(self, kernel: Kernel, reads: Sequence[Bytes], written: Bytes) -> None:
        """Computes from the bytes of each of `call_reads(kernel)` into those of its output."""
        layer, given = self.program.layers[kernel.layer].spec, iter(reads)
        operands = [
            KernelOperand(tensor, [_codes(part, tensor.type, next(given)) for part in parts])
            for tensor, parts in zip(layer.inputs, kernel.inputs, strict=True)
        ]
        constants = np.ascontiguousarray(next(given)).reshape(-1) if kernel.constants else np.empty(0, np.uint8)
        box, output = _codes(kernel.output, layer.result, written)
        channels = max(0, min(box.c1, layer.shape[CHANNELS]) - box.c0)
        if channels:
            box = box._replace(c1=box.c0 + channels)
            output[..., :channels] = compute(layer, box, operands, constants)
            if self.on_kernel:
                self.on_kernel(kernel.layer, box, output[..., :channels])
        output[..., channels:] = 0

    def failure(self, instruction: int, error: SnapshotError) -> SnapshotError:
        name = self.program.layers[self.program.instructions[instruction].layer].name
        return SnapshotError(f"instruction {instruction} of layer {name!r} cannot run: {error}")


def _codes(part: Part, number_type: NumberType, data: Bytes) -> tuple[Box, Array]:
    dtype = storage_dtype(number_type)
    if part.access.tile[-1] % dtype.itemsize:
        raise SnapshotError(f"it takes part of an element from buffer {part.access.buffer}")
    return part_box(part, dtype.itemsize), data.view(dtype)
