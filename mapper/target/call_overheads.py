"""What the device's profile adds to each kernel call of a program."""

import math

from mapper.target.dma import spill_cycles_per_byte
from snapshot_format.layer import LayerSpec
from snapshot_format.program import DdrBuffer, Kernel, Program
from snapshot_format.target import Target


def spilled_results(layer: LayerSpec, *, is_output: bool) -> int:
    """A compiler that spills does not fuse, so each stage has one. The program itself pays for writing an output."""
    return len(layer.stages) - is_output


class CallOverheads:
    def __init__(self, program: Program, target: Target) -> None:
        self._buffers, self._layer_cycles = program.buffers, target.device.profile.layer_overhead_cycles
        self._layers = program.layers
        self._byte_cycles = spill_cycles_per_byte(target, program.units * program.unit_columns)
        self._outputs = {
            buffer.tensor
            for buffer in program.buffers
            if isinstance(buffer, DdrBuffer) and program.regions[buffer.region].kind == "output"
        }

    def cycles(self, kernel: Kernel, previous_layer: int | None) -> float:
        """After a call of `previous_layer` on the same column."""
        output = kernel.output.access
        is_output = self._buffers[output.buffer].tensor in self._outputs
        spilled_bytes = math.prod(output.tile) * spilled_results(self._layers[kernel.layer].spec, is_output=is_output)
        return (kernel.layer != previous_layer) * self._layer_cycles + spilled_bytes * self._byte_cycles
