"""`mapper calibrate`."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Final

from msgspec.structs import replace
from typer import Argument, Option

from mapper.cli.console import ConsoleProgress, print_aligned, print_json, print_text, printable
from mapper.cli.flags import JsonFlag, takes_options
from mapper.cli.lists import Texts
from mapper.errors import MapperError
from mapper.io.output_kinds import CALIBRATED_DEVICE
from mapper.io.user_files import choose
from mapper.options import Options
from mapper.progress import Progress
from mapper.target import DEVICE_NAMES, listed_targets
from mapper.tools.calibrate.constants import CONSTANTS, HOST_COSTS, Constant, without_profile
from mapper.tools.calibrate.host_timings import HostTiming, read_host_timings
from mapper.tools.calibrate.results import Calibration, ConstantResult, Errors, HostRowResult, RowResult
from mapper.tools.calibrate.timings import BoardTiming, Subject, read_timings
from snapshot_format.validate.target import device_fault

_STATES: Final = {"not_fixed": "left alone: these rows cannot fix it", "kept": "kept"}


@takes_options("input_shape")
def calibrate(
    timings: Annotated[Path, Argument(metavar="TIMINGS.csv", help="Columns: model, ip, batch and ms.")],
    output: Annotated[Path, Option("-o", "--output", metavar="FILE.toml", help="The device file to write.")],
    models: Annotated[Path | None, Option(metavar="DIR", help="Holds the ONNX files. Default: the table's.")] = None,
    device: Annotated[str | None, Option(metavar="NAME", help="Take only this device's rows.")] = None,
    name: Annotated[str | None, Option("--name", metavar="NAME", help="The new device's. Default: its file's.")] = None,
    keep: Annotated[Texts, Option("--keep", metavar="KEY,...", help="Constants to leave alone.")] = None,
    fresh: Annotated[bool, Option("--fresh", help="Start from no profile, but for --keep.")] = False,
    *,
    options: Options,
    as_json: JsonFlag = False,
) -> None:
    """Fit a device, and its host, to times measured on your board.

    It writes a device file for --ip, and reports each row's error before, after, and when its family is left out.
    """
    from mapper.compiler.destinations import files_read
    from mapper.io.output_guard import Guard, write_output
    from mapper.tools.calibrate import run
    from mapper.tools.calibrate.bench import Bench
    from mapper.tools.calibrate.device_file import device_toml
    from mapper.tools.calibrate.host_fit import calibrate_host
    from mapper.tools.calibrate.networks import TimedNetworks

    if output.suffix.lower() != ".toml":
        raise MapperError(f"-o {output} must end in .toml, by which --ip knows a device file.")
    (kept, kept_of_host), folder = _constants(keep), models or timings.parent
    all_rows = [*read_timings(timings, ConsoleProgress()), *read_host_timings(timings, Progress())]
    rows = _of_one_device(all_rows, device, timings)
    npu_rows = [row for row in rows if isinstance(row, BoardTiming)]
    host_rows = [row for row in rows if isinstance(row, HostTiming)]
    if npu_rows and not any(row.is_fitted for row in npu_rows):
        raise MapperError(f"{timings} has no time of the NPU whose use is fit. Add one, or leave ms empty in its rows.")
    base = rows[0].target.device
    name = name or _default_name(output)
    if fault := device_fault(replace(base, name=name)):
        raise MapperError(f"the new device's {fault}. Give --name.")
    paths = dict.fromkeys(folder / row.file_name for row in rows)
    read = (each for path in paths if path.is_file() for each in files_read(path, Options()))
    Guard((timings, *(row.device_file for row in rows), *read)).file(output, "-o", CALIBRATED_DEVICE)
    with ConsoleProgress() as progress:
        progress.step("Reading the models")
        networks = TimedNetworks(rows, folder, options.input_shape)
        host, host_result = base.host, None
        if host_rows:
            own = [networks.of(row, row.first_cpu_nodes) for row in host_rows]
            host, host_result = calibrate_host(host_rows, own, base.host, kept_of_host, progress)
        fitted, result = replace(base, name=name), Calibration(name, base.name)
        if npu_rows:
            start = without_profile(base, kept) if fresh else base
            fitted, result = run.calibrate(npu_rows, start, name, kept, Bench(npu_rows, networks, progress), progress)
    fitted, result = replace(fitted, host=host), replace(result, host=host_result)
    targets = (*listed_targets(rows[0].device_file or base.name), *(row.target for row in rows))
    write_output(output, device_toml(fitted, targets, base), CALIBRATED_DEVICE)
    if as_json:
        print_json(result)
    else:
        _print_calibration(result, output)


def _default_name(output: Path) -> str:
    """Under a built-in device's name, it would pass for that one."""
    name = re.sub(r"[^A-Za-z0-9]+", "-", output.stem).strip("-").upper()
    return f"MY-{name}" if name in DEVICE_NAMES else name


