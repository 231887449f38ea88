"""The accuracy part of `mapper verify`."""

from pathlib import Path

import snapshot_format
from mapper.accuracy import AccuracyReport, OutputAccuracy, measure_accuracy
from mapper.cli.console import counted, print_table, print_text
from mapper.data import ImageSettings, open_data
from mapper.progress import Progress

NODES_SHOWN = 3


def check_accuracy(
    folder: Path, model: Path, inputs: Path | None, images: ImageSettings, min_sqnr_db: float | None, progress: Progress
) -> AccuracyReport:
    snapshot = snapshot_format.load(folder)
    data = None if inputs is None else open_data(inputs, snapshot.manifest.inputs, images=images, progress=progress)
    if data is None and snapshot.manifest.calibration in ("data", "model"):
        progress.warn("random inputs lie outside the ranges that this snapshot was calibrated on. Give --inputs DATA.")
    return measure_accuracy(snapshot, model, data, min_sqnr_db, progress)


def print_accuracy(report: AccuracyReport) -> None:
    source = "synthetic data" if report.data == "synthetic" else "the given data"
    print_text(f"\nThe emulator against onnxruntime, on {counted(report.executions, 'execution')} of {source}:")
    print_table(["Output", "SQNR dB", "Cosine", "Top-1 agreement", "Worst channel"], map(_output_row, report.outputs))
    for output in report.outputs:
        if output.shape_mismatches:
            print_text(f"{output.name} has another shape in {counted(output.shape_mismatches, 'execution')}.")
    if report.layers:
        print_text("\nThe layers that lose most:")
        rows = ((each.name, each.sqnr_db, each.cumulative_sqnr_db, _nodes(each.nodes)) for each in report.layers)
        print_table(["Layer", "Own SQNR dB", "So far dB", "ONNX nodes"], rows)
    if not report.passed:
        worst = min(report.outputs, key=lambda each: each.sqnr_db)
        print_text(
            f"\n{worst.name} is at {worst.sqnr_db:.1f} dB, under --min-sqnr {report.min_sqnr_db:g}. "
            "Compile with --calibration data like these inputs, and with --precision mixed or --bf16-layer NAME."
        )


def _output_row(output: OutputAccuracy) -> tuple[object, ...]:
    channel = output.worst_channel
    top1 = "" if output.top1_agreement is None else f"{output.top1_agreement:.1%}"
    worst = "" if channel is None else f"{channel.index} of axis {channel.axis}, at {channel.sqnr_db:.1f} dB"
    return (output.name, output.sqnr_db, f"{output.cosine:.5f}", top1, worst)


def _nodes(names: tuple[str, ...]) -> str:
    return ", ".join(names[:NODES_SHOWN]) + (", ..." if len(names) > NODES_SHOWN else "")
