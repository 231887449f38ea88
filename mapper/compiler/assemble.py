"""From a compile's results to a snapshot in memory."""

from collections.abc import Sequence

import mapper
from mapper.compiler.stage_settings import native_format
from mapper.ir.graph import Graph
from mapper.ir.network import CpuSubgraph, Port, Value
from mapper.report import Compiled
from mapper.report.summary import accuracy_notices
from snapshot_format import manifest as stored
from snapshot_format.details import Details, encode_details
from snapshot_format.files.cpu_model import encode_cpu_model
from snapshot_format.files.encoding import encode_program
from snapshot_format.layout import NativeFormat
from snapshot_format.snapshot import Snapshot, seal


def assemble(compiled: Compiled, details: Details) -> Snapshot:
    """A `mapper.runtime.Session` can run the result without its being written."""
    network = compiled.quantized.network
    files = {stored.DETAILS_FILE: encode_details(details)}
    steps: list[stored.Step] = []
    made: list[Value] = []
    mapped = iter(compiled.mapped)
    for index, step in enumerate(network.steps):
        if isinstance(step, CpuSubgraph):
            steps.append(_cpu_step(step, f"cpu_{index}", files))
            made += step.outputs
            continue
        subgraph = next(mapped)
        program, weights = f"npu_{index}.msgpack", f"npu_{index}.weights"
        files |= {program: encode_program(subgraph.program), weights: subgraph.weights()}
        input_formats = [native_format(step.graph.tensors[port.tensor].shape) for port in step.inputs]
        inputs = _ports(step.graph, step.inputs, input_formats)
        steps.append(
            stored.NpuStep(program, weights, inputs, _ports(step.graph, step.outputs, subgraph.output_formats))
        )
        made += (port.value for port in step.outputs)
    output_names = {value.name for value in network.outputs}
    manifest = stored.Manifest(
        format=stored.FORMAT_NAME,
        format_version=stored.FORMAT_VERSION,
        sha256=stored.BLANK_SHA256,
        compiler_version=mapper.__version__,
        network=network.name,
        strategy=compiled.strategy,
        precision=compiled.precision,
        calibration=compiled.quantized.calibration,
        notices=accuracy_notices(compiled.quantized),
        batch=compiled.batch,
        samples_per_execution=network.samples_per_execution,
        target=compiled.target,
        inputs=_values(network.inputs),
        outputs=_values(network.outputs),
        intermediates=_values([value for value in made if value.name not in output_names]),
        steps=tuple(steps),
        files=(),
        images=compiled.images.record(),
    )
    return seal(manifest, tuple(subgraph.program for subgraph in compiled.mapped), files)


def _cpu_step(subgraph: CpuSubgraph, stem: str, files: dict[str, bytes]) -> stored.CpuStep:
    model_name, data_name = f"{stem}.onnx", f"{stem}.data"
    files[model_name], data = encode_cpu_model(subgraph.model, data_name)
    if data is not None:
        files[data_name] = data
    inputs, outputs = (tuple(value.name for value in values) for values in (subgraph.inputs, subgraph.outputs))
    return stored.CpuStep(model_name, inputs, outputs, None if data is None else data_name)


def _ports(graph: Graph, ports: Sequence[Port], formats: Sequence[NativeFormat]) -> tuple[stored.NpuPort, ...]:
    tensors = (graph.tensors[port.tensor] for port in ports)
    return tuple(
        stored.NpuPort(port.value.name, tensor.shape, tensor.type, port.layout, native, port.holds_codes)
        for port, tensor, native in zip(ports, tensors, formats, strict=True)
    )


def _values(values: Sequence[Value]) -> tuple[stored.HostValue, ...]:
    return tuple(stored.HostValue(value.name, value.shape, value.dtype, value.must_be_finite) for value in values)
