"""The difference between two compiles."""

from collections.abc import Callable, Sequence
from typing import Annotated, Final, Literal

from msgspec import Meta

from mapper.analyzer.library import Library
from mapper.analyzer.queries.compiles import CAUSES, SPENT_ON, Cause, Compile, Layer
from mapper.analyzer.queries.gains import Change, Side, changes
from mapper.analyzer.queries.query import Answer, CompileQuery, Rows
from mapper.analyzer.queries.text import Link, Text, counted, duration, lines, listing, sentences
from mapper.report.profile.wording import share_text, size_text
from snapshot_format.record import Record

_NOTICEABLE_US: Final = 0.05
_NOTICEABLE_SHARE: Final = 0.05
"""Of the largest change: a smaller one is left out of the sentences."""

_SETTINGS: Final[dict[str, Callable[[Compile], object]]] = {
    "network": lambda each: each.summary.network,
    "IP": lambda each: each.summary.ip,
    "precision": lambda each: each.summary.precision,
    "batch": lambda each: each.summary.batch,
    "strategy": lambda each: each.summary.strategy,
    "exchange": lambda each: each.summary.exchange,
    "profile": lambda each: each.summary.profile or "unrecorded",
    "timing model": lambda each: each.summary.timing_model,
    "CPU nodes": lambda each: len(each.summary.cpu_nodes),
}
_PLACEMENT: Final[dict[str, Callable[[Layer], object]]] = {
    "kernel": lambda layer: layer.profile.operator,
    "columns": lambda layer: layer.profile.columns,
    "units": lambda layer: layer.units,
    "split": lambda layer: layer.split_text,
    "calls": lambda layer: layer.calls,
    "chained": lambda layer: "yes" if layer.chained else "no",
    "spills": lambda layer: size_text(layer.profile.l3_bytes.spill),
    "L3": lambda layer: size_text(layer.profile.l3_bytes.total),
    "L2 moves": lambda layer: size_text(layer.profile.l2_move_bytes),
}


class SettingRow(Record, frozen=True):
    setting: str
    other: str
    this: str


class CauseChangeRow(Record, frozen=True):
    cause: Cause
    other_us: float
    this_us: float
    change_us: float


class LayerChangeRow(Record, frozen=True):
    layer: Link
    net_us: float
    cause: Cause | None
    """What most of `net_us` is in; null if that is nothing."""
    what_changed: str
    other_us: float | None
    this_us: float | None
    change_us: float
    moved_us: float


class ComparisonAnswer(Answer, frozen=True, kw_only=True):
    per: Literal["batch", "sample"]
    """What every time is for: a sample if the batches differ."""
    other_us: float
    this_us: float
    change_us: float
    other_end_to_end_us: float | None
    this_end_to_end_us: float | None
    """With the host's work, each under its own exchange. Null in a details.json that is too old to say."""
    layers: Rows[LayerChangeRow]
    causes: tuple[CauseChangeRow, ...]
    settings: tuple[SettingRow, ...]


class Compare(CompileQuery, frozen=True, kw_only=True):
    """What changed from the compile `other` to `compile` ("this"), and why one is faster. A negative change is a gain.

    A layer's change_us is that of its time on the critical path. moved_us of it only went to or came from a
    neighbouring layer. The rest, net_us, is what it really gained or lost, and the largest come first.
    """

    other: Annotated[str, Meta(description="The compile to compare with: a name from list_compiles.")]

    def ask(self, library: Library) -> ComparisonAnswer:
        this, other = library.compile(self.compile), library.compile(self.other)
        alike = this.summary.batch == other.summary.batch
        before, after = (Side(each, 1 if alike else each.summary.batch) for each in (other, this))
        ranked = sorted(changes(before, after), key=lambda each: (-abs(_rounded(each.net_us)), -abs(each.total_us)))
        rows = [_layer_row(each, before, after) for each in ranked]
        causes = tuple(
            CauseChangeRow(
                cause,
                *_times(
                    before.microseconds(other.critical_cycles(cause)), after.microseconds(this.critical_cycles(cause))
                ),
            )
            for cause in CAUSES
        )
        settings = tuple(
            SettingRow(name, str(of(other)), str(of(this))) for name, of in _SETTINGS.items() if of(other) != of(this)
        )
        other_us, this_us, change_us = _times(
            before.microseconds(other.profile.cycles), after.microseconds(this.profile.cycles)
        )
        verdict = _verdict(other_us, this_us, "" if alike else " a sample")
        text = lines(
            sentences(verdict, _settings_text(settings), _causes_text(causes)),
            _layers_text("gained", ranked, rows, -1),
            _layers_text("lost", ranked, rows, 1),
            _moved_text(rows),
            sentences(_host_text(before, after), _timing_caution(other, this)),
        )
        return ComparisonAnswer(
            answer=text,
            per="batch" if alike else "sample",
            other_us=other_us,
            this_us=this_us,
            change_us=change_us,
            other_end_to_end_us=_end_to_end_us(before),
            this_end_to_end_us=_end_to_end_us(after),
            layers=self.page(rows),
            causes=causes,
            settings=settings,
        )


def _rounded(time_us: float) -> float:
    return round(time_us, 3) + 0.0  # Adding drops the sign of a zero.


