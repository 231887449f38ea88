"""`mapper compare`."""

import re
import sys
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Final

from typer import Argument, Exit, Option

from mapper.cli.commands.plan_flags import ModelNames
from mapper.cli.console import ConsoleProgress, print_json, print_text
from mapper.cli.flags import STANDARD_OUTPUT, JsonFlag, resolve_options, takes_options
from mapper.cli.lists import BatchesFlag, IpsFlag, Texts, print_text_table, values_of
from mapper.errors import MapperError
from mapper.io import output_kinds
from mapper.options import Options
from mapper.options.table import shared_options
from mapper.progress import Progress
from mapper.target import resolve_target
from mapper.tools.compare import captions, tables
from mapper.tools.compare.chart import formats
from mapper.tools.compare.chart.layout import picture_of
from mapper.tools.compare.results import Comparison

if TYPE_CHECKING:
    from mapper.io.output_guard import Guard

_MOST_SEEDS: Final = 1000
_SEED_RANGE: Final = re.compile(r"\s*([0-9]{1,10})\s*-\s*([0-9]{1,10})\s*")
_TEXTS: Final = {
    "--csv": tables.comparison_csv,
    "--means-csv": tables.means_csv,
    "--markdown": tables.comparison_markdown,
}
_KINDS: Final = {
    "--csv": output_kinds.TABLE,
    "--means-csv": output_kinds.MEANS_TABLE,
    "--markdown": output_kinds.COMPARISON_MARKDOWN,
    "--chart": output_kinds.CHART,
}


@takes_options(*shared_options("ip", "batch", "strategy", "seed", "calibration", "input_shape"), "dump")
def compare(
    models: Annotated[list[Path], Argument(metavar="MODEL...", help="ONNX files.")],
    strategy: Annotated[
        Texts,
        Option(
            "--strategy",
            "--strategies",
            metavar="NAME,...",
            help="Also your own, as FILE.py:FUNCTION. Speedups are over the first. Default: all but exact.",
        ),
    ] = None,
    ip: IpsFlag = None,
    batch: BatchesFlag = None,
    seed: Annotated[
        Texts, Option("--seed", "--seeds", metavar="N,...", help="Seeds of the search; 0-4 is five. Default: 0.")
    ] = None,
    calibration: Annotated[Texts, Option("--calibration", metavar="[MODEL=]DATA", help="Data for INT8.")] = None,
    input_shape: Annotated[
        Texts, Option("--input-shape", metavar="[MODEL:]NAME=1x3x224x224", help="Fix an input's shape.")
    ] = None,
    csv: Annotated[Path | None, Option(metavar="FILE", help="Also write CSV; - prints it instead.")] = None,
    means_csv: Annotated[Path | None, Option(metavar="FILE", help="The same for the geometric means.")] = None,
    markdown: Annotated[Path | None, Option(metavar="FILE", help="The same for Markdown, with both.")] = None,
    chart: Annotated[Path | None, Option(metavar="FILE.svg|html|pdf|png", help="Also draw a chart.")] = None,
    *,
    options: Options,
    as_json: JsonFlag = False,
) -> None:
    """Compare strategies, IPs and batches, on one model or several.

    It lowers and quantizes each model once, places every combination with every seed, and writes no snapshot. In a
    flag, MODEL is a file's stem; without it the flag is for all.
    """
    from mapper.compiler.destinations import files_read
    from mapper.io.output_guard import Guard
    from mapper.tools.compare.run import Axes, ComparedModel, run_comparison

    console = ConsoleProgress()
    targets = [resolve_target(name, console) for name in values_of("ip", ip) or (resolve_options({"ip": None}).ip,)]
    axes = Axes(targets, values_of("batch", batch) or (None,), values_of("strategy", strategy), _seeds(seed))
    names = ModelNames(list(dict.fromkeys(models)))
    data, shapes = names.one_each("--calibration", calibration), names.shapes(input_shape)
    compared = [
        ComparedModel(name, path, replace(options.with_flags({"calibration": data[name]}), input_shape=shapes[name]))
        for name, path in names.paths.items()
    ]
    asked = {"--csv": csv, "--means-csv": means_csv, "--markdown": markdown, "--chart": chart}
    files = {flag: path for flag, path in asked.items() if path}
    guard = Guard(file for each in compared for file in files_read(each.path, each.options))
    _check_files(files, guard, as_json)
    with ConsoleProgress() as progress:
        comparison = run_comparison(compared, axes, guard, progress)
    if as_json:
        print_json(comparison)
    elif STANDARD_OUTPUT not in files.values():
        _print_comparison(comparison)
    _write_files(files, comparison, progress)
    for text in captions.refusals(comparison):
        progress.warn(f"no result for {text}")
    if comparison.refused:
        raise Exit(1)


def _seeds(texts: Texts) -> tuple[int, ...]:
    words: list[str] = []
    for word in (word for text in texts or () for word in text.split(",")):
        if span := _SEED_RANGE.fullmatch(word):
            if not (seeds := range(int(span[1]), int(span[2]) + 1)):
                raise MapperError(f"--seed {word.strip()} holds no seed. Write the lower one first.")
            words += map(str, seeds[: _MOST_SEEDS + 1])
        else:
            words.append(word)
        if len(words) > _MOST_SEEDS:
            raise MapperError(f"--seed names over {_MOST_SEEDS} seeds. Give fewer.")
    return values_of("seed", words) or (Options().seed,)


def _check_files(files: Mapping[str, Path], guard: "Guard", as_json: bool) -> None:
    if "--chart" in files:
        formats.check_format(files["--chart"])
    if as_json + list(files.values()).count(STANDARD_OUTPUT) > 1:
        raise MapperError("only one of --json and the tables given as - can be printed. Give the others a file.")
    for flag, path in files.items():
        if path != STANDARD_OUTPUT:
            guard.file(path, flag, _KINDS[flag])


def _print_comparison(comparison: Comparison) -> None:
    for title, table in tables.titled_tables(comparison):
        print_text(title)
        print_text_table(table)
        print_text("")
    print_text("\n".join((*captions.notes(comparison), captions.provenance(comparison))))


def _write_files(files: Mapping[str, Path], comparison: Comparison, progress: Progress) -> None:
    from mapper.io.output_guard import write_output

    for flag, path in files.items():
        if flag == "--chart":
            write_output(path, formats.encode(picture_of(comparison), path.suffix, progress), _KINDS[flag])
        elif path == STANDARD_OUTPUT:
            sys.stdout.write(_TEXTS[flag](comparison))
        else:
            write_output(path, _TEXTS[flag](comparison).encode(), _KINDS[flag])
