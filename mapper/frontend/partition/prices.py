"""Rough times of a node on either side, and of a value that crosses, before anything is lowered or placed."""

import math
from dataclasses import dataclass
from typing import Final

from mapper.frontend.lowering.layout import host_layout, with_channels
from mapper.frontend.lowering.rule import RULES
from mapper.frontend.model import CODE_TYPES, Node, Operand
from mapper.frontend.partition.cpu import cpu_work
from mapper.frontend.partition.macs import node_macs
from mapper.target.host import call_time, cpu_time, input_time, output_time
from snapshot_format.layout import native_format
from snapshot_format.manifest import Exchange, NpuPort
from snapshot_format.numbers import NumberType, ceil_div
from snapshot_format.target import Target

_COLUMN_BYTES_PER_CYCLE: Final = 16


@dataclass(frozen=True)
class Prices:
    """Ms a batch. The host's come from its model. The NPU's are a roofline in INT8, with a sample on each unit.

    That is enough to choose by: the host takes a hundred times as long over a value as the NPU does.
    """

    target: Target
    executions: int
    exchange: Exchange

    @property
    def call_ms(self) -> float:
        return call_time(self.target.device.host).total_ms

    def on_cpu_ms(self, node: Node) -> float:
        """Its MACs count at the slow end of the host's range, since no timing stands behind their cost."""
        host = self.target.device.host
        return cpu_time(host, cpu_work([node]), self.executions).total_ms * (
            host.error_factor if node_macs(node) else 1
        )

    def on_npu_ms(self, node: Node) -> float:
        if not RULES[node.kind].computes:
            return 0.0
        device = self.target.device
        macs_per_cycle = math.prod(device.core.int8_matrix) * device.compute_rows * device.unit_columns
        moved_bytes = sum(each.size for each in (*node.inputs, *node.outputs))
        cycles = max(node_macs(node) / macs_per_cycle, moved_bytes / _COLUMN_BYTES_PER_CYCLE / device.unit_columns)
        turns = ceil_div(self.executions, self.target.native_batch)
        return self.target.milliseconds(math.ceil(turns * cycles) + device.profile.layer_overhead_cycles)

    def crossing_ms(self, value: Operand, *, enters: bool, is_direct: bool) -> float:
        """`is_direct`: it passes straight between the application and the NPU."""
        layout = with_channels(value.shape, 1 if value.rank > 3 else value.rank - 1)
        shape = layout.tensor_shape
        port = NpuPort(
            value.name,
            shape,
            NumberType("int8"),
            host_layout(layout.view(value.name)),
            native_format(shape),
            holds_codes=value.dtype in CODE_TYPES,
        )
        time = input_time if enters else output_time
        return time(self.target.device.host, port, self.exchange if is_direct else "float", self.executions).total_ms
