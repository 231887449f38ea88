"""Where a compile writes, checked before the work is done."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from mapper.errors import MapperError
from mapper.options import Options
from snapshot_format.target import Target
from snapshot_format.writing import check_destination, is_snapshot_file

_MOST_NAME_BYTES = 150


def default_folder(target: Target, network: str) -> Path:
    # A ModelProto's name is any text, and must not become a path.
    name = re.sub(r'[\x00-\x1f/\\:*?"<>|]', "_", network).encode()[:_MOST_NAME_BYTES].decode(errors="ignore")
    return Path(f"snapshot.{target.ip}.{name}")


def check(folder: Path, source: object, options: Options) -> None:
    check_destination(folder)
    extras = {"--save-plan": options.save_plan, "--export-qdq": options.export_qdq, "--dump": options.dump}
    read = files_at_risk(source, options, extras.values())
    for flag, path in extras.items():
        if path is not None:
            if _real(path).is_relative_to(_real(folder)):
                raise MapperError(f"{flag} {path} is inside the snapshot, which holds nothing else. Put it beside it.")
            check_output(path, flag, read, is_folder=flag == "--dump")
            read.append(path)


def files_at_risk(source: object, options: Options, outputs: Iterable[Path | None]) -> list[Path]:
    """What a compile reads. Finding the model's side files is slow, so it is done only if an output exists."""
    read = [path for path in (source, options.calibration) if isinstance(path, Path)]
    if isinstance(source, Path) and any(path and path.is_file() for path in outputs):
        from mapper.frontend import model_files

        read += model_files(source)
    return read


def check_output(path: Path, flag: str, others: Iterable[Path], *, is_folder: bool = False) -> None:
    """Refuses a path that cannot be written, or that is one of the command's `others`."""
    real = _real(path)
    if not is_folder and real in map(_real, others):
        raise MapperError(f"{flag} {path} would overwrite a file that this command uses. Choose another name.")
    if is_snapshot_file(real):
        raise MapperError(f"{flag} {path} would overwrite a part of a snapshot. Choose another name.")
    nearest = next(each for each in (real, *real.parents) if os.path.lexists(each))
    if nearest == real and real.is_dir() != is_folder:
        raise MapperError(f"{flag} {path} is a {'file' if is_folder else 'folder'}. Choose another name.")
    if not os.access(nearest, os.W_OK) or (nearest != real and not nearest.is_dir()):
        raise MapperError(f"{flag} {path} cannot be written, because of {nearest}. Choose another place.")


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))
