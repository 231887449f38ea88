"""The board's host: what it takes to call the NPU, to exchange tensors with it, and to run CPU subgraphs."""

from mapper.target.host.operators import OperandSize, operator_work
from mapper.target.host.steps import call_time, cpu_time, input_time, output_time, snapshot_steps, step_times

__all__ = [
    "OperandSize",
    "call_time",
    "cpu_time",
    "input_time",
    "operator_work",
    "output_time",
    "snapshot_steps",
    "step_times",
]
