#!/usr/bin/env python3
"""Print the accuracy tables of docs/guides/accuracy.md: mapper beside onnxruntime's static quantizer.

CORPUS holds NAME.onnx, NAME.calibration.npz and NAME.samples.npz for each model. Both tools
calibrate on the first and are judged on the second, against the float model in onnxruntime.
mapper's outputs come from the emulator, and its times from the simulator.
"""

import argparse
import importlib
import logging
import re
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx

import mapper
import snapshot_format
from mapper.io.data import Execution, open_data
from mapper.io.onnx_sessions import import_onnxruntime
from mapper.runtime import Session
from mapper.runtime.batches import run_all
from mapper.tools.verify.metrics import OutputMeter
from mapper.tools.verify.reference import Reference
from snapshot_format.manifest import Manifest

import_onnxruntime()
quantization: Any = importlib.import_module("onnxruntime.quantization")

ROOT = Path(__file__).parents[1]
TRAINED = ("resnet18", "resnet50", "orientation", "ppocr_cls", "ppocr_det", "minilm", "magika")
DETECTOR = "yolov8n"
BOX_CHANNELS = 4
PRECISIONS = ("int8", "auto", "bf16")
PER_CHANNEL_OPSET = 13
IP = "VE2802_NPU_IP_O16_A080_M3"
TABLES = re.compile(r"(?<=<!-- accuracy_table.py -->\n).*(?=<!-- end -->)", re.DOTALL)


@dataclass(frozen=True)
class Subject:
    model: Path
    calibration: Path
    samples: Path


@dataclass(frozen=True)
class Results:
    expected: list[Execution]
    outputs: dict[str, list[Execution]]
    """By precision, and under "onnxruntime" unless its quantizer failed."""
    summaries: dict[str, dict[str, Any]]


class CalibrationReader(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, path: Path, manifest: Manifest) -> None:
        names = [each.name for each in manifest.inputs]
        self._feeds = (dict(zip(names, each, strict=True)) for each in open_data(path, manifest.inputs))

    def get_next(self) -> dict[str, Any] | None:
        return next(self._feeds, None)


def quantize_with_onnxruntime(subject: Subject, manifest: Manifest, folder: Path) -> Path:
    """As its manual advises: folded first, then QDQ with per-channel weights and min-max ranges."""
    folded, quantized = folder / "folded.onnx", folder / "quantized.onnx"
    model = onnx.load(subject.model)
    if max(each.version for each in model.opset_import if not each.domain) < PER_CHANNEL_OPSET:
        model = onnx.version_converter.convert_version(model, PER_CHANNEL_OPSET)
    onnx.save(model, folded)
    quantization.quant_pre_process(folded, folded, skip_symbolic_shape=True)
    quantization.quantize_static(folded, quantized, CalibrationReader(subject.calibration, manifest), per_channel=True)
    return quantized


def run(subject: Subject, precisions: Sequence[str], strategy: str) -> Results:
    outputs, summaries = {}, {}
    with tempfile.TemporaryDirectory() as scratch:
        for precision in precisions:
            print(f"{subject.model.stem}: {precision}", file=sys.stderr)
            folder = Path(scratch, precision)
            summaries[precision] = mapper.compile(
                subject.model,
                ip=IP,
                output=folder,
                precision=precision,
                calibration=subject.calibration,
                strategy=strategy,
            )
            snapshot = snapshot_format.load(folder)
            samples = open_data(subject.samples, snapshot.manifest.inputs)
            with Session(snapshot) as session:
                outputs[precision] = list(run_all(session, samples))
        manifest = snapshot.manifest
        try:
            quantized = quantize_with_onnxruntime(subject, manifest, Path(scratch))
            outputs["onnxruntime"] = list(Reference(quantized, manifest).run_all(samples))
        except Exception as error:  # Its failures have no common base, and are a result too.
            print(f"{subject.model.stem}: onnxruntime's quantizer fails: {error}", file=sys.stderr)
    return Results(list(Reference(subject.model, manifest).run_all(samples)), outputs, summaries)


def worst_sqnr(results: Results, tool: str, part: Any = ...) -> str:
    if tool not in results.outputs:
        return "fails" if tool == "onnxruntime" else ""
    meters = [OutputMeter("", None) for _ in results.expected[0]]
    for found, expected in zip(results.outputs[tool], results.expected, strict=True):
        for meter, ours, theirs in zip(meters, found, expected, strict=True):
            meter.add(ours[part], theirs[part])
    return f"{min(meter.result().sqnr_db for meter in meters):.1f}"


def sqnr_row(label: str, results: Results, part: Any = ...) -> list[str]:
    auto = results.summaries.get("auto")
    times = (results.summaries.get(precision) for precision in PRECISIONS)
    return [
        label,
        *(worst_sqnr(results, tool, part) for tool in ("onnxruntime", *PRECISIONS)),
        *((f"{auto['sqnr_db']:.1f}", str(len(auto["promoted"]))) if auto else ("", "")),
        *(f"{summary['latency_ms']:.2f}" if summary else "" for summary in times),
    ]


def corpus_rows(corpus: Path, names: Sequence[str], precisions: Sequence[str], strategy: str) -> Iterator[list[str]]:
    for name in names:
        subject = Subject(*(corpus / f"{name}.{suffix}" for suffix in ("onnx", "calibration.npz", "samples.npz")))
        results = run(subject, precisions, strategy)
        yield sqnr_row(name, results)
        if name == DETECTOR:
            yield sqnr_row(f"{name}, scores only", results, np.s_[:, BOX_CHANNELS:])


def digits_row(precisions: Sequence[str], strategy: str) -> list[str]:
    models = ROOT / "models"
    subject = Subject(models / "digits.onnx", models / "digits.calibration.npz", models / "digits.test.npz")
    results = run(subject, precisions, strategy)
    labels = np.loadtxt(models / "digits.labels.txt", dtype=int)
    runs = [results.expected, *(results.outputs.get(tool) for tool in ("onnxruntime", *PRECISIONS))]
    shares = (each and np.mean([logits.argmax() for (logits,) in each] == labels) for each in runs)
    return [f"digits, {len(labels)} test images", *(f"{share:.2%}" if share is not None else "" for share in shares)]


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [headings, ["---", *["---:"] * (len(headings) - 1)], *rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("names", nargs="*", default=[*TRAINED, DETECTOR])
    parser.add_argument("--precisions", nargs="+", choices=PRECISIONS, default=PRECISIONS)
    parser.add_argument("--strategy", default="tensor_parallel", help="it changes the times only")
    parser.add_argument("--write", action="store_true", help="put the tables into docs/guides/accuracy.md too")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)

    tools = ["onnxruntime INT8", "INT8", "Auto", "BF16"]
    rows = corpus_rows(arguments.corpus, arguments.names, arguments.precisions, arguments.strategy)
    text = table(["SQNR, dB", *tools, "Auto's own figure", "Promoted", "INT8 ms", "Auto ms", "BF16 ms"], rows)
    text += "\n" + table(["Labelled accuracy", "Float", *tools], [digits_row(arguments.precisions, arguments.strategy)])
    print(text, end="")
    if arguments.write:
        page = ROOT / "docs/guides/accuracy.md"
        page.write_text(TABLES.sub(lambda _: text, page.read_text(encoding="utf-8")), encoding="utf-8")


if __name__ == "__main__":
    main()
