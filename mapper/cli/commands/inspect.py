"""`mapper inspect`."""

from typing import Annotated

import typer

from mapper.cli.console import print_json, print_json_lines
from mapper.cli.flags import JsonFlag, SnapshotArgument
from mapper.cli.summary import print_summary


def inspect(
    snapshot: SnapshotArgument,
    control: Annotated[bool, typer.Option("--control", help="Print the control program, as JSON lines.")] = False,
    steady_state: Annotated[
        bool, typer.Option("--steady-state", help="Print the control of later inferences, whose weights are resident.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Print a snapshot's summary, or its control program."""
    from snapshot_format.files.reading import load

    loaded = load(snapshot)
    if control or steady_state:
        from mapper.tools.listing import snapshot_lines

        print_json_lines(snapshot_lines(loaded, steady_state=steady_state))
    elif as_json:
        print_json(loaded.details.summary)
    else:
        print_summary(loaded.details.summary)
