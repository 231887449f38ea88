"""The short summary that `compile`, `inspect` and `check` print."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Final

from mapper.cli.console import counted, print_fields, print_table, print_text
from mapper.tools.figures import host_advice, host_fields, range_fields
from snapshot_format.summary import ControlWork, Coverage, Decoding, Summary

_CPU_NODES_SHOWN: Final = 8
_LAYERS_SHOWN: Final = 3


def print_summary(summary: Summary) -> None:
    print_text(f"{heading(summary)}, {summary.strategy}")
    fields = [("Runs on", where_it_runs(summary))]
    if summary.npu_subgraphs:
        fields += _placement_fields(summary)
    else:
        fields += host_fields(summary)
    if summary.decoding:
        fields += _decoding_fields(summary.decoding, summary)
    print_fields([*fields, ("Calibration", summary.calibration), *_accuracy_fields(summary)])
    print_cpu_nodes(summary, _CPU_NODES_SHOWN)
    for notice in filter(None, (host_advice(summary), *summary.notices)):
        print_text(f"Note: {notice}")


def heading(coverage: Coverage) -> str:
    return f"{coverage.network} for {coverage.ip}: {coverage.precision}, batch {coverage.batch}"


def where_it_runs(coverage: Coverage) -> str:
    text = f"{counted(coverage.npu_subgraphs, 'NPU subgraph')}, {counted(coverage.cpu_subgraphs, 'CPU subgraph')}"
    if coverage.uncounted_nodes:
        on_cpu = f"those of {counted(len(coverage.uncounted_nodes), 'node')} on the CPU cannot be counted"
        return f"{text}; {_scaled(coverage.macs_npu, 1000)}MACs a sample on the NPU, an unknown share: {on_cpu}"
    if not coverage.macs_total:
        return text
    # Rounded down, so that 100% means all.
    percent = 1000 * coverage.macs_npu // coverage.macs_total / 10
    return f"{text}; {percent:g}% of {_scaled(coverage.macs_total, 1000)}MACs a sample on the NPU"


def print_cpu_nodes(coverage: Coverage, most: int | None = None) -> None:
    for title, nodes in (("On the CPU", coverage.cpu_nodes), ("MACs not known", coverage.uncounted_nodes)):
        if nodes:
            print_text("")
            print_table((title, "Operator", "Reason"), [(n.name, n.op_type, n.reason) for n in nodes[:most]])
        if most is not None and len(nodes) > most:
            print_text(f"... and {len(nodes) - most} more, which `mapper check` and --json list.")


def cpu_caveat(cpu_subgraphs: int) -> str:
    """What stands beside every latency of a model that has CPU subgraphs."""
    return f", not counting {counted(cpu_subgraphs, 'CPU subgraph')}" if cpu_subgraphs else ""


def _placement_fields(summary: Summary) -> list[tuple[str, str]]:
    l3 = summary.l3_bytes
    latency = f"{summary.latency_ms:.4g} ms a batch, simulated{cpu_caveat(summary.cpu_subgraphs)}"
    amd_ms = summary.data_parallel_ms
    return [
        ("Columns", _ranges(summary.columns)),
        ("Latency", f"{latency}; {summary.samples_per_s or 0:,.0f} samples/s on the NPU"),
        *range_fields(summary),
        *host_fields(summary),
        *_first_inference_fields(summary),
        ("Lower bound", f"{summary.lower_bound_ms:.4g} ms; the latency is {summary.bound_ratio or 0:.2f}x that"),
        ("AMD's rule", f"{amd_ms:.4g} ms with data_parallel, simulated" if amd_ms else "cannot place this model"),
        ("Share of peak", f"{100 * (summary.peak_share or 0):.3g}% of the IP's MAC rate"),
        ("L2", f"{_size(summary.l2_peak_bytes)} of {_size(summary.l2_column_bytes)} in the fullest column"),
        (
            "L3",
            f"weights {_size(l3.weights)}, inputs {_size(l3.ifm)}, outputs {_size(l3.ofm)}, spills {_size(l3.spill)}",
        ),
        *([("Control", _control_text(summary.control))] if summary.control else []),
    ]


def _decoding_fields(figures: Decoding, summary: Summary) -> list[tuple[str, str]]:
    each = " for each sample" if summary.batch > 1 else ""
    read = f"{_size(figures.weight_bytes)} of weights and {_size(figures.cache_bytes)} of cache"
    ratio = summary.latency_ms / figures.ddr_limit_ms
    prompt = f"a prompt of {figures.prompt_tokens}, taken {figures.prefill_tokens} at a time"
    return [
        ("Decoding", f"{1e3 / figures.token_ms:,.0f} tokens/s{each} at a context of {figures.context}, end to end"),
        (
            "DDR's limit",
            f"{1e3 / figures.ddr_limit_ms:,.0f} tokens/s, to read {read}; the latency is {ratio:.2f}x that time",
        ),
        ("First token", f"{figures.first_token_ms:.4g} ms after {prompt}, end to end"),
    ]


def _first_inference_fields(summary: Summary) -> Iterator[tuple[str, str]]:
    if summary.first_inference_ms is not None:
        resident = f"{_size(summary.resident_bytes)} of weights, which stay while no other model uses these columns"
        yield "First inference", f"{summary.first_inference_ms:.4g} ms, simulated. It loads {resident}"


def _control_text(control: ControlWork) -> str:
    work = (
        counted(control.transfers, "transfer"),
        counted(control.descriptor_writes, "descriptor write"),
        counted(control.route_changes, "route change"),
    )
    return f"{', '.join(work)}; the busiest controller is {control.busy_share or 0:.0%} busy"


def _accuracy_fields(summary: Summary) -> Iterator[tuple[str, str]]:
    if summary.sqnr_db is not None:
        executions = counted(summary.sqnr_executions, "execution")
        unseen = f"{summary.held_out_executions} of which set no scale"
        if not summary.held_out_executions:
            unseen = "which also set the scales"
        yield "Accuracy", f"{summary.sqnr_db:.1f} dB at the worst output, on {executions}, {unseen}"
    in_bf16 = [each.name for each in summary.promoted if each.to == "bf16"]
    if names := in_bf16 or (summary.mixed.bf16_layers if summary.mixed else ()):
        more = ", ..." if len(names) > _LAYERS_SHOWN else ""
        yield "In BF16", f"{counted(len(names), 'layer')}: {', '.join(names[:_LAYERS_SHOWN])}{more}"


def _ranges(columns: Sequence[int]) -> str:
    runs = [[column for _, column in run] for _, run in itertools.groupby(enumerate(columns), lambda at: at[1] - at[0])]
    return ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


def _size(size_bytes: int) -> str:
    return f"{_scaled(size_bytes, 1024)}B"


def _scaled(count: int, step: int) -> str:
    power = max(power for power in range(5) if count >= step**power or not power)
    return f"{count / step**power:.1f} {' KMGT'[power]}" if power else f"{count} "
