"""`mapper ips`."""

from typing import Annotated

import msgspec
from typer import Option

from mapper.cli.console import ConsoleProgress, print_json, print_table
from mapper.cli.flags import JsonFlag
from mapper.target import listed_targets
from snapshot_format.target import Target


class _Ip(msgspec.Struct, frozen=True):
    name: str
    device: str
    first_column: int
    columns: int
    tiles: int
    native_batch: int
    int8_tops: float
    l2_bytes: int
    ddr_memories: int
    ddr_channels: int
    profile: str
    extrapolated: bool
    host: str
    host_cores: int
    host_extrapolated: bool


def ips(
    device: Annotated[str | None, Option(metavar="NAME", help="Only this device's: a name, or a .toml file.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """List the IPs."""
    found = [_describe(target) for target in listed_targets(device, ConsoleProgress())]
    if as_json:
        print_json({"ips": found})
        return
    print_table(
        ("IP", "Columns", "Tiles", "Native batch", "INT8 TOPS", "L2 MB", "DDRs", "Channels", "Profile", "Host"),
        (
            (
                *(ip.name, f"{ip.first_column}-{ip.first_column + ip.columns - 1}", ip.tiles, ip.native_batch),
                *(ip.int8_tops, ip.l2_bytes / (1 << 20), ip.ddr_memories, ip.ddr_channels),
                f"{ip.profile}, extrapolated" if ip.extrapolated else ip.profile,
                f"{ip.host_cores} x {ip.host}{', extrapolated' * ip.host_extrapolated}",
            )
            for ip in found
        ),
    )


def _describe(target: Target) -> _Ip:
    device = target.device
    tiles = target.columns * device.compute_rows
    return _Ip(
        name=target.ip,
        device=device.name,
        first_column=target.first_column,
        columns=target.columns,
        tiles=tiles,
        native_batch=target.native_batch,
        int8_tops=target.int8_tops,
        l2_bytes=target.columns * device.l2_column_bytes,
        ddr_memories=target.ddr_memories,
        ddr_channels=len(target.ddr_channels),
        profile=device.profile.name,
        extrapolated=device.is_extrapolated,
        host=device.host.name,
        host_cores=device.host.cores,
        host_extrapolated=device.host.is_extrapolated,
    )
