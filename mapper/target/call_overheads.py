"""What the device's profile adds to each kernel call of a program."""

import functools
import math

from mapper.target.dma import spill_cycles_per_byte
from snapshot_format.layer import PREVIOUS, LayerSpec
from snapshot_format.program import DdrBuffer, Kernel, Program
from snapshot_format.target import Target


@functools.lru_cache(maxsize=1 << 12)
def spilled_results(layer: LayerSpec, *, is_output: bool) -> int:
    """A compiler that spills fuses only constants, so every other stage has one. The program writes its own outputs."""
    unfused = (
        stage
        for stage in layer.stages[1:]
        if not any(operand != PREVIOUS and layer.inputs[operand].constant for operand in stage.operands)
    )
    return 1 + len(list(unfused)) - is_output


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
        layer = self._layers[kernel.layer].spec
        spilled_bytes = math.prod(output.tile) * spilled_results(layer, is_output=is_output)
        for prologue in layer.prologues:
            prepared_bytes = sum(math.prod(part.access.tile) for part in kernel.inputs[prologue.prepared])
            spilled_bytes += prepared_bytes * spilled_results(layer.prologue_layer(prologue), is_output=False)
        return (kernel.layer != previous_layer) * self._layer_cycles + spilled_bytes * self._byte_cycles
