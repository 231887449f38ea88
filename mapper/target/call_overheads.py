"""What the device's profile adds to each kernel call of a program."""

import math

from mapper.target.dma import spill_cycles_per_byte
from snapshot_format.program import DdrBuffer, Kernel, Program
from snapshot_format.target import Target


class CallOverheads:
    def __init__(self, program: Program, target: Target) -> None:
        self._buffers, self._layer_cycles = program.buffers, target.device.profile.layer_overhead_cycles
        self._byte_cycles = spill_cycles_per_byte(target, program.units * program.unit_columns)
        self._outputs = {
            buffer.tensor
            for buffer in program.buffers
            if isinstance(buffer, DdrBuffer) and program.regions[buffer.region].kind == "output"
        }

    def cycles(self, kernel: Kernel, previous_layer: int | None) -> float:
        """After a call of `previous_layer` on the same column. The program itself pays for writing its outputs."""
        output = kernel.output.access
        spilled_bytes = 0 if self._buffers[output.buffer].tensor in self._outputs else math.prod(output.tile)
        return (kernel.layer != previous_layer) * self._layer_cycles + spilled_bytes * self._byte_cycles
