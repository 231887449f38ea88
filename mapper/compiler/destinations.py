"""What a compile reads and where it writes, for the guard."""

import contextlib
import json
import re
from collections.abc import Iterator
from pathlib import Path

import onnx

from mapper.errors import MapperError
from mapper.frontend import model_files
from mapper.io import output_kinds
from mapper.io.output_guard import Guard, remove_output, write_output
from mapper.options import Options
from mapper.options.parsers import device_file
from mapper.options.strategy_call import StrategyCall
from mapper.report.details.dump import check_dump
from snapshot_format.files.cpu_model import encode_cpu_model
from snapshot_format.manifest import MANIFEST_FILE
from snapshot_format.target import Target

_MOST_NAME_BYTES = 150


def default_folder(target: Target, network: str) -> Path:
    # A ModelProto's name is any text, and must not become a path.
    name = re.sub(r'[\x00-\x1f/\\:*?"<>|]', "_", network).encode()[:_MOST_NAME_BYTES].decode(errors="ignore")
    return Path(f"snapshot.{target.ip}.{name}")


def check(folder: Path, source: object, options: Options, network: str) -> None:
    """Refuses, before the work, unless all that the options ask for may be written."""
    guard = Guard(files_read(source, options))
    guard.snapshot(folder, "-o")
    if options.output is None:
        check_keeps_calibration(folder, options)
    if options.save_plan:
        guard.file(options.save_plan, "--save-plan", output_kinds.PLAN)
    if options.export_qdq:
        guard.file(options.export_qdq, "--export-qdq", output_kinds.QDQ_MODEL)
        side_kind = output_kinds.side_file_of(options.export_qdq)
        guard.file(_side_file(options.export_qdq), "--export-qdq's side file", side_kind)
    if options.dump:
        check_dump(guard, options.dump, network, "plan" if options.plan else options.strategy)


def files_read(source: object, options: Options) -> Iterator[Path | None]:
    """Lazily, since finding the model's side files means reading it."""
    yield from (options.plan, device_file(options.ip), StrategyCall.read(options.strategy).file)
    if isinstance(options.calibration, Path):
        yield options.calibration
    if isinstance(source, Path):
        yield from model_files(source)


def check_keeps_calibration(folder: Path, options: Options) -> None:
    """For a folder that the user did not name: forgetting --calibration must not cost a calibrated snapshot."""
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
        if options.calibration is None and json.loads((folder / MANIFEST_FILE).read_bytes())["calibration"] == "data":
            raise MapperError(
                f"{folder} holds a snapshot that was calibrated on data, and this one has none, so it was left alone. "
                "Give --calibration again, or name a folder with -o: that one, to replace it."
            )


def write_qdq(model: onnx.ModelProto, path: Path) -> None:
    """With its side file, if it is large. That of an earlier export goes."""
    side_file, side_kind = _side_file(path), output_kinds.side_file_of(path)
    content, side_content = encode_cpu_model(model, side_file.name)
    if side_content is None:
        remove_output(side_file, side_kind)
    else:
        write_output(side_file, side_content, side_kind)
    write_output(path, content, output_kinds.QDQ_MODEL)


def _side_file(model: Path) -> Path:
    return model.parent / f"{model.name}.data"
