"""Runs a program: moves bytes through L2 and DDR at its addresses, and runs kernels on those bytes."""

import math
import threading
from collections.abc import Callable, Sequence
from typing import Final

import numpy as np

from mapper.machine.ddr import Bytes, Ddr
from mapper.machine.kernels import KernelOperand, compute
from mapper.machine.parts import part_box
from mapper.target.arithmetic import Array, storage_dtype
from snapshot_format.boxes import Box
from snapshot_format.errors import MapperError, SnapshotError
from snapshot_format.numbers import CHANNELS, NumberType
from snapshot_format.program import Access, Kernel, L2Buffer, Part, Program, Region, Transfer
from snapshot_format.target import Target

__all__ = ["Ddr", "Emulator", "emulate", "port_sizes"]

_UNWRITTEN: Final = 0xA5
"""L2 starts as this, since a stray read of zeros often gives the right answer by luck."""

BytesLike = bytes | bytearray | memoryview | Bytes
Addresses = Sequence[Sequence[int]]
KernelObserver = Callable[[int, Box, Array], None]
"""Is shown each kernel's layer, its box without padding channels, and the codes, valid during the call."""


def port_sizes(program: Program, kind: str) -> list[int]:
    """The bytes of one sample of each `input` or `output` port; 0 for a port with no region."""
    sizes = {region.port: region.size_bytes for region in program.regions if region.kind == kind}
    return [sizes.get(port, 0) for port in range(max(sizes, default=-1) + 1)]


class Emulator:
    """A program loaded on a device. Calls to `run` take turns."""

    def __init__(
        self, program: Program, weights: BytesLike, target: Target, ddr: Ddr, on_kernel: KernelObserver | None = None
    ) -> None:
        self._on_kernel = on_kernel
        self._program = program
        self._target = target
        self._ddr = ddr
        self._lock = threading.Lock()
        self._l2: dict[int, Bytes] = {}
        self._addresses: list[int] = []
        self._loaded: list[dict[int, Bytes]] = []
        try:
            self._load(np.frombuffer(weights, np.uint8))
        except MapperError:
            self.close()
            raise

    def run(self, inputs: Addresses, outputs: Addresses) -> None:
        """Runs a batch, given the base address of each [sample][port]. A short batch leaves units idle."""
        program = self._program
        if len(inputs) != len(outputs) or len(inputs) > program.samples:
            raise MapperError(
                f"got inputs for {len(inputs)} samples and outputs for {len(outputs)}: "
                f"give both for the same number, at most {program.samples}"
            )
        with self._lock, np.errstate(all="ignore"):
            if not self._loaded:
                raise MapperError("the emulator is closed: load the snapshot again")
            for turn, first in enumerate(range(0, len(inputs), program.unit_samples)):
                unit = turn % program.units
                regions = dict(self._loaded[unit])
                for index, region in enumerate(program.regions):
                    if index not in regions:
                        regions[index] = self._port(region, inputs if region.kind == "input" else outputs, first)
                _Unit(program, self._unit_l2(unit), regions, self._on_kernel).run()

    def close(self) -> None:
        """Frees the weights and the scratch regions."""
        with self._lock:
            while self._addresses:
                self._ddr.free(self._addresses.pop())
            self._loaded.clear()
            self._l2.clear()

    def _load(self, weights: Bytes) -> None:
        program = self._program
        expected_bytes = sum(region.size_bytes for region in program.regions if region.kind == "weights")
        if weights.size != expected_bytes:
            raise SnapshotError(f"the program needs {expected_bytes} bytes of weights but has {weights.size}")
        shared = {}
        for index, region in enumerate(program.regions):
            if region.kind == "weights":
                shared[index] = self._allocate(region, 0)
                shared[index][:], weights = weights[: region.size_bytes], weights[region.size_bytes :]
        for unit in range(program.units):
            scratch = {
                index: self._allocate(region, unit * program.unit_samples)
                for index, region in enumerate(program.regions)
                if region.kind == "scratch"
            }
            self._loaded.append(shared | scratch)

    def _allocate(self, region: Region, first_sample: int) -> Bytes:
        memory = (region.memory + first_sample) % self._target.ddr_memories
        self._addresses.append(self._ddr.allocate(memory, region.size_bytes))
        return self._ddr.view(self._addresses[-1], region.size_bytes)

    def _unit_l2(self, unit: int) -> Bytes:
        """By memory tile, column and offset. It has only those of the unit's columns that are in the IP."""
        if unit not in self._l2:
            device, wanted = self._target.device, self._program.unit_columns
            columns = max(0, min(wanted, self._target.columns - unit * wanted))
            self._l2[unit] = np.full((device.memory_rows, columns, device.memory_tile_bytes), _UNWRITTEN, np.uint8)
        return self._l2[unit]

    def _port(self, region: Region, addresses: Addresses, first_sample: int) -> Bytes:
        sample = first_sample + region.sample
        if sample >= len(addresses):
            # A unit that is only partly filled still works on all its samples.
            return np.zeros(region.size_bytes, np.uint8)
        if region.port >= len(addresses[sample]):
            raise MapperError(f"sample {sample} has no address for {region.kind} {region.port}")
        return self._ddr.view(addresses[sample][region.port], region.size_bytes)


