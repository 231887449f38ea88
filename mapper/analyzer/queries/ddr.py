"""Whether DDR limits a model, and where."""

from typing import Final, Literal

from mapper.analyzer.library import Library
from mapper.analyzer.queries.compiles import CAUSES, SPENT_ON, Compile
from mapper.analyzer.queries.query import Answer, CompileQuery, Rows
from mapper.analyzer.queries.rates import channel_link
from mapper.analyzer.queries.text import Link, Text, duration, listing, percent, sentences
from mapper.report.profile.wording import share_text
from snapshot_format.record import Record

Limits = Literal["yes", "partly", "no"]

_PARTLY_SHARE: Final = 0.1
"""Of the latency. With less, even a DDR that took no time would change little."""


class WaitRow(Record, frozen=True):
    channel: Link
    waited_us: float | None
    """The critical path's time on it. Null in a details.json that is too old to say."""
    busy_percent: float
    bytes: int
    mean_mb_s: float


class WaitingLayerRow(Record, frozen=True):
    layer: Link
    waited_us: float
    ddr_bytes: int


class DdrLimitAnswer(Answer, frozen=True, kw_only=True):
    limits: Limits
    waited_us: float
    waited_percent: float
    channels: Rows[WaitRow]
    layers: Rows[WaitingLayerRow]


class DdrLimit(CompileQuery, frozen=True, kw_only=True):
    """Whether DDR limits the model, on which column and channel, and in which layers.

    `yes`: the critical path spends more on DDR than on any other cause. `partly`: at least a tenth of the latency.
    """

    def ask(self, library: Library) -> DdrLimitAnswer:
        compile = library.compile(self.compile)
        waited, cycles = compile.critical_cycles("ddr"), compile.profile.cycles
        limits: Limits = "partly" if waited and waited >= _PARTLY_SHARE * cycles else "no"
        if waited and max(CAUSES, key=compile.critical_cycles) == "ddr":
            limits = "yes"
        layers = [
            WaitingLayerRow(each.link, compile.microseconds(each.profile.critical.ddr), each.profile.l3_bytes.total)
            for each in sorted(compile.layers, key=lambda layer: -layer.profile.critical.ddr)
            if each.profile.critical.ddr
        ]
        channels = _channel_rows(compile)
        return DdrLimitAnswer(
            answer=_text(compile, limits, channels, layers),
            limits=limits,
            waited_us=compile.microseconds(waited),
            waited_percent=percent(waited, cycles),
            channels=self.page(channels),
            layers=self.page(layers),
        )


def _channel_rows(compile: Compile) -> list[WaitRow]:
    profile = compile.profile
    rows = [
        WaitRow(
            channel_link(compile, index),
            None if each.critical_cycles is None else compile.microseconds(each.critical_cycles),
            percent(profile.cycles - each.idle_cycles, profile.cycles),
            each.bytes,
            each.mean_mb_s,
        )
        for index, each in enumerate(profile.channels)
        if each.bytes
    ]
    return sorted(rows, key=lambda row: (row.waited_us or 0, row.busy_percent), reverse=True)


def _text(compile: Compile, limits: Limits, channels: list[WaitRow], layers: list[WaitingLayerRow]) -> Text:
    if not compile.layers:
        return Text("No layer of this model runs on the NPU, so no DDR traffic is simulated.")
    waited, cycles = compile.critical_cycles("ddr"), compile.profile.cycles
    opening = {"yes": "DDR limits", "partly": "DDR partly limits", "no": "DDR does not limit"}[limits]
    amount = (
        f"{share_text(waited, cycles)} of the latency ({duration(compile.microseconds(waited))})"
        if waited
        else "nothing"
    )
    main = max(CAUSES, key=compile.critical_cycles)
    against = (
        f", and {share_text(compile.critical_cycles(main), cycles)} is spent {SPENT_ON[main]}"
        if limits != "yes"
        else ""
    )
    verdict = f"{opening} this model: {amount} waits for it{against}."
    if not layers or not channels:
        return Text(verdict)
    top = channels[0]
    column, _, channel = top.channel.name.partition(" ")[2].partition(":")
    where = Text(f"column {column}, channel {channel} (", top.channel, ")")
    if top.waited_us is None:
        place = Text("The busiest is ", where, f", in use {top.busy_percent:.0f}% of the time.")
    else:
        place = Text("The longest wait is on ", where, f": {duration(top.waited_us)}.")
    return sentences(verdict, place, Text("Most of all it holds up ", listing([row.layer for row in layers[:2]]), "."))
