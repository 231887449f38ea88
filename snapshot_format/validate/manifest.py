"""What a manifest must satisfy beyond the types of its fields."""

import math
from collections.abc import Iterator

from snapshot_format import limits
from snapshot_format.manifest import (
    DETAILS_FILE,
    MANIFEST_FILE,
    HostValue,
    Manifest,
    NpuPort,
    NpuStep,
    step_files,
    step_inputs,
    step_outputs,
)
from snapshot_format.numbers import CHANNELS, INTEGER_RANGES, WORD_BYTES
from snapshot_format.program import Program
from snapshot_format.validate.state import prefill_fault, state_faults
from snapshot_format.validate.target import target_fault


def manifest_fault(manifest: Manifest) -> str | None:
    """The first thing wrong with a manifest."""
    return next(_faults(manifest), None)


def step_fault(manifest: Manifest, step: NpuStep, program: Program, weights_bytes: int) -> str | None:
    """The first way in which a program does not belong to its step."""
    if program.samples != manifest.executions:
        return f"it runs {program.samples} executions, and the manifest's batch has {manifest.executions}"
    if bool(program.control) != manifest.has_control:
        found, rule = ("a", "none") if program.control else ("no", "one")
        return f"it has {found} control program, and a program of format {manifest.format_version} has {rule}"
    wanted_bytes = sum(region.size_bytes for region in program.regions if region.kind == "weights")
    if wanted_bytes != weights_bytes:
        return f"it needs {wanted_bytes} bytes of weights, and {step.weights} has {weights_bytes}"
    for region in program.regions:
        if region.kind in ("input", "output"):
            ports = step.inputs if region.kind == "input" else step.outputs
            if region.port >= len(ports) or region.size_bytes != ports[region.port].size_bytes:
                return f"its {region.kind} {region.port} of {region.size_bytes} bytes matches no port in the manifest"
    written = {(region.port, region.sample) for region in program.regions if region.kind == "output"}
    if len(written) != len(step.outputs) * program.unit_samples:
        return "it has no region for one of the manifest's outputs"
    return None


def _faults(manifest: Manifest) -> Iterator[str]:
    if fault := target_fault(manifest.target):
        yield f"its target is impossible: {fault}"
    if manifest.batch > limits.MAX_BATCH:
        yield f"its batch of {manifest.batch} is past the limit of {limits.MAX_BATCH}"
    if manifest.batch % manifest.samples_per_execution:
        yield f"its batch of {manifest.batch} is no multiple of {manifest.samples_per_execution}"
    yield from _file_faults(manifest)
    values = manifest.values()
    for value in (*manifest.inputs, *manifest.intermediates, *manifest.outputs):
        if value != values[value.name]:
            yield f"it describes the value {value.name!r} in two ways"
        if value.shape is not None and _too_large(value.shape):
            yield f"the value {value.name!r} is past {limits.MAX_RANK} axes or {limits.MAX_VALUE_ELEMENTS} elements"
    yield from _order_faults(manifest, values)
    for step in manifest.npu_steps:
        for port in (*step.inputs, *step.outputs):
            if fault := _port_fault(port, values[port.value]):
                yield f"the port of {port.value!r} {fault}"
    yield from state_faults(manifest)
    if prefill := manifest.of_prefill():
        yield from _faults(prefill)
        if fault := prefill_fault((manifest.states, manifest.steps), (prefill.states, prefill.steps)):
            yield fault
        if any(prefill.values()[state.input].shape != values[state.input].shape for state in manifest.states):
            yield "its prefill's states have other shapes"


def _too_large(shape: tuple[int, ...]) -> bool:
    return len(shape) > limits.MAX_RANK or math.prod(max(side, 1) for side in shape) > limits.MAX_VALUE_ELEMENTS


def _file_faults(manifest: Manifest) -> Iterator[str]:
    used = [DETAILS_FILE, *(name for step in manifest.steps for name in step_files(step))]
    if manifest.prefill:
        used += {name for step in manifest.prefill.steps for name in step_files(step)}.difference(used)
    sizes = {file.name: file.size_bytes for file in manifest.files}
    if sorted(used) != sorted(sizes) or len(sizes) != len(manifest.files) or MANIFEST_FILE in sizes:
        yield "its list of files is not that of its steps"
    most = {DETAILS_FILE: limits.MAX_DETAILS_BYTES}
    most |= {step.program: limits.MAX_PROGRAM_BYTES for step in manifest.npu_steps}
    for name, limit in most.items():
        if sizes[name] > limit:
            yield f"{name} has {sizes[name]} bytes, past the limit of {limit}"
    if sum(sizes.values()) > limits.MAX_SNAPSHOT_BYTES:
        yield f"its files have {sum(sizes.values())} bytes, past the limit of {limits.MAX_SNAPSHOT_BYTES}"


def _order_faults(manifest: Manifest, values: dict[str, HostValue]) -> Iterator[str]:
    made = {value.name for value in manifest.inputs}
    if len(made) != len(manifest.inputs) or any(value.shape is None for value in manifest.inputs):
        yield "its inputs must have distinct names and fixed shapes"
    for index, step in enumerate(manifest.steps):
        for name in step_inputs(step):
            if name not in made:
                yield f"step {index} reads {name!r}, which nothing before it makes"
        for name in step_outputs(step):
            if name in made or name not in values:
                yield f"step {index} makes {name!r}, which is made twice or not described"
            made.add(name)
    for value in manifest.outputs:
        if value.name not in made:
            yield f"nothing makes the output {value.name!r}"


def _port_fault(port: NpuPort, value: HostValue) -> str | None:
    layout = port.layout
    if _too_large(layout.dims) or sorted(layout.order) != list(range(len(layout.dims))):
        return "has a layout that is no order of its axes"
    if value.shape is None or not math.prod(value.shape) == math.prod(layout.dims) == math.prod(port.shape):
        return "has another size than its value"
    if (port.format == "NHWC4") != (port.shape[CHANNELS] <= WORD_BYTES):
        return f"cannot hold {port.shape[CHANNELS]} channels as {port.format}"
    if port.type.dtype not in ("int8", "uint8", "bf16"):
        return f"has the type {port.type.dtype}, which no feature map has"
    least, most = INTEGER_RANGES.get(port.type.dtype, (0, 0))
    if not least <= port.type.zero_point <= most:
        return f"has a zero point outside {port.type.dtype}"
    return None