def _times(before_us: float, after_us: float) -> tuple[float, float, float]:
    return _rounded(before_us), _rounded(after_us), _rounded(after_us - before_us)


def _layer_row(change: Change, before: Side, after: Side) -> LayerChangeRow:
    old, new, net_us = change.before, change.after, _rounded(change.net_us)
    return LayerChangeRow(
        layer=next(layer.link for layer in (new, old) if layer),
        net_us=net_us,
        cause=change.cause if net_us else None,
        what_changed="; ".join(_differences(change)),
        other_us=_rounded(before.microseconds(old.profile.latency_cycles)) if old else None,
        this_us=_rounded(after.microseconds(new.profile.latency_cycles)) if new else None,
        change_us=_rounded(change.total_us),
        moved_us=_rounded(change.moved_us),
    )


def _differences(change: Change) -> list[str]:
    old, new = change.before, change.after
    if old is None or new is None:
        return [f"only in {'this compile' if new else 'the other'}"]
    return [f"{name} {of(old)} → {of(new)}" for name, of in _PLACEMENT.items() if of(old) != of(new)]


def _verdict(other_us: float, this_us: float, per: str) -> str:
    if this_us == other_us:
        return f"Both take {duration(this_us)}{per} on the NPU."
    amount = f"{duration(abs(this_us - other_us))} {'less' if this_us < other_us else 'more'}"
    share = f" ({share_text(abs(this_us - other_us), other_us)})" if other_us else ""
    own = f"This compile takes {duration(this_us)}{per} on the NPU"
    return f"{own}, {amount}{share} than the other's {duration(other_us)}."


def _settings_text(settings: Sequence[SettingRow]) -> Text:
    changed = [f"{row.setting} {row.other} → {row.this}" for row in settings if row.setting != "timing model"]
    return Text("The settings differ in ", listing(changed, len(changed)), ".") if changed else Text()


def _noticeable(changes_us: Sequence[float]) -> float:
    return max(_NOTICEABLE_US, _NOTICEABLE_SHARE * max(map(abs, changes_us), default=0))


def _causes_text(causes: Sequence[CauseChangeRow]) -> Text:
    least = _noticeable([row.change_us for row in causes])
    parts = [
        f"{duration(row.change_us)} {'less' if row.change_us < 0 else 'more'} {SPENT_ON[row.cause]}"
        for row in sorted(causes, key=lambda row: -abs(row.change_us))
        if abs(row.change_us) >= least
    ]
    return Text("It spends ", listing(parts, len(parts)), ".") if parts else Text()


def _layers_text(verb: str, ranked: Sequence[Change], rows: Sequence[LayerChangeRow], sign: int) -> Text:
    own = [(change, row) for change, row in zip(ranked, rows, strict=True) if sign * row.net_us >= _NOTICEABLE_US]
    if not own:
        return Text(f"No layer {verb}.")
    named = [Text(row.layer, f" ({duration(row.net_us)}{_why(change, row)})") for change, row in own[:2]]
    return Text(f"{counted(len(own), 'layer')} {verb}", ", most of all " if len(own) > 2 else ": ", listing(named), ".")


def _why(change: Change, row: LayerChangeRow) -> str:
    differences = _differences(change)
    if change.before is None or change.after is None or row.cause is None:
        return f", {row.what_changed}"
    what = f", mostly {'less' if row.net_us < 0 else 'more'} {SPENT_ON[row.cause]}"
    if not change.is_own and row.cause != "control":
        return f"{what}, as {'more' if row.net_us < 0 else 'less'} of it overlaps other work"
    return f"{what}: {'; '.join(differences[:2])}" if differences else what


def _moved_text(rows: Sequence[LayerChangeRow]) -> Text:
    moved_us = sum(row.moved_us for row in rows if row.moved_us > 0)
    if moved_us < _NOTICEABLE_US:
        return Text()
    relieved = min(rows, key=lambda row: row.moved_us)
    return Text(
        f"Another {duration(moved_us)} only moved between neighbours on the critical path, most of all from ",
        Text(relieved.layer, ", and is no gain."),
    )


def _end_to_end_us(side: Side) -> float | None:
    time_ms = side.compile.summary.judged_ms
    return None if time_ms is None else _rounded(1000 * time_ms / side.samples)


def _host_text(before: Side, after: Side) -> str:
    other_us, this_us = _end_to_end_us(before), _end_to_end_us(after)
    if other_us is None or this_us is None:
        other_nodes, own_nodes = ({node.name for node in side.compile.summary.cpu_nodes} for side in (before, after))
        return (
            "They leave different nodes to the CPU, whose time is in neither figure."
            if other_nodes != own_nodes
            else ""
        )
    on_npu_us = after.microseconds(after.compile.profile.cycles) - before.microseconds(before.compile.profile.cycles)
    reverse = ", so the host reverses the order" if on_npu_us * (this_us - other_us) < 0 else ""
    return (
        f"With the host's estimated work, this takes {duration(this_us)} and the other {duration(other_us)}{reverse}."
    )


def _timing_caution(other: Compile, this: Compile) -> str:
    differ = other.summary.timing_model != this.summary.timing_model
    return "They were timed with different devices or simulators, which changes times by itself." if differ else ""
