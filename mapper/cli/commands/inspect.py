"""`mapper inspect`."""

from mapper.cli.console import print_json
from mapper.cli.flags import JsonFlag, SnapshotArgument
from mapper.cli.summary import print_summary


def inspect(snapshot: SnapshotArgument, as_json: JsonFlag = False) -> None:
    """Print a snapshot's summary."""
    from snapshot_format.files.reading import load

    summary = load(snapshot).details.summary
    if as_json:
        print_json(summary)
    else:
        print_summary(summary)
