"""Runs a program: moves bytes through L2 and DDR at its addresses, and runs kernels on those bytes."""

import threading
from collections.abc import Sequence

import numpy as np

from mapper.machine.checker import Verdict, rehearse
from mapper.machine.ddr import Bytes, Ddr
from mapper.machine.emulator.flows import flows_by_unit, run_flows
from mapper.machine.emulator.instructions import run_instructions
from mapper.machine.emulator.turn import KernelObserver, MemoryTiles, Turn
from snapshot_format.errors import MapperError, SnapshotError
from snapshot_format.numbers import ceil_div
from snapshot_format.program import Program, Region
from snapshot_format.target import Target

__all__ = ["Ddr", "Emulator", "KernelObserver", "emulate", "port_sizes"]

BytesLike = bytes | bytearray | memoryview | Bytes
Addresses = Sequence[Sequence[int]]


def port_sizes(program: Program, kind: str) -> list[int]:
    """The bytes of one sample of each `input` or `output` port; 0 for a port with no region."""
    sizes = {region.port: region.size_bytes for region in program.regions if region.kind == kind}
    return [sizes.get(port, 0) for port in range(max(sizes, default=-1) + 1)]


class Emulator:
    """A program loaded on a device. Calls to `run` take turns.

    Loading plays the control through once, and refuses one that could race or deadlock. A caller that has just had the
    checker do that passes its `verdict`. A `lender` has loaded the same weights, and must stay open meanwhile.
    """

    def __init__(
        self,
        program: Program,
        weights: BytesLike,
        target: Target,
        ddr: Ddr,
        on_kernel: KernelObserver | None = None,
        verdict: Verdict | None = None,
        lender: "Emulator | None" = None,
    ) -> None:
        verdict = verdict or rehearse(program, target)
        if verdict.faults:
            raise SnapshotError(f"the program cannot run: {verdict.faults[0]}. Compile the model again.")
        self._flows = [flows_by_unit(program, flows) for flows in verdict.flows]
        self._first_flows = [flows_by_unit(program, flows) for flows in verdict.first_flows] or self._flows
        self._warm_units = 0
        """So many have had their first inference, and hold the resident weights."""
        self._on_kernel = on_kernel
        self._program = program
        self._target = target
        self._ddr = ddr
        self._lock = threading.Lock()
        self._l2 = MemoryTiles(target)
        self._addresses: list[int] = []
        self._weights: list[Bytes] = []
        self._loaded: list[dict[int, Bytes]] = []
        try:
            self._load(np.frombuffer(weights, np.uint8), lender)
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
                round_index, unit = divmod(turn, program.units)
                regions = dict(self._loaded[unit])
                for index, region in enumerate(program.regions):
                    if index not in regions:
                        regions[index] = self._port(region, inputs if region.kind == "input" else outputs, first)
                state = Turn(program, unit * program.unit_columns, self._l2, regions, self._on_kernel)
                if self._flows:
                    flows = self._flows if unit < self._warm_units else self._first_flows
                    run_flows(state, flows[-1 if round_index == program.rounds - 1 else 0][unit])
                else:
                    run_instructions(state)
            self._warm_units = max(self._warm_units, ceil_div(len(inputs), program.unit_samples))

    def close(self) -> None:
        """Frees the weights and the scratch regions."""
        with self._lock:
            while self._addresses:
                self._ddr.free(self._addresses.pop())
            self._loaded.clear()
            self._weights = []
            self._l2.clear()

    def _load(self, weights: Bytes, lender: "Emulator | None") -> None:
        program = self._program
        expected_bytes = sum(region.size_bytes for region in program.regions if region.kind == "weights")
        if weights.size != expected_bytes:
            raise SnapshotError(f"the program needs {expected_bytes} bytes of weights but has {weights.size}")
        regions = {index: region for index, region in enumerate(program.regions) if region.kind == "weights"}
        if lender is not None and [len(part) for part in lender._weights] == [
            each.size_bytes for each in regions.values()
        ]:
            self._weights = lender._weights
        for region in () if self._weights else regions.values():
            self._weights.append(self._allocate(region, 0))
            self._weights[-1][:], weights = weights[: region.size_bytes], weights[region.size_bytes :]
        shared = dict(zip(regions, self._weights, strict=True))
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

    def _port(self, region: Region, addresses: Addresses, first_sample: int) -> Bytes:
        sample = first_sample + region.sample
        if sample >= len(addresses):
            # A unit that is only partly filled still works on all its samples.
            return np.zeros(region.size_bytes, np.uint8)
        if region.port >= len(addresses[sample]):
            raise MapperError(f"sample {sample} has no address for {region.kind} {region.port}")
        return self._ddr.view(addresses[sample][region.port], region.size_bytes)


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
