"""The run summary, as text."""

from mapper.io.data.executions import shape_text
from mapper.runtime.exchange.endpoints import Endpoint, Interface
from mapper.runtime.history import History
from snapshot_format.manifest import Manifest, NpuStep


def run_summary(manifest: Manifest, interface: Interface, history: History) -> str:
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
    if rows := history.rows():
        lines.append(f"\n  {'ms a batch':<22} {'min':>9} {'max':>9} {'median':>9} {'samples/s':>12}")
        lines += [
            f"  {'  ' * row.depth + row.name:<22} {row.min_ms:9.3f} {row.max_ms:9.3f} {row.median_ms:9.3f} "
            f"{row.samples_per_s:12,.1f}  {row.source}"
            for row in rows
        ]
        first = "The first inference is left out." if len(history) > 1 else "These are of the first inference alone."
        lines.append(f"\n  {first} Measured rows are this machine's times; the emulator's own is in no row.")
    return "\n".join(lines)


def _describe(endpoint: Endpoint, executions: int) -> str:
    shape, native_shape = endpoint.batch_shape("model", executions), endpoint.batch_shape("native", executions)
    text = f"{endpoint.value.name!r} {'(shape depends on the data)' if shape is None else shape_text(shape)}"
    text += f" {endpoint.value.dtype}"
    if endpoint.port and native_shape:
        text += f"; native {shape_text(native_shape)} {endpoint.port.type.dtype} {endpoint.port.format}"
    return text
