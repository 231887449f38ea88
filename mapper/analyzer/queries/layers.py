"""Layers by any measure, and what each one's time is spent on."""

from collections.abc import Callable, Sequence
from typing import Annotated, Final, Literal

from msgspec import Meta

from mapper.analyzer.library import Library
from mapper.analyzer.queries.advice import layer_advice
from mapper.analyzer.queries.compiles import CAUSES, SPENT_ON, Cause, Compile, Layer
from mapper.analyzer.queries.query import Answer, CompileQuery, LayerName, Rows
from mapper.analyzer.queries.text import Link, Text, counted, duration, listing, percent, sentences
from mapper.report.profile.wording import share_text
from snapshot_format.details.profile import Limit, Lowest
from snapshot_format.record import Record
from snapshot_format.summary import L3Bytes

Measure = Literal[
    "latency_us",
    "compute_us",
    "overhead_us",
    "streams_us",
    "moves_us",
    "ddr_us",
    "control_us",
    "active_us",
    "operations",
    "ddr_bytes",
    "weight_bytes",
    "spill_bytes",
    "l2_move_bytes",
    "operations_per_ddr_byte",
    "operations_per_cycle",
    "efficiency",
    "vector_efficiency",
    "lowest_mb_s",
    "columns",
    "calls",
]
_Reader = Callable[[Compile, Layer], float | None]


def _time_on(cause: Cause) -> _Reader:
    return lambda compile, layer: compile.microseconds(layer.critical_cycles(cause))


MEASURES: Final[dict[str, _Reader]] = {
    "latency_us": lambda compile, layer: compile.microseconds(layer.profile.latency_cycles),
    **{f"{cause}_us": _time_on(cause) for cause in CAUSES},
    "active_us": lambda compile, layer: compile.microseconds(layer.profile.active_cycles),
    "operations": lambda _, layer: layer.profile.operations,
    "ddr_bytes": lambda _, layer: layer.profile.l3_bytes.total,
    "weight_bytes": lambda _, layer: layer.profile.l3_bytes.weights,
    "spill_bytes": lambda _, layer: layer.profile.l3_bytes.spill,
    "l2_move_bytes": lambda _, layer: layer.profile.l2_move_bytes,
    "operations_per_ddr_byte": lambda _, layer: layer.profile.operations_per_l3_byte,
    "operations_per_cycle": lambda _, layer: layer.profile.operations_per_cycle,
    "efficiency": lambda _, layer: layer.profile.efficiency,
    "vector_efficiency": lambda _, layer: layer.profile.vector_efficiency,
    "lowest_mb_s": lambda _, layer: layer.profile.lowest.mb_s if layer.profile.lowest else None,
    "columns": lambda _, layer: layer.profile.columns,
    "calls": lambda _, layer: layer.calls,
}


class LayerRow(Record, frozen=True, omit_defaults=True):
    layer: Link
    operator: str
    latency_us: float
    latency_percent: float
    main_cause: Cause | None
    value: float | None = None
    """Of the measure, unless that is the latency."""


class LayersAnswer(Answer, frozen=True, kw_only=True):
    measure: Measure
    layers: Rows[LayerRow]


