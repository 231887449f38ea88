"""Whether each transfer and kernel, taken alone, is something that the hardware can do."""

import math
from collections.abc import Iterator, Sequence

from mapper.machine.checker.faults import Fault, FaultKind, instruction_fault
from mapper.machine.parts import part_box
from mapper.target.dma import descriptor_count
from mapper.target.kernel_cycles import l1_bytes
from snapshot_format import operators as ops
from snapshot_format.boxes import Box, box_at, overlap
from snapshot_format.constants import block_size_bytes
from snapshot_format.footprint import footprints
from snapshot_format.layer import LayerSpec
from snapshot_format.numbers import WORD_BYTES, padded_channels
from snapshot_format.program import Access, Kernel, L2Buffer, Program, Transfer
from snapshot_format.target import Target


def instruction_faults(program: Program, target: Target) -> Iterator[Fault]:
    inspector = _Inspector(program, target)
    for index, instruction in enumerate(program.instructions):
        if instruction.after and max(instruction.after) >= index:
            what = f"waits for instruction {max(instruction.after)}, which does not come before it"
            yield instruction_fault(program, "deadlock", index, what)
        if isinstance(instruction, Transfer):
            inspector.transfer(instruction)
        else:
            inspector.kernel(instruction)
        while inspector.found:
            kind, what, buffer = inspector.found.pop(0)
            yield instruction_fault(program, kind, index, what, buffer)


class _Inspector:
    def __init__(self, program: Program, target: Target) -> None:
        self.found: list[tuple[FaultKind, str, int | None]] = []
        self._program = program
        self._device = target.device
        self._legal_patterns: set[tuple[object, ...]] = set()
        self._legal_tilings: set[tuple[object, ...]] = set()

    def transfer(self, transfer: Transfer) -> None:
        source, target = self._program.buffers[transfer.source.buffer], self._program.buffers[transfer.target.buffer]
        self._access(transfer.source)
        self._access(transfer.target)
        if transfer.slices > 1:
            in_l2 = transfer.source if isinstance(source, L2Buffer) else transfer.target
            if isinstance(source, L2Buffer) and isinstance(target, L2Buffer):
                self._say("route", "is cut into slices, and has no end in DDR")
            elif in_l2.tile[-1] % (transfer.slices * WORD_BYTES):
                what = f"cuts {in_l2.tile[-1]} bytes of {{}} into {transfer.slices} slices: not whole words"
                self._say("alignment", what, in_l2)
        read_bytes, written_bytes = math.prod(transfer.source.tile), math.prod(transfer.target.tile)
        if read_bytes != written_bytes:
            self._say("route", f"reads {read_bytes} bytes but writes {written_bytes} to {{}}", transfer.target)
        if isinstance(source, L2Buffer):
            if len(source.columns) > 1:
                self._say("route", "reads {}, which is in more than one column", transfer.source)
        elif not isinstance(target, L2Buffer):
            self._say("route", "goes from DDR straight to {} in DDR", transfer.target)
        if not isinstance(target, L2Buffer):
            kind = self._program.regions[target.region].kind
            if kind in ("input", "weights"):
                self._say("read_only", f"writes {{}}, which lies in a region of {kind}", transfer.target)
        if transfer.source.buffer == transfer.target.buffer and _touch(transfer.source, transfer.target):
            self._say("overlap", "writes bytes of {} that it is reading", transfer.target)

    def kernel(self, kernel: Kernel) -> None:
        layer = self._program.layers[kernel.layer].spec
        if not 0 <= kernel.column < self._program.unit_columns:
            self._say("column", f"runs on column {kernel.column}, and a unit has {self._program.unit_columns}")
        self._operands(kernel, layer)
        box = part_box(kernel.output, layer.result.element_bytes)
        rows, width, channels = layer.shape
        inside = box.n1 <= self._program.unit_samples and box.h1 <= rows and box.w1 <= width and min(box) >= 0
        if not (inside and box.c0 < min(channels, box.c1) and box.c1 <= padded_channels(channels) and box.volume):
            self._say("footprint", f"computes {box}, which is no part of an output of {layer.shape}")
            return
        real_channels = min(box.c1, channels) - box.c0
        needed_bytes = block_size_bytes(layer, real_channels)
        given_bytes = math.prod(kernel.constants.tile) if kernel.constants else 0
        if given_bytes != needed_bytes:
            self._say("constants", f"has {given_bytes} bytes of constants but needs {needed_bytes}")
        reads = footprints(layer, box)
        for position, (read, parts) in enumerate(zip(reads, kernel.inputs, strict=True)):
            element_bytes = layer.inputs[position].type.element_bytes
            if read is not None and not _cover([part_box(part, element_bytes) for part in parts], read):
                self._say("footprint", f"reads {read} of input {position}, which its parts do not cover exactly once")
        # Kernels of one layer that differ only in position need the same L1.
        sizes = (kernel.layer, kernel.tiling, box.extent, real_channels, *[read and read.extent for read in reads])
        if sizes not in self._legal_tilings and self._tiling_fits(kernel, layer, box):
            self._legal_tilings.add(sizes)

    def _operands(self, kernel: Kernel, layer: LayerSpec) -> None:
        output = kernel.output.access
        self._operand(output, kernel.column)
        written = self._program.buffers[output.buffer]
        if isinstance(written, L2Buffer) and len(written.columns) > 1:
            self._say("route", "writes {}, which is in more than one column", output)
        if constants := kernel.constants:
            self._operand(constants, kernel.column)
            if constants.buffer == output.buffer and _touch(constants, output):
                self._say("overlap", "writes over its own constants in {}", output)
        for position, parts in enumerate(kernel.inputs):
            for part in parts:
                self._operand(part.access, kernel.column, may_be_next_door=True)
                if part.access.buffer != output.buffer or not _touch(part.access, output):
                    continue
                if part != kernel.output or not _works_in_place(layer, position):
                    self._say("overlap", f"writes bytes of {{}} that it reads as input {position}", output)

    def _operand(self, access: Access, column: int, *, may_be_next_door: bool = False) -> None:
        self._access(access)
        buffer = self._program.buffers[access.buffer]
        columns = buffer.columns if isinstance(buffer, L2Buffer) else ()
        if column not in columns and not (may_be_next_door and columns in ((column - 1,), (column + 1,))):
            self._say("column", f"uses {{}}, which is not in the L2 that its column, {column}, may use", access)

    def _access(self, access: Access) -> None:
        buffer = self._program.buffers[access.buffer]
        pattern = (buffer.dims, access.start, access.tile, type(buffer))
        if pattern in self._legal_patterns:
            return
        dims, start, tile = buffer.dims, access.start, access.tile
        dma = self._device.memory_dma if isinstance(buffer, L2Buffer) else self._device.interface_dma
        if not all(0 <= low < low + count <= size for low, count, size in zip(start, tile, dims, strict=True)):
            self._say("bounds", f"takes {tile} at {start} of {{}}, which is only {dims}", access)
        elif start[-1] % WORD_BYTES or tile[-1] % WORD_BYTES:
            self._say("alignment", f"takes {tile[-1]} bytes from byte {start[-1]} of {{}}: not whole words", access)
        elif (count := descriptor_count(dims, tile, dma)) > dma.descriptors:
            what = f"needs {count} descriptors to walk {tile} of {{}}, and a channel has {dma.descriptors}"
            self._say("dma", what, access)
        else:
            self._legal_patterns.add(pattern)

    def _tiling_fits(self, kernel: Kernel, layer: LayerSpec, box: Box) -> bool:
        device = self._device
        if (cores := kernel.tiling.pixel_cores * kernel.tiling.channel_cores) > device.compute_rows:
            self._say("l1", f"is tiled over {cores} cores, and a column has {device.compute_rows}")
        elif (size_bytes := l1_bytes(layer, box, kernel.tiling, device)) > device.core.l1_bytes:
            self._say("l1", f"needs {size_bytes} bytes of L1, and a core has {device.core.l1_bytes}")
        else:
            return True
        return False

    def _say(self, kind: FaultKind, what: str, access: Access | None = None) -> None:
        self.found.append((kind, what, access.buffer if access else None))


