"""`mapper verify`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mapper.cli.console import ConsoleProgress, counted, print_fields, print_json, print_text
from mapper.cli.flags import IMAGE_FLAGS, JsonFlag, SnapshotArgument, takes_options
from mapper.errors import MapperError
from mapper.options import Options
from snapshot_format.errors import DamagedSnapshotError

if TYPE_CHECKING:
    from snapshot_format.snapshot import Snapshot


@takes_options(*IMAGE_FLAGS)
def verify(
    snapshot: SnapshotArgument,
    model: Annotated[Path | None, typer.Option(metavar="MODEL", help="Measure accuracy against this model.")] = None,
    inputs: Annotated[Path | None, typer.Option(metavar="DATA", help="The data for that. Default: random.")] = None,
    min_sqnr: Annotated[float | None, typer.Option(metavar="DB", help="Every output's floor. Default: 20.")] = None,
    *,
    options: Options,
    as_json: JsonFlag = False,
) -> None:
    """Check a snapshot's files and program, and its accuracy."""
    if model is None and (inputs is not None or min_sqnr is not None):
        raise MapperError("--inputs and --min-sqnr are for measuring accuracy. Give the ONNX file with --model.")
    if min_sqnr is not None:
        Options().with_values({"min_sqnr": min_sqnr}, {"min_sqnr": "--min-sqnr"})
    from mapper.machine.checker import check
    from snapshot_format.files.reading import load

    accuracy, cure, fields = None, None, []
    outcome = "files and program passed; accuracy not judged, for which give --model"
    with ConsoleProgress() as progress:
        progress.step("Checking")
        try:
            loaded = load(snapshot)
            manifest, summary = loaded.manifest, loaded.details.summary
        except DamagedSnapshotError as error:
            faults = [str(error)]
        else:
            programs = zip(manifest.npu_steps, loaded.programs, strict=True)
            faults = [f"{step.program}: {fault}" for step, each in programs for fault in check(each, manifest.target)]
            fields = _checked(loaded, is_legal=not faults)
        if faults:
            outcome, cure = "FAILED", "Copy the snapshot again from where it was made, or compile the model again."
        elif model is not None:
            from mapper.cli.commands.verify_text import advice, check_accuracy, print_accuracy, verdict

            accuracy = check_accuracy(loaded, model, inputs, options, min_sqnr, progress)
            outcome, cure = verdict(accuracy, summary), advice(accuracy, summary)
    if as_json:
        print_json({"passed": cure is None, "faults": faults, "accuracy": accuracy, "advice": cure})
    else:
        print_text(f"{snapshot}: {outcome}")
        print_fields([*fields, *(("Fault", fault) for fault in faults)])
        if accuracy is not None:
            print_accuracy(accuracy)
        if cure is not None:
            print_text(f"\n{cure}")
    if cure is not None:
        raise typer.Exit(1)


def _control(snapshot: "Snapshot") -> str:
    if not snapshot.manifest.has_control:
        return f"none in format {snapshot.manifest.format_version}, so its stored times leave it out; compile again"
    groups = (group for program in snapshot.programs for control in program.control for group in control.groups)
    descriptors = sum(len(task.descriptors) for group in groups for task in group.tasks)
    return f"{counted(descriptors, 'descriptor')} legal, with their routes, locks and queues"


def _checked(snapshot: "Snapshot", is_legal: bool) -> list[tuple[str, str]]:
    """A line about each check that passed, and the snapshot's notices."""
    checked = [("Checksums", f"{counted(len(snapshot.files), 'file')} whole")]
    if is_legal:
        instructions = sum(len(program.instructions) for program in snapshot.programs)
        checked.append(("Legality", f"{counted(instructions, 'instruction')} legal on {snapshot.manifest.target.ip}"))
        checked.append(("Control", _control(snapshot)))
    return [*checked, *(("Note", notice) for notice in snapshot.manifest.notices)]