class Layers(CompileQuery, frozen=True, kw_only=True):
    """The NPU's layers, ranked by a measure.

    A layer's latency is its time on the critical path: the sum of compute_us, overhead_us, streams_us, moves_us, ddr_us
    and control_us. One that runs wholly behind others has none. active_us is the time in which any of its kernels or
    transfers runs. Efficiencies are shares of 1. Layers that lack the measure are left out.
    """

    measure: Measure = "latency_us"
    order: Literal["largest", "smallest"] = "largest"
    layer: LayerName = None
    operator: Annotated[str | None, Meta(description="Only kernels with this in them, such as conv or bf16.")] = None

    def ask(self, library: Library) -> LayersAnswer:
        compile = library.compile(self.compile)
        layers = compile.find_layers(self.layer) if self.layer else compile.layers
        measured = [
            (value, layer)
            for layer in layers
            if (self.operator or "").lower() in layer.profile.operator
            and (value := MEASURES[self.measure](compile, layer)) is not None
        ]
        measured.sort(key=lambda pair: pair[0], reverse=self.order == "largest")
        rows = [
            LayerRow(
                layer.link,
                layer.profile.operator,
                compile.microseconds(layer.profile.latency_cycles),
                percent(layer.profile.latency_cycles, compile.profile.cycles),
                layer.main_cause,
                None if self.measure == "latency_us" else value,
            )
            for value, layer in measured
        ]
        return LayersAnswer(answer=self._text(rows), measure=self.measure, layers=self.page(rows))

    def _text(self, rows: Sequence[LayerRow]) -> Text:
        if not rows:
            return Text("No layer on the NPU fits that.")
        count = counted(len(rows), "layer")
        if self.measure == "latency_us":
            most = "most" if self.order == "largest" else "least"
            times = [Text(row.layer, f" ({duration(row.latency_us)})") for row in rows[:3]]
            return Text(f"Of {count}, the {most} time goes to ", listing(times), ".")
        values = [Text(row.layer, f" ({row.value:,})") for row in rows[:3]]
        return Text(f"Of {count}, the {self.order} {self.measure} is that of ", listing(values), ".")


class CausesRow(Record, frozen=True, kw_only=True):
    layer: Link
    operator: str
    onnx_nodes: tuple[str, ...]
    latency_us: float
    causes_us: dict[Cause, float]
    limit: Limit | None
    bound: str
    columns: int
    split: str
    calls: int
    operations: int
    efficiency: float
    vector_efficiency: float
    ddr_bytes: L3Bytes
    l2_move_bytes: int
    slowest_channel: Lowest | None
    advice: str


class CausesAnswer(Answer, frozen=True, kw_only=True):
    layers: Rows[CausesRow]


class LayerCauses(CompileQuery, frozen=True, kw_only=True):
    """Why a layer takes its time: its part of the critical path by cause, its mapping and traffic, and what to try."""

    layer: Annotated[str, Meta(description="Its name or a part of it, or that of an ONNX node fused into it.")]

    def ask(self, library: Library) -> CausesAnswer:
        compile = library.compile(self.compile)
        layers = sorted(compile.find_layers(self.layer), key=lambda layer: -layer.profile.latency_cycles)
        several = f"{len(layers)} layers match, and this is the slowest." if len(layers) > 1 else ""
        return CausesAnswer(
            answer=sentences(_causes_text(compile, layers[0]), several),
            layers=self.page([_causes_row(compile, layer) for layer in layers]),
        )


def _causes_row(compile: Compile, layer: Layer) -> CausesRow:
    profile = layer.profile
    return CausesRow(
        layer=layer.link,
        operator=profile.operator,
        onnx_nodes=layer.nodes,
        latency_us=compile.microseconds(profile.latency_cycles),
        causes_us={cause: compile.microseconds(layer.critical_cycles(cause)) for cause in CAUSES},
        limit=profile.limit,
        bound=profile.bound,
        columns=profile.columns,
        split=layer.split_text,
        calls=layer.calls,
        operations=profile.operations,
        efficiency=profile.efficiency,
        vector_efficiency=profile.vector_efficiency,
        ddr_bytes=profile.l3_bytes,
        l2_move_bytes=profile.l2_move_bytes,
        slowest_channel=profile.lowest,
        advice=layer_advice(compile, layer),
    )


def _causes_text(compile: Compile, layer: Layer) -> Text:
    cycles = layer.profile.latency_cycles
    if not cycles:
        return Text(layer.link, " runs wholly behind other layers, and adds nothing to the latency.")
    causes = sorted(filter(layer.critical_cycles, CAUSES), key=layer.critical_cycles, reverse=True)
    parts = [f"{duration(compile.microseconds(layer.critical_cycles(cause)))} {SPENT_ON[cause]}" for cause in causes]
    time = f"{duration(compile.microseconds(cycles))}, {share_text(cycles, compile.profile.cycles)} of the latency"
    return Text(layer.link, f" takes {time}: ", listing(parts, len(parts)), ".")
