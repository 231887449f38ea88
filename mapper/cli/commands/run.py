"""`mapper run`."""

import os
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from mapper.cli.flags import IMAGE_FLAGS, JsonFlag, takes_options
from mapper.errors import MapperError
from mapper.options import Options


@takes_options(*IMAGE_FLAGS)
def run(
    snapshots: Annotated[str, Argument(metavar="SNAPSHOT[+SNAPSHOT]", help="Several share one device.")],
    options: Options,
    inputs: Annotated[
        str | None,
        Option(metavar="DATA", help="An .npz, an .npy or a folder of images. Default: a batch of random data."),
    ] = None,
    outputs: Annotated[str | None, Option(metavar="FILE.npz", help="Save the outputs.")] = None,
    labels: Annotated[str | None, Option(metavar="FILE", help="The classes' names, one a line.")] = None,
    gold: Annotated[str | None, Option(metavar="FILE", help="Each sample's true class, for accuracy.")] = None,
    most_samples: Annotated[int | None, Option("--count", metavar="N", min=1, help="Stop after N samples.")] = None,
    repeat: Annotated[int, Option(metavar="N", min=1, help="Run the data N times.")] = 1,
    seed: Annotated[int, Option(metavar="N", min=0, help="Seeds the random data.")] = 0,
    npu_only: Annotated[bool, Option("--npu-only", help="Leave out the CPU subgraphs.")] = False,
    in_native: Annotated[bool, Option("--in-native", help="Make inputs native before the inference.")] = False,
    out_native: Annotated[bool, Option("--out-native", help="Take outputs native; convert them after.")] = False,
    zero_copy: Annotated[bool, Option("--zero-copy", help="Both, with the buffers in DDR.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Run snapshots on the emulator.

    With several snapshots, a file serves them all, or give one for each: --inputs a.npz+b.npz.
    VAISW_RUNSESSION_SUMMARY=all adds a summary of where the time goes.
    """
    from mapper.cli.commands.run_snapshots import RunFiles, RunSettings, run_snapshots
    from mapper.runtime.batches import IoMode

    folders = _split(snapshots)
    if not all(folders):
        raise MapperError(f"{snapshots!r} leaves a snapshot's name empty. Write SNAPSHOT, or FIRST+SECOND.")
    count = len(folders)
    columns = (
        _one_each("--inputs", inputs, count),
        _one_each("--outputs", outputs, count, are_new=True),
        _one_each("--labels", labels, count),
        _one_each("--gold", gold, count),
    )
    files = [RunFiles(Path(folder), *paths) for folder, *paths in zip(folders, *columns, strict=True)]
    io_mode = IoMode(in_native, out_native, zero_copy)
    run_snapshots(files, RunSettings(options, most_samples, repeat, seed, npu_only, io_mode), as_json)


def _split(text: str) -> list[str]:
    """Cuts at each + that is not part of the name of something that exists."""
    pieces, paths = text.split("+"), []
    while pieces:
        longest = next((n for n in range(len(pieces), 1, -1) if os.path.lexists("+".join(pieces[:n]))), 1)
        paths.append("+".join(pieces[:longest]))
        del pieces[:longest]
    return paths


def _one_each(flag: str, text: str | None, count: int, are_new: bool = False) -> list[Path | None]:
    """An empty place between two + leaves that snapshot without the file."""
    if text is None:
        return [None] * count
    if not text:
        raise MapperError(f"{flag} is empty. Give a path, or leave the flag out.")
    paths = [text] if count == 1 else text.split("+") if are_new else _split(text)
    if len(paths) not in (1, count):
        raise MapperError(f"{flag} names {len(paths)} files, for {count} snapshots. Give one, or one for each.")
    return [Path(path) if path else None for path in paths] * (count // len(paths))
