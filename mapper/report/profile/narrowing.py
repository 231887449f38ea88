"""Narrows a profile to some DDR channels, as AMD's `--interface-tile` does."""

import re
from collections.abc import Collection, Iterable

import msgspec
import numpy as np
from msgspec.structs import replace

from mapper.errors import MapperError
from mapper.report.details.tables import table_of
from mapper.report.profile.throughput import analyze
from snapshot_format.details.profile import LayerChannels, Profile
from snapshot_format.target import Device

Selection = Collection[tuple[str, int]]
"""Directions, each with a channel number, in every column."""

_SELECTOR = re.compile(r"detailed_ddr_(read|write)_bandwidth(?::(\d{1,4}))?")


def parse_selection(selectors: Iterable[str], device: Device) -> Selection:
    channels = range(device.interface_dma.channels)
    selection: list[tuple[str, int]] = []
    for selector in selectors:
        found = _SELECTOR.fullmatch(selector.strip().lower())
        if not found or int(found[2] or 0) not in channels:
            raise MapperError(
                f"--interface-tile {selector!r} is not known. Write detailed_ddr_read_bandwidth:N or "
                f"detailed_ddr_write_bandwidth:N, with a channel N from 0 to {channels[-1]}."
            )
        selection += [(found[1], channel) for channel in ([int(found[2])] if found[2] else channels)]
    return selection


def narrow(profile: Profile, selection: Selection) -> Profile:
    """The DDR analysis of those channels alone. Findings still cover the whole latency."""
    kept = [index for index, each in enumerate(profile.channels) if (each.direction, each.channel) in selection]
    places: dict[int | None, int] = {old: new for new, old in enumerate(kept)}
    channels = tuple(profile.channels[index] for index in kept)
    rows = zip(*msgspec.structs.astuple(profile.layer_channels), strict=True)
    table = table_of(LayerChannels, ((layer, places[old], *rest) for layer, old, *rest in rows if old in places))
    mb_s = np.zeros((len(profile.layers), len(kept)))
    mb_s[list(table.layer), list(table.channel)] = table.mb_s
    throughput = analyze(
        mb_s, [(each.column, each.channel, each.direction) for each in channels], profile.channel_peak_mb_s
    )
    return replace(
        profile,
        findings=tuple(replace(each, channel=places.get(each.channel)) for each in profile.findings),
        verdict=throughput.verdict,
        directions=throughput.directions,
        channels=channels,
        correlations=throughput.correlations,
        layers=tuple(
            replace(each, lowest=lowest) for each, lowest in zip(profile.layers, throughput.lowest, strict=True)
        ),
        layer_channels=table,
    )
