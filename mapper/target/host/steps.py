"""The host's time for a batch, on one core. Every time is linear in the costs of `Host`."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import Final

from msgspec.structs import replace

from mapper.target.host.operators import OperandSize, operator_work
from snapshot_format.manifest import CpuStep, Exchange, NpuPort, NpuStep, OperatorWork, Step, step_inputs
from snapshot_format.numbers import CHANNEL_GROUP, padded_channels
from snapshot_format.snapshot import Snapshot
from snapshot_format.summary import HostTime
from snapshot_format.target import Host

_CACHE_LINE_BYTES: Final = 64
_FLOAT_BYTES: Final = 4
_MS_PER_NS: Final = 1e-6
_MS_PER_US: Final = 1e-3


def call_time(host: Host) -> HostTime:
    """Starting one subgraph, on the NPU or the CPU, whatever the batch."""
    return HostTime(calls_ms=host.call_us * _MS_PER_US)


def input_time(host: Host, port: NpuPort, exchange: Exchange, executions: int) -> HostTime:
    """Bringing a tensor to the NPU. One that a CPU subgraph makes is exchanged as `float`."""
    converted, reorder_ns, copied_bytes = _crossing(host, port, exchange)
    scale = executions * _MS_PER_NS
    return HostTime(
        input_quantize_ms=scale * converted * host.quantize_value_ns,
        input_reorder_ms=scale * reorder_ns,
        input_copy_ms=scale * copied_bytes * host.copy_in_byte_ns,
        calls_ms=executions * host.buffer_us * _MS_PER_US,
    )


def output_time(host: Host, port: NpuPort, exchange: Exchange, executions: int) -> HostTime:
    """Taking a tensor from the NPU. One that a later subgraph reads is exchanged as `float`."""
    converted, reorder_ns, copied_bytes = _crossing(host, port, exchange)
    scale = executions * _MS_PER_NS
    return HostTime(
        output_copy_ms=scale * copied_bytes * host.copy_out_byte_ns,
        output_reorder_ms=scale * reorder_ns,
        output_dequantize_ms=scale * converted * host.dequantize_value_ns,
        calls_ms=executions * host.buffer_us * _MS_PER_US,
    )


def cpu_time(host: Host, work: OperatorWork, executions: int) -> HostTime:
    """Operators alone, without their subgraph's call."""
    ns = (
        work.moved_bytes * host.operator_byte_ns
        + work.function_values * host.function_value_ns
        + work.macs * host.mac_ns
    )
    return HostTime(cpu_subgraphs_ms=executions * (work.nodes * host.node_us * _MS_PER_US + ns * _MS_PER_NS))


def step_times(
    host: Host, steps: Sequence[Step], outputs: Collection[str], exchange: Exchange, executions: int
) -> tuple[HostTime, ...]:
    """For each step of a model whose outputs have these names. Each CPU step must have its `work`.

    The `exchange` holds for the tensors that go straight between the application and the NPU, in one form.
    """
    readers: defaultdict[str, set[NpuPort | None]] = defaultdict(set)
    made: set[str] = set()
    for step in steps:
        for index, name in enumerate(step_inputs(step)):
            readers[name].add(step.inputs[index] if isinstance(step, NpuStep) else None)
        made.update((port.value for port in step.outputs) if isinstance(step, NpuStep) else step.outputs)

    def parts(step: Step) -> Iterable[HostTime]:
        if isinstance(step, CpuStep):
            assert step.work is not None
            yield cpu_time(host, step.work, executions)
            return
        for port in (each for each in step.inputs if not each.resident):
            is_direct = port.value not in made and port.value not in outputs and len(readers[port.value]) == 1
            yield input_time(host, port, exchange if is_direct else "float", executions)
        for port in (each for each in step.outputs if not each.resident):
            yield output_time(host, port, "float" if port.value in readers else exchange, executions)

    return tuple(sum(parts(step), call_time(host)) for step in steps)


def snapshot_steps(snapshot: Snapshot) -> tuple[Step, ...]:
    """Its steps, ready for `step_times`. Where it is too old to record a CPU step's work, its details give that."""
    return tuple(
        replace(step, work=_work_from_details(snapshot, index))
        if isinstance(step, CpuStep) and step.work is None
        else step
        for index, step in enumerate(snapshot.manifest.steps)
    )


def _work_from_details(snapshot: Snapshot, partition: int) -> OperatorWork:
    """The details hold neither types nor constants, so every operand counts as float32, and constants as nothing."""
    manifest, nodes = snapshot.manifest, snapshot.details.nodes
    shapes = {value.name: value.shape for value in manifest.inputs}
    shapes |= {name: shape for node in nodes for name, shape in zip(node.outputs, node.output_shapes, strict=False)}

    def operands(names: Sequence[str]) -> list[OperandSize | None]:
        sizes = (None if (shape := shapes.get(name)) is None else math.prod(shape) for name in names)
        return [None if size is None else OperandSize(size, size * _FLOAT_BYTES) for size in sizes]

    together = manifest.samples_per_execution
    own = (node for node in nodes if node.partition == partition)
    return sum(
        (
            operator_work(each.op_type, operands(each.inputs), operands(each.outputs), each.macs * together)
            for each in own
        ),
        OperatorWork(),
    )


def _crossing(host: Host, port: NpuPort, exchange: Exchange) -> tuple[int, float, int]:
    """For one execution: the values to convert, the ns to reorder them, and the bytes to copy."""
    values = math.prod(port.shape)
    converted = values if exchange == "float" and not port.holds_codes else 0
    reordered = values if exchange in ("float", "quantized") and not _is_one_run(port) else 0
    reorder_ns = reordered * (host.reorder_value_ns + _cache_miss_share(port) * host.cache_miss_ns)
    return converted, reorder_ns, 0 if exchange == "zero-copy" else port.size_bytes


def _is_one_run(port: NpuPort) -> bool:
    """Whether the values lie in DDR as in the model, with padding at most at the end."""
    rows, width, channels = port.shape
    in_planes = port.format == "NC8HW8" and channels > CHANNEL_GROUP
    return not port.layout.reorders and (rows * width == 1 or (channels == padded_channels(channels) and not in_planes))


def _cache_miss_share(port: NpuPort) -> float:
    """Of the values that a transposition moves, those that start a new cache line.

    It walks the longer of the two innermost axes, in strides of the shorter: 3 for an image, 85 for a detector's map.
    """
    dims = port.layout.dims
    axes = [axis for axis in range(len(dims)) if dims[axis] > 1]
    runs: list[list[int]] = []
    for axis in (each for each in port.layout.order if dims[each] > 1):
        if runs and axes.index(axis) == axes.index(runs[-1][-1]) + 1:
            runs[-1].append(axis)
        else:
            runs.append([axis])
    if not runs or runs[-1][-1] == axes[-1]:
        return 0.0
    innermost = (runs[-1], next(run for run in runs if run[-1] == axes[-1]))
    stride = min(math.prod(dims[axis] for axis in run) for run in innermost)
    return min(1.0, stride * port.type.element_bytes / _CACHE_LINE_BYTES)
