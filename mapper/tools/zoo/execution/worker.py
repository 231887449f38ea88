"""One job, in a process of its own: `python -m mapper.tools.zoo.execution.worker FOLDER`."""

import os
import pickle
import shutil
import sys
import threading
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from mapper.compiler import pipeline
from mapper.compiler.assemble import assemble
from mapper.errors import MapperError
from mapper.io.data import open_data
from mapper.options.strategy_call import StrategyCall
from mapper.placement.registry import check_strategy
from mapper.progress import Progress
from mapper.report import build_details
from mapper.tools.prepared_model import was_interrupted
from mapper.tools.verify import AccuracyReport, measure_accuracy
from mapper.tools.zoo.execution.bundle import Bundle, pack
from mapper.tools.zoo.execution.job_spec import JobSpec, check_unchanged
from mapper.tools.zoo.execution.processes import BUNDLE_FILE, ERROR_FILE, SPEC_FILE
from mapper.tools.zoo.execution.top1 import measure_top1
from mapper.tools.zoo.output_folder import LIBRARY_FROM_PAGE
from mapper.tools.zoo.results import Passed
from snapshot_format.details import Details
from snapshot_format.files.atomic import write_file
from snapshot_format.manifest import DETAILS_FILE
from snapshot_format.snapshot import Snapshot


class _Warnings(Progress):
    def __init__(self) -> None:
        self.messages: dict[str, None] = {}

    def warn(self, message: str) -> None:
        self.messages[message] = None


def build(spec: JobSpec, scratch: Path) -> Bundle:
    started_s = time.monotonic()
    progress, paths = _Warnings(), {role: file_set.path for role, file_set in spec.file_sets.items()}
    options, target = replace(spec.options, calibration=paths.get("calibration")), spec.target
    if "strategy" in paths:
        options = replace(
            options, strategy=str(StrategyCall.read(options.strategy).in_folder(paths["strategy"].parent))
        )
    check_strategy(options.strategy)
    model = replace(pipeline.load(paths["model"], options, progress), name=spec.network)
    compiled = pipeline.place(pipeline.prepare(model, options, target, progress), options, target, progress)
    if was_interrupted(compiled):
        raise MapperError("the job's search was interrupted. Run the zoo again.")
    compiled = replace(compiled, strategy=spec.options.strategy)
    details = build_details(compiled)
    snapshot = assemble(compiled, details)
    del model, compiled
    accuracy = top1 = None
    if "evaluation" in paths:
        data = open_data(paths["evaluation"], snapshot.manifest.inputs, images=options.images(), progress=progress)
        accuracy = measure_accuracy(snapshot, paths["model"], data, None, progress)
        if "labels" in paths:
            top1 = measure_top1(snapshot, data, paths["labels"], paths.get("class_names"), progress)
    page = _page(snapshot, scratch, progress) if spec.with_page else None
    for file_set in spec.file_sets.values():
        check_unchanged(file_set)
    result = _result(spec, details, accuracy, top1, tuple(progress.messages))
    return Bundle(result, snapshot.files, page, time.monotonic() - started_s)


def _result(
    spec: JobSpec, details: Details, accuracy: AccuracyReport | None, top1: float | None, warnings: tuple[str, ...]
) -> Passed:
    layer_ms: dict[str, float] = {}
    for layer in details.profile.layers:
        layer_ms[layer.name] = layer_ms.get(layer.name, 0.0) + spec.target.milliseconds(layer.latency_cycles)
    outputs = {each.name: round(each.sqnr_db, 2) for each in accuracy.outputs} if accuracy else {}
    summary: dict[str, Any] = msgspec.structs.asdict(details.summary)
    measured_db, mixed = summary.pop("sqnr_db"), details.summary.mixed
    return Passed(
        **summary,
        sqnr_db=min(outputs.values(), default=None),
        calibration_sqnr_db=mixed.sqnr_db if mixed and measured_db is None else measured_db,
        top1=top1,
        job=spec.job,
        output_sqnr_db=outputs,
        layer_sqnr_db={each.name: round(each.sqnr_db, 2) for each in accuracy.layers} if accuracy else {},
        layer_ms={name: round(time_ms, 7) for name, time_ms in layer_ms.items()},
        warnings=warnings,
    )


def _page(snapshot: Snapshot, scratch: Path, progress: Progress) -> bytes | None:
    from mapper.analyzer.export import light_page

    details = scratch / "snapshot" / DETAILS_FILE
    write_file(details, snapshot.files[DETAILS_FILE])
    try:
        return light_page([details], LIBRARY_FROM_PAGE)
    except MapperError as error:
        progress.warn(f"no analyzer page was made: {error}")
        return None


def _end_with_the_parent(folder: Path) -> None:
    # The parent holds this pipe open and writes nothing, so reading ends when it does, however it dies.
    os.read(0, 1)
    shutil.rmtree(folder, ignore_errors=True)
    os._exit(1)


def main(folder: Path) -> None:
    threading.Thread(target=_end_with_the_parent, args=(folder,), daemon=True).start()
    spec = pickle.loads((folder / SPEC_FILE).read_bytes())
    try:
        write_file(folder / BUNDLE_FILE, pack(build(spec, folder)))
    except MapperError as error:
        write_file(folder / ERROR_FILE, str(error).encode(errors="replace"))
    except MemoryError:
        write_file(folder / ERROR_FILE, b"this machine ran out of memory. Run fewer --jobs at once.")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
