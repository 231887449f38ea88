"""The accuracy part of `mapper verify`."""

from pathlib import Path

from mapper.cli.console import counted, print_table, print_text
from mapper.io.data import open_data
from mapper.options import Options
from mapper.progress import Progress
from mapper.tools.verify import AccuracyReport, OutputAccuracy, measure_accuracy
from snapshot_format.snapshot import Snapshot
from snapshot_format.summary import Summary

NODES_SHOWN = 3
UNRELATED_DB = 6.0
"""Rounding seldom leaves an output under this; other weights do."""


def check_accuracy(
    snapshot: Snapshot,
    model: Path,
    inputs: Path | None,
    options: Options,
    min_sqnr_db: float | None,
    progress: Progress,
) -> AccuracyReport:
    manifest = snapshot.manifest
    images = options.images(manifest)
    data = None if inputs is None else open_data(inputs, manifest.inputs, images=images, progress=progress)
    return measure_accuracy(snapshot, model, data, min_sqnr_db, progress)


def verdict(report: AccuracyReport, summary: Summary) -> str:
    if report.passed:
        unjudged = [each.name for each in report.outputs if each.passed is None]
        scope = " on random data; give --inputs DATA to judge it on yours" if report.data == "synthetic" else ""
        return f"passed{scope}" + (f". Not judged, being all zero: {', '.join(unjudged)}" if unjudged else "")
    return "NOT JUDGED" if _is_blank(report) or _is_out_of_range(report, summary) else "FAILED"


def advice(report: AccuracyReport, summary: Summary) -> str | None:
    """Why it did not pass, and what to try."""
    if report.passed:
        return None
    if _is_blank(report):
        return "On this data every output is zero, empty or not finite. Give --inputs DATA that the model responds to."
    worst = min((each for each in report.outputs if each.passed is False), key=lambda each: each.sqnr_db)
    cause = f"{worst.name} is at {worst.sqnr_db:.1f} dB, under --min-sqnr {report.min_sqnr_db:g}."
    if worst.sqnr_db >= report.min_sqnr_db:
        cause = f"Beside its huge values, the rest of {worst.name} is at {worst.unmasked_sqnr_db:.1f} dB."
    if _is_out_of_range(report, summary):
        return (
            f"{cause} Either this is not the model that was compiled, or random data is too unlike that which "
            "set the scales. Give --inputs DATA to tell which."
        )
    if worst.shape_mismatches:
        cause += " Its shape depends on the data, so one borderline value changes it."
    elif min(worst.sqnr_db, worst.unmasked_sqnr_db) < UNRELATED_DB:
        cause += " Is this the model that was compiled, with the same weights?"
    if summary.sqnr_db is not None and summary.sqnr_db >= report.min_sqnr_db:
        cause += f" The compile measured {summary.sqnr_db:.1f} dB on its calibration data."
    flags = "--calibration data like these inputs" + ("" if summary.precision == "auto" else ", --precision auto")
    return f"{cause} Compile this model again with {flags} and a higher --min-sqnr."


def _is_blank(report: AccuracyReport) -> bool:
    return all(each.passed is None for each in report.outputs)


def _is_out_of_range(report: AccuracyReport, summary: Summary) -> bool:
    return report.data == "synthetic" and summary.calibration in ("data", "model")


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


def _output_row(output: OutputAccuracy) -> tuple[object, ...]:
    channel = output.worst_channel
    top1 = "" if output.top1_agreement is None else f"{output.top1_agreement:.1%}"
    worst = "" if channel is None else f"{channel.index} of axis {channel.axis}, at {channel.sqnr_db:.1f} dB"
    return (output.name, output.sqnr_db, f"{output.cosine:.5f}", top1, worst)


def _nodes(names: tuple[str, ...]) -> str:
    return ", ".join(names[:NODES_SHOWN]) + (", ..." if len(names) > NODES_SHOWN else "")
