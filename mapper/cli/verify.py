"""`mapper verify`."""

from pathlib import Path
from typing import Annotated

import typer

from mapper.cli.console import ConsoleProgress, counted, print_fields, print_json, print_text
from mapper.cli.flags import IMAGE_FLAGS, JsonFlag, SnapshotArgument, takes_options
from mapper.errors import MapperError
from mapper.options import Options
from snapshot_format.errors import DamagedSnapshotError


@takes_options(*IMAGE_FLAGS)
def verify(
    snapshot: SnapshotArgument,
    model: Annotated[Path | None, typer.Option(metavar="MODEL", help="Measure accuracy against this model.")] = None,
    inputs: Annotated[Path | None, typer.Option(metavar="DATA", help="The data for that. Default: random.")] = None,
    min_sqnr: Annotated[float | None, typer.Option(metavar="DB", help="Fail if an output is under this.")] = None,
    *,
    options: Options,
    as_json: JsonFlag = False,
) -> None:
    """Check a snapshot's files and program, and its accuracy."""
    if model is None and (inputs is not None or min_sqnr is not None):
        raise MapperError("--inputs and --min-sqnr are for measuring accuracy. Give the ONNX file with --model.")
    if min_sqnr is not None:
        Options().with_values({"min_sqnr": min_sqnr}, {"min_sqnr": "--min-sqnr"})
    with ConsoleProgress() as progress:
        progress.step("Checking")
        faults, checked = _faults(snapshot)
        accuracy = None
        if model is not None and not faults:
            from mapper.cli.accuracy import check_accuracy

            accuracy = check_accuracy(snapshot, model, inputs, options.images(), min_sqnr, progress)
    passed = not faults and (accuracy is None or accuracy.passed)
    if as_json:
        print_json({"passed": passed, "faults": faults, "accuracy": accuracy})
    else:
        print_text(f"{snapshot}: {'passed' if passed else 'FAILED'}")
        print_fields([*checked, *(("Fault", fault) for fault in faults)])
        if accuracy is not None:
            from mapper.cli.accuracy import print_accuracy

            print_accuracy(accuracy)
    if not passed:
        raise typer.Exit(1)


def _faults(folder: Path) -> tuple[list[str], list[tuple[str, str]]]:
    """What is wrong, and a line about each check that passed."""
    from mapper.machine.checker import check
    from snapshot_format.reading import load

    try:
        snapshot = load(folder)
        notices = snapshot.details.summary.notices
    except DamagedSnapshotError as error:
        return [str(error)], []
    manifest = snapshot.manifest
    faults = [
        f"{step.program}: {fault}"
        for step, program in zip(manifest.npu_steps, snapshot.programs, strict=True)
        for fault in check(program, manifest.target)
    ]
    checked = [("Checksums", f"{counted(len(snapshot.files), 'file')} whole")]
    if not faults:
        instructions = sum(len(program.instructions) for program in snapshot.programs)
        checked.append(("Legality", f"{counted(instructions, 'instruction')} legal on {manifest.target.ip}"))
    return faults, [*checked, *(("Note", notice) for notice in notices)]
