"""`mapper plan`."""

import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Final

from typer import Argument, Exit, Option

from mapper.cli.commands.plan_flags import ModelNames
from mapper.cli.console import ConsoleProgress, print_error, print_json, print_text
from mapper.cli.flags import JsonFlag, resolve_options, takes_options
from mapper.cli.lists import Texts, print_text_table, values_of
from mapper.errors import MapperError
from mapper.options import Options
from mapper.options.table import shared_options
from mapper.target import listed_targets, load_device, resolve_target
from mapper.tools.plan.demands import ModelDemand
from mapper.tools.plan.results import DivisionResult, division_table
from snapshot_format.target import Target

_PER_MODEL: Final = ("ip", "batch", "input_shape", "precision", "calibration")


@takes_options(*shared_options(*_PER_MODEL, "bf16_layer", "dp_size", "tp_size"), "dump")
def plan(
    models: Annotated[list[Path], Argument(metavar="MODEL...", help="ONNX files.")],
    device: Annotated[str | None, Option(metavar="NAME", help="Or a .toml file. Default: VE2802.")] = None,
    output: Annotated[
        Path | None, Option("-o", "--output", metavar="DIR", help="Holds the snapshots. Default: here.")
    ] = None,
    rate: Annotated[Texts, Option("--rate", metavar="[MODEL=]N", help="Samples a second to reach.")] = None,
    latency: Annotated[Texts, Option("--latency", metavar="[MODEL=]MS", help="The most from batch to batch.")] = None,
    ip: Annotated[Texts, Option("--ip", "--ips", metavar="NAME,...", help="Choose among these IPs only.")] = None,
    any_ip: Annotated[bool, Option("--any-ip", help="Also IPs that the catalogue lacks.")] = False,
    max_ips: Annotated[int, Option(metavar="N", min=1, max=256, help="The most IPs to use.")] = 2,
    batch: Annotated[
        Texts, Option("--batch", "--batches", metavar="[MODEL=]N,...", help="Choose among these; also native.")
    ] = None,
    tries: Annotated[
        int | None, Option(metavar="N", min=1, help="The most divisions to place. Default: by effort.")
    ] = None,
    precision: Annotated[Texts, Option("--precision", metavar="[MODEL=]NAME", help="Default: auto.")] = None,
    calibration: Annotated[Texts, Option("--calibration", metavar="[MODEL=]DATA", help="Data for INT8.")] = None,
    input_shape: Annotated[
        Texts, Option("--input-shape", metavar="[MODEL:]NAME=1x3x224x224", help="Fix an input's shape.")
    ] = None,
    *,
    options: Options,
    as_json: JsonFlag = False,
) -> None:
    """Divide a device among models, and write their snapshots.

    It chooses each model's IP and batch. It meets each --rate and --latency, and for the other models maximises the
    smallest share of what each would reach alone. In a flag, MODEL is a file's stem; without it the flag is for all.
    """
    from mapper.tools.plan.run import ModelRequest, divide

    targets = _targets(device, values_of("ip", ip), any_ip, max_ips)
    names = ModelNames(models)
    rates, latencies = names.numbers("--rate", rate), names.numbers("--latency", latency)
    precisions, calibrations = names.one_each("--precision", precision), names.one_each("--calibration", calibration)
    batches, shapes = names.lists("--batch", batch), names.shapes(input_shape)
    requests = []
    for name, path in names.paths.items():
        given = resolve_options({"precision": precisions[name], "calibration": calibrations[name]})
        own = replace(options, precision=given.precision, calibration=given.calibration, input_shape=shapes[name])
        requests.append(
            ModelRequest(name, path, own, ModelDemand(rates[name], latencies[name]), values_of("batch", batches[name]))
        )
    with ConsoleProgress() as progress:
        result = divide(requests, targets, max_ips, tries, output, progress)
    if as_json:
        print_json(result)
    else:
        _print_division(result)
    for each in result.unmet:
        print_error(f"error: {each.message}")
    if result.unmet:
        raise Exit(1)


def _targets(device: str | None, ips: Sequence[str], any_ip: bool, max_ips: int) -> tuple[Target, ...]:
    from mapper.tools.plan.candidates import cut_freely, widest_in_ddr

    console = ConsoleProgress()
    if not ips:
        listed = listed_targets(device or "VE2802", console)
        return widest_in_ddr([*listed, *(cut_freely(listed[0].device, max_ips) if any_ip else ())])
    if any_ip:
        raise MapperError("--ip names the IPs to choose among, and --any-ip allows all. Give one of the two.")
    targets = tuple(dict.fromkeys(resolve_target(ip, console) for ip in ips))
    wanted = load_device(device, console).device if device else targets[0].device
    for target in targets:
        if target.device != wanted:
            raise MapperError(f"--ip {target.ip} is not on the device {wanted.name}. Name IPs of one device.")
    return targets


def _print_division(result: DivisionResult) -> None:

    if result.unmet:
        print_text(f"No division of {result.device} meets the demands, so nothing was written. The closest:")
    print_text_table(division_table(result))
    if result.assignments:
        folders = "+".join(each.snapshot or "" for each in result.assignments)
        print_text(f"Wrote the snapshots. To run them together: mapper run {shlex.quote(folders)}")
