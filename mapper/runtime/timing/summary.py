"""The run summary, as text."""

from collections.abc import Iterator

from mapper.io.data.executions import shape_text
from mapper.runtime.exchange.endpoints import Endpoint, Interface
from mapper.runtime.timing.history import History
from snapshot_format.manifest import Manifest, NpuStep
from snapshot_format.target import Host


def run_summary(manifest: Manifest, interface: Interface, history: History, unsized_nodes: int) -> str:
    target = manifest.target
    npu_count = sum(isinstance(step, NpuStep) for step in interface.steps)
    last_column = target.first_column + target.columns - 1
    fields = [
        ("Device", f"{target.device.name} (emulated), {target.ip}, columns {target.first_column} to {last_column}"),
        ("Inferences", f"{len(history)}, of a batch of {manifest.batch}"),
        *(("Input", _describe(each, manifest.executions)) for each in interface.inputs),
        *(("Output", _describe(each, manifest.executions)) for each in interface.outputs),
        ("Subgraphs", f"{npu_count} on the NPU, {len(interface.steps) - npu_count} on the CPU"),
    ]
    lines = [f"Run summary of {manifest.network}", *(f"  {label:<11} {text}" for label, text in fields)]
    if len(history):
        lines += ["", *_board_lines(history, target.device.host)]
        if unsized_nodes:
            lines.append(f"  The work of {unsized_nodes} of the CPU's nodes depends on the data, and is missing.")
        lines += ["", _local_line(history)]
    return "\n".join(lines)


def _board_lines(history: History, host: Host) -> Iterator[str]:
    yield f"  {'ms a batch, on a board':<24} {'min':>9} {'max':>9} {'median':>9} {'samples/s':>12}"
    for row in history.rows():
        yield (
            f"  {'  ' * row.depth + row.name:<24} {row.min_ms:9.3f} {row.max_ms:9.3f} {row.median_ms:9.3f} "
            f"{row.samples_per_s:12,.1f}  {'simulated' if row.name == 'AI acceleration' else 'estimated'}"
        )
    caveat = ", whose costs are extrapolated" if host.is_extrapolated else ""
    yield f"  The host's rows are for one core of the {host.name}{caveat}."
    wait_ms, networks = history.longest_wait()
    if networks:
        yield f"  It takes turns on its IP with {', '.join(networks)}, so a batch may also wait {wait_ms:.3f} ms."


def _local_line(history: History) -> str:
    parts = ", ".join(f"{work} {ms:.3g}" for work, ms in history.local_ms().items())
    return f"  This machine's own median ms, which say nothing of a board: {parts}."


def _describe(endpoint: Endpoint, executions: int) -> str:
    shape, native_shape = endpoint.batch_shape("model", executions), endpoint.batch_shape("native", executions)
    text = f"{endpoint.value.name!r} {'(shape depends on the data)' if shape is None else shape_text(shape)}"
    text += f" {endpoint.value.dtype}"
    if endpoint.port and native_shape:
        text += f"; native {shape_text(native_shape)} {endpoint.port.type.dtype} {endpoint.port.format}"
    return text