class _Unit:
    """One unit's turn: its columns, and the DDR regions of its samples."""

    def __init__(
        self, program: Program, l2: Bytes, regions: dict[int, Bytes], on_kernel: KernelObserver | None
    ) -> None:
        self._program = program
        self._l2 = l2
        self._regions = regions
        self._on_kernel = on_kernel

    def run(self) -> None:
        for index, instruction in enumerate(self._program.instructions):
            try:
                if isinstance(instruction, Transfer):
                    self._transfer(instruction)
                else:
                    self._kernel(instruction)
            except SnapshotError as error:
                name = self._program.layers[instruction.layer].name
                raise SnapshotError(f"instruction {index} of layer {name!r} cannot run: {error}") from None

    def _transfer(self, transfer: Transfer) -> None:
        data = self._bytes(transfer.source, self._columns(transfer.source)[0])
        if data.size != math.prod(transfer.target.tile):
            raise SnapshotError("its two ends differ in size")
        copies, columns = self._copies(transfer.target), self._columns(transfer.target)
        if max(columns) >= len(copies):
            raise SnapshotError(f"its unit has no column {max(columns)}")
        copies[columns[0] if len(columns) == 1 else list(columns)] = data.reshape(transfer.target.tile)

    def _kernel(self, kernel: Kernel) -> None:
        layer = self._program.layers[kernel.layer].spec
        operands = [
            KernelOperand(tensor, [self._codes(part, tensor.type, kernel.column) for part in parts])
            for tensor, parts in zip(layer.inputs, kernel.inputs, strict=True)
        ]
        constants = np.empty(0, np.uint8)
        if kernel.constants is not None:
            constants = np.ascontiguousarray(self._bytes(kernel.constants, kernel.column)).reshape(-1)
        box, output = self._codes(kernel.output, layer.result, kernel.column)
        channels = max(0, min(box.c1, layer.shape[CHANNELS]) - box.c0)
        if channels:
            box = box._replace(c1=box.c0 + channels)
            output[..., :channels] = compute(layer, box, operands, constants)
            if self._on_kernel:
                self._on_kernel(kernel.layer, box, output[..., :channels])
        output[..., channels:] = 0

    def _codes(self, part: Part, number_type: NumberType, column: int) -> tuple[Box, Array]:
        dtype = storage_dtype(number_type)
        if part.access.tile[-1] % dtype.itemsize:
            raise SnapshotError(f"it takes part of an element from buffer {part.access.buffer}")
        return part_box(part, dtype.itemsize), self._bytes(part.access, column).view(dtype)

    def _columns(self, access: Access) -> tuple[int, ...]:
        buffer = self._program.buffers[access.buffer]
        return buffer.columns if isinstance(buffer, L2Buffer) else (0,)

    def _bytes(self, access: Access, column: int) -> Bytes:
        copies = self._copies(access)
        if column >= len(copies):
            raise SnapshotError(f"its unit has no column {column} with buffer {access.buffer}")
        tile: Bytes = copies[column]
        return tile

    def _copies(self, access: Access) -> Bytes:
        """What lies at an access's addresses in each column of the unit; DDR counts as one column."""
        buffer = self._program.buffers[access.buffer]
        if not isinstance(buffer, L2Buffer):
            memory = self._regions[buffer.region][None]
        elif buffer.memory_tile < len(self._l2):
            memory = self._l2[buffer.memory_tile]
        else:
            raise SnapshotError(f"there is no memory tile {buffer.memory_tile}")
        end = buffer.offset_bytes + math.prod(buffer.dims)
        if end > memory.shape[1]:
            raise SnapshotError(f"buffer {access.buffer} runs past the end of its memory")
        whole = memory[:, buffer.offset_bytes : end].reshape(len(memory), *buffer.dims)
        (sample, row, width, byte), (samples, rows, widths, size_bytes) = access.start, access.tile
        tiles = whole[:, sample : sample + samples, row : row + rows, width : width + widths, byte : byte + size_bytes]
        if tiles.shape[1:] != access.tile:
            raise SnapshotError(f"it reaches outside buffer {access.buffer}")
        return tiles


def emulate(
    program: Program,
    weights: BytesLike,
    target: Target,
    inputs: Sequence[Sequence[BytesLike]],
    on_kernel: KernelObserver | None = None,
) -> list[list[bytes]]:
    """Runs one batch on a device of its own. Inputs and outputs are native bytes, by [sample][port]."""
    ddr = Ddr(target.device)
    input_sizes, output_sizes = port_sizes(program, "input"), port_sizes(program, "output")

    def place(sample: int, data: BytesLike, size_bytes: int) -> int:
        given = np.frombuffer(data, np.uint8)
        if size_bytes and given.size != size_bytes:
            raise MapperError(f"an input of sample {sample} has {given.size} bytes: give {size_bytes}")
        address = ddr.allocate(sample % target.ddr_memories, max(1, given.size))
        ddr.view(address, given.size)[:] = given
        return address

    sources = [
        [place(sample, data, size_bytes) for data, size_bytes in zip(ports, input_sizes, strict=False)]
        for sample, ports in enumerate(inputs)
    ]
    results = [[place(sample, bytes(size), size) for size in output_sizes] for sample in range(len(inputs))]
    Emulator(program, weights, target, ddr, on_kernel).run(sources, results)
    return [
        [ddr.view(address, size).tobytes() for address, size in zip(ports, output_sizes, strict=True)]
        for ports in results
    ]