def _constants(texts: Texts) -> tuple[set[Constant], set[str]]:
    """The NPU's, and the host's."""
    known = {spelling: constant for constant in CONSTANTS for spelling in (constant.key, constant.name)}
    of_host = {spelling: name for name in HOST_COSTS for spelling in (f"host.{name}", name)}
    words = (word for text in texts or () for word in text.split(",") if word.strip())
    chosen = [choose(word, (*known, *of_host), "constant") for word in words]
    return {known[each] for each in chosen if each in known}, {of_host[each] for each in chosen if each in of_host}


def _of_one_device(rows: Sequence[Subject], wanted: str | None, path: Path) -> list[Subject]:
    names = list(dict.fromkeys(row.target.device.name for row in rows))
    if wanted is None and len(names) > 1:
        raise MapperError(f"{path} has rows of {' and '.join(names)}. Choose one with --device.")
    name = choose(wanted or names[0], names, f"device for {path}:")
    own = [row for row in rows if row.target.device.name == name]
    if len({row.target.device for row in own}) > 1:
        raise MapperError(f"{path} has two different devices named {name}. Keep the rows of one.")
    if not any(row.is_fitted for row in own):
        raise MapperError(f"{path} has no row of {name} whose use is fit. Add one for each timing to match.")
    return own


def _print_calibration(result: Calibration, output: Path) -> None:
    if result.rows:
        _print_npu(result)
    if result.host:
        headings = ["Model", "Exchange", "Batch", "Host's ms", "Estimated ms", "Error before", "After", "Left out"]
        print_text("\nThe host:" if result.rows else "The host:")
        print_aligned([headings, *map(_host_row_cells, result.host.rows)], [False, False, *[True] * 6])
        _print_constants(result.host.constants)
        print_text(f"\nThe host's times get a range of {result.host.error_factor:g}x either way.")
    print_text(f"Wrote {output}, the device {result.device}. Use it with --ip {output}.")


def _print_npu(result: Calibration) -> None:
    headings = ["Model", "IP", "Batch", "Measured ms", "Simulated ms", "Error before", "After", "Left out", "Its range"]
    print_aligned([headings, *map(_row_cells, result.rows)], [False, False, *[True] * 7])
    _print_constants(result.constants)
    errors = (("before", result.before), ("after", result.after), ("left out", result.left_out))
    texts = (f"{when} {_errors_text(each)}" for when, each in errors if each)
    print_text(f"\nErrors, median and worst: {'; '.join(texts)}.")
    print_text(
        f"Left out with their families, {result.left_out_in_range:.0%} of the timings lie in their ranges, "
        f"whose median width is {result.median_range_ratio:.2f}x."
    )


def _print_constants(constants: Sequence[ConstantResult]) -> None:
    print_text("")
    print_aligned([["Constant", "Before", "After", ""], *map(_constant_cells, constants)], [False, True, True, False])


def _host_row_cells(row: HostRowResult) -> list[str]:
    errors = (f"{error:+.1%}" for error in (row.error_before, row.error_after, row.error_left_out))
    model = printable(row.model) + ("" if row.fitted else " (check)")
    return [model, row.exchange, str(row.batch), f"{row.measured_ms:.4g}", f"{row.after_ms:.4g}", *errors]


def _row_cells(row: RowResult) -> list[str]:
    errors = (f"{error:+.1%}" for error in (row.error_before, row.error_after, row.error_left_out))
    low_ms, high_ms = row.left_out_range_ms
    return [
        printable(row.model) + ("" if row.fitted else " (check)"), row.ip.rpartition("_NPU_IP_")[2], str(row.batch),
        f"{row.measured_ms:.4g}", f"{row.after_ms:.4g}", *errors, f"{low_ms:.3g} to {high_ms:.3g}",
    ]  # fmt: skip


def _constant_cells(constant: ConstantResult) -> list[str]:
    note = _STATES.get(constant.state) or f"standard error {float(f'{constant.standard_error:.2g}'):g}"
    return [constant.key, f"{constant.before:g}", f"{constant.after:g}", note]


def _errors_text(errors: Errors) -> str:
    return f"{errors.median:.1%} and {errors.worst:.1%}"
