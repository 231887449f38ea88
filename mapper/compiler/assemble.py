"""From a compile's results to a snapshot in memory."""

from collections.abc import Sequence

from msgspec.structs import asdict, replace

import mapper
from mapper.ir.network import CpuSubgraph, NpuSubgraph, Value
from mapper.report import Compiled
from mapper.report.summary import accuracy_notices
from snapshot_format import manifest as stored
from snapshot_format.details import Details, encode_details
from snapshot_format.files.cpu_model import encode_cpu_model
from snapshot_format.files.encoding import encode_program
from snapshot_format.snapshot import Snapshot, seal


def assemble(compiled: Compiled, details: Details) -> Snapshot:
    """A `mapper.runtime.Session` can run the result without its being written."""
    network = compiled.quantized.network
    files = {stored.DETAILS_FILE: encode_details(details)}
    call = _call(compiled, files)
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
        **asdict(call),
        files=(),
        images=compiled.images.record(),
        decoder=network.decoder,
        prefill=_call(compiled.prefill, files, call) if compiled.prefill else None,
    )
    programs = [tuple(each.program for each in one.mapped) if one else () for one in (compiled, compiled.prefill)]
    return seal(manifest, programs[0], files, programs[1])


def _call(compiled: Compiled, files: dict[str, bytes], decode: stored.Prefill | None = None) -> stored.Prefill:
    """The values and steps of one kind of call, whose files it adds. A prefill joins those of its `decode`."""
    network, prefix = compiled.quantized.network, "prefill_" if decode else ""
    shared = (step.weights for step in (decode.steps if decode else ()) if isinstance(step, stored.NpuStep))
    steps: list[stored.Step] = []
    made: list[Value] = []
    mapped = iter(compiled.mapped)
    for step, record in zip(network.steps, compiled.steps, strict=True):
        if isinstance(record, stored.CpuStep):
            assert isinstance(step, CpuSubgraph)
            steps.append(_with_cpu_files(record, step, files, prefix, shares=bool(decode or compiled.prefill)))
            made += step.outputs
        else:
            assert isinstance(step, NpuSubgraph)
            subgraph = next(mapped)
            record = replace(record, program=prefix + record.program, weights=next(shared, record.weights))
            files[record.program] = encode_program(subgraph.program)
            files[record.weights] = subgraph.weights(files.get(record.weights))
            steps.append(record)
            made += (port.value for port in step.outputs)
    output_names = {value.name for value in network.results}
    return stored.Prefill(
        inputs=_values(network.inputs),
        outputs=_values(network.results),
        intermediates=_values([value for value in made if value.name not in output_names]),
        steps=tuple(steps),
        states=network.states,
    )


def _with_cpu_files(
    record: stored.CpuStep, subgraph: CpuSubgraph, files: dict[str, bytes], prefix: str, shares: bool
) -> stored.CpuStep:
    data_name = f"{record.model.removesuffix('.onnx')}.data"
    record = replace(record, model=prefix + record.model)
    files[record.model], data = encode_cpu_model(subgraph.model, data_name, shares)
    if data is None:
        return record
    if files.setdefault(data_name, data) != data:
        data_name = prefix + data_name
        files[record.model], _ = encode_cpu_model(subgraph.model, data_name, shares)
        files[data_name] = data
    return replace(record, data=data_name)


def _values(values: Sequence[Value]) -> tuple[stored.HostValue, ...]:
    return tuple(
        stored.HostValue(each.name, each.shape, each.dtype, each.must_be_finite, each.fixed_value) for each in values
    )
