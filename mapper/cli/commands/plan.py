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
from mapper.target import listed_targets, resolve_target
from mapper.target.devices import VERSAL_NAMES
from mapper.tools.plan.demands import ModelDemand
from mapper.tools.plan.results import DivisionResult, Part
from mapper.tools.plan.tables import division_table, parts_table
from snapshot_format.target import Target

_PER_MODEL: Final = ("ip", "batch", "input_shape", "precision", "calibration")
_AMDS_RULE: Final = "data_parallel"
_ANY: Final = "any"


# There is no --objective, since models that take turns on an IP cannot keep their weights in its L2.
@takes_options(*shared_options(*_PER_MODEL, "bf16_layer", "dp_size", "tp_size", "strategy", "objective"), "dump")
def plan(
    models: Annotated[list[Path], Argument(metavar="MODEL...", help="ONNX files.")],
    device: Annotated[
        Texts,
        Option("--device", metavar="NAME,...", help="Parts or .toml files, or any. Default: VE2802."),
    ] = None,
    output: Annotated[
        Path | None, Option("-o", "--output", metavar="DIR", help="Holds the snapshots. Default: here.")
    ] = None,
    rate: Annotated[Texts, Option("--rate", metavar="[MODEL=]N", help="Samples a second to reach.")] = None,
    latency: Annotated[
        Texts, Option("--latency", metavar="[MODEL=]MS", help="The most from a sample's arrival to its result.")
    ] = None,
    streams: Annotated[
        Texts, Option("--streams", metavar="[MODEL=]N", help="Samples that arrive together, as from cameras in step.")
    ] = None,
    strategy: Annotated[
        str | None, Option(metavar="NAME", help="Default: data_parallel, AMD's rule, with local_search beside it.")
    ] = None,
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
    """Find the smallest part that serves some models, divide it among them, and write their snapshots.

    It chooses each model's IP and batch. It meets each --rate and --latency end to end, and for the other models
    maximises the smallest share of what each would reach alone. In a flag, MODEL is a file's stem; without it the flag
    is for all.
    """
    from mapper.tools.plan.run import ModelRequest, divide

    devices = _devices(_device_names(device), values_of("ip", ip), any_ip, max_ips)
    named = resolve_options({"strategy": strategy}, defaults=Options(strategy="")).strategy
    options = replace(options, strategy=named or _AMDS_RULE)
    compared = {"": Options().strategy, _AMDS_RULE: None}.get(named, _AMDS_RULE)
    names = ModelNames(models)
    rates, latencies = names.numbers("--rate", rate), names.numbers("--latency", latency)
    together = names.counts("--streams", streams)
    precisions, calibrations = names.one_each("--precision", precision), names.one_each("--calibration", calibration)
    batches, shapes = names.lists("--batch", batch), names.shapes(input_shape)
    requests = []
    for name, path in names.paths.items():
        given = resolve_options({"precision": precisions[name], "calibration": calibrations[name]})
        own = replace(options, precision=given.precision, calibration=given.calibration, input_shape=shapes[name])
        demand = ModelDemand(rates[name], latencies[name], together[name] or 1)
        requests.append(ModelRequest(name, path, own, demand, values_of("batch", batches[name])))
    with ConsoleProgress() as progress:
        result = divide(requests, devices, max_ips, tries, compared, output, progress)
    if as_json:
        print_json(result)
    else:
        _print_division(result)
    for each in result.unmet:
        print_error(f"error: {each.message}")
    if result.unmet:
        raise Exit(1)


def _device_names(texts: Texts) -> list[str]:
    """A file's name may hold a comma."""
    words = [
        word.strip()
        for text in texts or ()
        for word in ([text] if Path(text).is_file() else text.split(","))
        if word.strip()
    ]
    if texts and not words:
        raise MapperError(f"--device is empty. Give parts with commas between them, or {_ANY}.")
    return [name for word in words for name in (VERSAL_NAMES if word.lower() == _ANY else (word,))]


def _devices(names: Sequence[str], ips: Sequence[str], any_ip: bool, max_ips: int) -> list[tuple[Target, ...]]:
    """Each device as the IPs to choose among."""
    from mapper.tools.plan.candidates import cut_freely, widest_in_ddr

    console = ConsoleProgress()
    catalogues = (listed_targets(name, console) for name in names or (() if ips else ("VE2802",)))
    listed = {targets[0].device: targets for targets in catalogues}
    if len({device.name for device in listed}) < len(listed):
        raise MapperError("--device names two different parts that have one name. Change `name` in one's file.")
    if not ips:
        return [
            widest_in_ddr([*own, *(cut_freely(device, max_ips) if any_ip else ())]) for device, own in listed.items()
        ]
    if any_ip:
        raise MapperError("--ip names the IPs to choose among, and --any-ip allows all. Give one of the two.")
    targets = tuple(dict.fromkeys(resolve_target(ip, console) for ip in ips))
    wanted = list(listed) or [targets[0].device]
    for target in targets:
        if target.device not in wanted:
            raise MapperError(
                f"--ip {target.ip} is not on the device {' or '.join(each.name for each in wanted)}. "
                "Name IPs of one device, or list each IP's with --device."
            )
    return [own for device in wanted if (own := tuple(each for each in targets if each.device == device))]


def _print_division(result: DivisionResult) -> None:
    if result.parts:
        print_text_table(parts_table(result.parts))
        print_text("")
    if result.unmet:
        none = "No part" if result.parts else f"No division of {result.device}"
        print_text(f"{none} meets the demands, so nothing was written. The closest:")
    elif result.parts:
        print_text(f"The smallest part that serves is {result.device}{_safer_part(result.parts)}.")
    print_text_table(division_table(result))
    if result.assignments:
        folders = "+".join(each.snapshot or "" for each in result.assignments)
        print_text(f"Wrote the snapshots. To run them together: mapper run {shlex.quote(folders)}")


def _safer_part(parts: Sequence[Part]) -> str:
    serving = [each for each in parts if each.serves]
    if not serving[0].at_risk:
        return ""
    safe = next((each.device for each in serving if not each.at_risk), None)
    return f". At the high end of the range {f'it is {safe}' if safe else 'none was found to serve'}"
