"""`mapper profile`."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from msgspec.structs import replace
from typer import Argument, Option

from mapper.cli.console import ConsoleProgress, print_json
from mapper.cli.flags import STANDARD_OUTPUT, JsonFlag, resolve_options
from mapper.cli.lists import Texts
from mapper.errors import MapperError
from mapper.io.output_kinds import TABLE, TRACE
from mapper.io.user_files import choose
from mapper.target import resolve_target
from snapshot_format.target import Target

if TYPE_CHECKING:
    from mapper.report.profile.views import Row
    from snapshot_format.details import Details

_TABLES = "ddr, layers, channels, correlations, findings, columns or (with --measured) trends"


@dataclass(frozen=True)
class _Report:
    """What the command can show of a simulated or a measured profile."""

    tables: Sequence[str]
    rows: Callable[[str], "list[Row]"]
    document: Callable[[], "Row"]
    print_title: Callable[[], None]
    print_overview: Callable[[], None]


def profile(
    snapshot: Annotated[
        Path | None, Argument(metavar="SNAPSHOT", help="A snapshot's folder, or a details.json.")
    ] = None,
    table: Annotated[str | None, Option(metavar="NAME", help=f"Show one table in full: {_TABLES}.")] = None,
    metrics: Annotated[
        Texts, Option(metavar="NAME,...", help="AI Engine views for each column, such as heat_map, stalls or all.")
    ] = None,
    interface_tile: Annotated[
        Texts, Option(metavar="SET:N", help="Only channel N: detailed_ddr_read_bandwidth:0, or write, or 1.")
    ] = None,
    csv: Annotated[
        Path | None, Option(metavar="FILE", help="Also write the table as CSV; - prints it instead.")
    ] = None,
    trace: Annotated[Path | None, Option(metavar="FILE.json", help="Also write a trace that Perfetto opens.")] = None,
    measured: Annotated[Path | None, Option(metavar="FILE.csv", help="Analyse a board's samples instead.")] = None,
    warmup: Annotated[
        int | None,
        Option(metavar="N", min=0, help="Measured runs to drop. Default: the first, and slow ones after it."),
    ] = None,
    ip: Annotated[str | None, Option(metavar="NAME", help="The IP that was measured, if no snapshot is given.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Show where a snapshot's simulated time and DDR traffic go, and what to try."""
    from mapper.cli.commands.profile_text import print_rows
    from mapper.io.output_guard import write_output
    from mapper.report.profile.metrics import parse_metrics
    from mapper.report.profile.trace import trace_json
    from mapper.report.profile.views import table_csv

    prints_csv = csv == STANDARD_OUTPUT
    if prints_csv and as_json:
        raise MapperError("only one of --json and --csv - can be printed. Give --csv a file.")
    _check_destinations([snapshot, measured], None if prints_csv else csv, trace)
    views = parse_metrics(metrics or ())
    details = _read(snapshot) if snapshot else None
    if details and ip:
        raise MapperError("--ip and a snapshot both name the IP. Give one of them.")
    if measured and (trace or views):
        raise MapperError("--trace and --metrics need the simulator's timeline. Leave them out, or --measured.")
    if measured:
        target = details.target if details else resolve_target(resolve_options({"ip": ip}, ConsoleProgress()).ip)
        report = _measured(measured, target, warmup, interface_tile or ())
    elif details is None:
        raise MapperError("nothing to profile. Give a snapshot's folder, or --measured FILE.csv.")
    elif warmup is not None:
        raise MapperError("--warmup drops runs of a board's samples. Give it with --measured FILE.csv.")
    else:
        report = _simulated(details, views, interface_tile or ())
    chosen = choose(table, report.tables, "table") if table else "columns" if views else "ddr"
    if csv and not prints_csv:
        write_output(csv, table_csv(report.rows(chosen)).encode(), TABLE)
    if trace and details:
        write_output(trace, trace_json(details), TRACE)
    if prints_csv:
        sys.stdout.write(table_csv(report.rows(chosen)))
        return
    if as_json:
        print_json(report.document())
        return
    report.print_title()
    if not table and not views:
        report.print_overview()
    if table or (interface_tile and not views):
        print_rows(chosen, report.rows(chosen))


def _read(path: Path) -> "Details":
    from snapshot_format.details import read_details
    from snapshot_format.files.reading import load

    return read_details(path) if path.is_file() and path.name.endswith(".json") else load(path).details


def _check_destinations(inputs: Sequence[Path | None], csv: Path | None, trace: Path | None) -> None:
    from mapper.io.output_guard import Guard

    guard = Guard(inputs)
    if csv:
        guard.file(csv, "--csv", TABLE)
    if trace:
        guard.file(trace, "--trace", TRACE)


def _simulated(details: "Details", metrics: Sequence[str], selectors: Sequence[str]) -> _Report:
    from mapper.cli.commands import profile_text
    from mapper.report.profile import views
    from mapper.report.profile.narrowing import narrow, parse_selection

    if selectors:
        details = replace(details, profile=narrow(details.profile, parse_selection(selectors, details.target.device)))

    def print_title() -> None:
        profile_text.print_simulated_title(details)
        profile_text.print_metrics(details, metrics)

    return _Report(
        tables=views.TABLES,
        rows=lambda table: views.simulated_table(details, table, metrics),
        document=lambda: views.simulated_document(details, metrics),
        print_title=print_title,
        print_overview=lambda: profile_text.print_simulated(details),
    )


def _measured(path: Path, target: Target, warmup_runs: int | None, selectors: Sequence[str]) -> _Report:
    from mapper.cli.commands import profile_text
    from mapper.report.profile import views
    from mapper.report.profile.measured import measured_profile
    from mapper.report.profile.narrowing import parse_selection
    from mapper.report.profile.samples import read_samples

    selection = parse_selection(selectors, target.device)
    samples = [
        each
        for each in read_samples(path, target.device)
        if not selection or (each.direction, each.channel) in selection
    ]
    if not samples:
        raise MapperError(f"{path} has no sample of the channels that --interface-tile names. Name others.")
    result = measured_profile(samples, target, warmup_runs)
    for warning in result.warnings:
        ConsoleProgress().warn(warning)
    return _Report(
        tables=views.MEASURED_TABLES,
        rows=lambda table: views.measured_table(result, table),
        document=lambda: views.measured_document(result, target.ip),
        print_title=lambda: profile_text.print_measured_title(result, target.ip),
        print_overview=lambda: profile_text.print_measured(result),
    )