def _touch(first: Access, second: Access) -> bool:
    return overlap(box_at(first.start, first.tile), box_at(second.start, second.tile)) is not None


def _works_in_place(layer: LayerSpec, position: int) -> bool:
    """Whether each element of an input is needed only for the output element that would replace it."""
    if any(position in prologue.inputs for prologue in layer.prologues):
        return False
    stage = next(stage for stage in layer.stages if position in stage.operands)
    tensor = layer.inputs[position]
    alike = tensor.shape == layer.shape and tensor.type.element_bytes == layer.result.element_bytes
    return alike and not tensor.constant and isinstance(stage.operator, ops.Elementwise | ops.Lookup)


def _cover(boxes: Sequence[Box], wanted: Box) -> bool:
    """Whether the boxes hold each element of `wanted` exactly once.

    They do if and only if their corners, counted with alternating signs, cancel down to its own.
    """
    pieces = [common for box in boxes if (common := overlap(box, wanted)) is not None]
    if len(pieces) == 1:
        return pieces[0] == wanted
    if sum(piece.volume for piece in pieces) != wanted.volume:
        return False
    corners: dict[tuple[int, ...], int] = {}
    cut = [
        axis for axis in range(0, 8, 2) if any(piece[axis : axis + 2] != wanted[axis : axis + 2] for piece in pieces)
    ]
    for box, weight in ((wanted, -1), *((piece, 1) for piece in pieces)):
        signed: list[tuple[tuple[int, ...], int]] = [((), weight)]
        for axis in cut:
            signed = [((*at, box[axis + end]), -sign if end else sign) for at, sign in signed for end in (0, 1)]
        for at, sign in signed:
            corners[at] = corners.get(at, 0) + sign
    return not any(corners.values())
