"""`mapper compare`."""

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Final

from typer import Exit, Option

from mapper.cli.console import ConsoleProgress, print_json, print_text
from mapper.cli.flags import STANDARD_OUTPUT, JsonFlag, ModelArgument, resolve_options, takes_options
from mapper.cli.lists import BatchesFlag, IpsFlag, Texts, print_text_table, values_of
from mapper.errors import MapperError
from mapper.io import output_kinds
from mapper.options import Options
from mapper.options.table import shared_options
from mapper.target import resolve_target
from mapper.tools.compare.chart import chart_html, chart_svg
from mapper.tools.compare.results import Comparison, comparison_csv, comparison_markdown, strategy_table
from mapper.tools.figures import number

if TYPE_CHECKING:
    from mapper.io.output_guard import Guard

_CHART_SUFFIXES: Final = (".svg", ".html")
_KINDS: Final = {
    "--csv": output_kinds.TABLE,
    "--markdown": output_kinds.COMPARISON_MARKDOWN,
    "--chart": output_kinds.CHART,
}


@takes_options(*shared_options("ip", "batch", "strategy"), "dump")
def compare(
    model: ModelArgument,
    strategy: Annotated[
        Texts, Option("--strategy", "--strategies", metavar="NAME,...", help="Default: all but exact.")
    ] = None,
    ip: IpsFlag = None,
    batch: BatchesFlag = None,
    csv: Annotated[Path | None, Option(metavar="FILE", help="Also write CSV; - prints it instead.")] = None,
    markdown: Annotated[Path | None, Option(metavar="FILE", help="The same for Markdown.")] = None,
    chart: Annotated[Path | None, Option(metavar="FILE.svg|html", help="Also draw a chart.")] = None,
    *,
    options: Options,
    as_json: JsonFlag = False,
) -> None:
    """Compare strategies, IPs and batches on one model.

    It lowers and quantizes once, places every combination, and writes no snapshot.
    """
    from mapper.compiler.destinations import files_read
    from mapper.io.output_guard import Guard
    from mapper.tools.compare.run import default_strategies, run_comparison

    console = ConsoleProgress()
    targets = [resolve_target(name, console) for name in values_of("ip", ip) or (resolve_options({"ip": None}).ip,)]
    strategies = values_of("strategy", strategy) or default_strategies()
    batches = values_of("batch", batch) or (None,)
    files = {flag: path for flag, path in {"--csv": csv, "--markdown": markdown, "--chart": chart}.items() if path}
    guard = Guard(files_read(model, options))
    _check_files(files, guard, as_json)
    with ConsoleProgress() as progress:
        comparison = run_comparison(model, options, targets, batches, strategies, guard, progress)
    if as_json:
        print_json(comparison)
    elif STANDARD_OUTPUT not in files.values():
        _print_comparison(comparison)
    _write_files(files, comparison)
    if comparison.refused:
        for each in comparison.refused:
            progress.warn(f"no result for {each.strategy} on {each.ip} at batch {each.batch}: {each.error}")
        raise Exit(1)


def _check_files(files: Mapping[str, Path], guard: "Guard", as_json: bool) -> None:
    if "--chart" in files and files["--chart"].suffix.lower() not in _CHART_SUFFIXES:
        raise MapperError(f"--chart {files['--chart']} names no format that is drawn. End it with .svg or .html.")
    if as_json + list(files.values()).count(STANDARD_OUTPUT) > 1:
        raise MapperError("only one of --json, --csv - and --markdown - can be printed. Give the others a file.")
    for flag, path in files.items():
        if path != STANDARD_OUTPUT:
            guard.file(path, flag, _KINDS[flag])


def _print_comparison(comparison: Comparison) -> None:

    for (ip, batch), results in comparison.settings.items():
        bound = number(results[0].lower_bound_ms, 4)
        print_text(f"{comparison.title}, batch {batch} on {ip}: the lower bound is {bound} ms")
        print_text_table(strategy_table(results))
        print_text("")
    print_text("\n".join(comparison.notes))


def _write_files(files: Mapping[str, Path], comparison: Comparison) -> None:
    from mapper.io.output_guard import write_output

    for flag, path in files.items():
        draw = chart_svg if path.suffix.lower() == ".svg" else chart_html
        text = {"--csv": comparison_csv, "--markdown": comparison_markdown, "--chart": draw}[flag](comparison)
        if path == STANDARD_OUTPUT:
            sys.stdout.write(text)
        else:
            write_output(path, text.encode(), _KINDS[flag])
