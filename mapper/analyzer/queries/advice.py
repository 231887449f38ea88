"""What bounds each layer, and what to try."""

from collections import Counter
from collections.abc import Sequence
from typing import Annotated, Final, Literal, get_args

from msgspec import Meta

from mapper.analyzer.library import Library
from mapper.analyzer.queries.compiles import Cause, Compile, Layer
from mapper.analyzer.queries.query import Answer, CompileQuery, LayerName, Rows
from mapper.analyzer.queries.rates import channel_link
from mapper.analyzer.queries.text import Link, Text, counted, lines, listing, percent, sentences, with_links
from mapper.report.profile.advice import EXPLANATIONS, CauseCycles, Evidence
from mapper.report.profile.wording import share_text
from snapshot_format.details.profile import Finding, Limit
from snapshot_format.record import Record

Bound = Literal["compute", "memory", "balanced"]

_BOUND_WORDS: Final[dict[Bound, str]] = {
    "compute": "Bound by compute",
    "memory": "Bound by memory",
    "balanced": "Balanced",
}


def layer_advice(compile: Compile, layer: Layer) -> str:
    """For the cause that most of the layer's latency goes to."""
    cause, profile = layer.main_cause, compile.profile
    if cause is None:
        return "Nothing: it runs behind other layers, so a faster one would gain no time."
    if cause in ("compute", "streams", "moves"):
        # A finding's advice is for all its layers together, whose kernels may be unlike this one's.
        evidence = Evidence(
            compile.target, compile.summary.strategy, profile.cycles, profile.layers, profile.channels, profile.columns
        )
        _, advice = EXPLANATIONS[cause](evidence, CauseCycles(Counter({layer.index: layer.critical_cycles(cause)})))
        return f"Try {'; or '.join(advice)}."
    sizes = layer.profile.l3_bytes
    size_by_kind = {"weights": sizes.weights, "feature_maps": sizes.ifm + sizes.ofm, "spills": sizes.spill}
    covering = [each for each in profile.findings if layer.index in each.layers and cause in (each.kind, each.limit)]
    best = max(covering, key=lambda each: (len(each.layers) == 1, size_by_kind.get(each.kind, 0)), default=None)
    return best.advice if best else ""


class BoundRow(Record, frozen=True):
    layer: Link
    bound: Bound
    main_cause: Cause | None
    latency_us: float
    advice: str
    operator: str
    operations_per_ddr_byte: float | None
    efficiency: float


class BoundTotal(Record, frozen=True):
    bound: Bound
    layers: int
    latency_us: float
    latency_percent: float


class BoundsAnswer(Answer, frozen=True, kw_only=True):
    layers: Rows[BoundRow]
    totals: tuple[BoundTotal, ...]


class Bounds(CompileQuery, frozen=True, kw_only=True):
    """Which layers are bound by memory and which by compute, and what to try for each; the slowest first.

    `bound` is the lower roof of the layer's roofline: what could limit it. `main_cause` is what its time does go to,
    and the advice is for that. A memory-bound layer whose weights arrive early spends its time computing.
    """

    bound: Annotated[Bound | None, Meta(description="Only layers with this bound.")] = None
    layer: LayerName = None

    def ask(self, library: Library) -> BoundsAnswer:
        compile = library.compile(self.compile)
        named = compile.find_layers(self.layer) if self.layer else compile.layers
        layers = [each for each in named if self.bound in (None, each.profile.bound)]
        layers.sort(key=lambda layer: -layer.profile.latency_cycles)
        groups = {
            bound: own for bound in get_args(Bound) if (own := [each for each in layers if each.profile.bound == bound])
        }
        cycles = {bound: sum(each.profile.latency_cycles for each in own) for bound, own in groups.items()}
        totals = (
            BoundTotal(
                bound, len(own), compile.microseconds(cycles[bound]), percent(cycles[bound], compile.profile.cycles)
            )
            for bound, own in groups.items()
        )
        texts = [_group_text(compile, bound, own) for bound, own in groups.items()]
        text = (
            lines(*texts, _really_waiting(groups.get("memory", [])))
            if texts
            else Text("No layer on the NPU fits that.")
        )
        return BoundsAnswer(
            answer=text, layers=self.page([_bound_row(compile, each) for each in layers]), totals=tuple(totals)
        )


def _group_text(compile: Compile, bound: Bound, layers: Sequence[Layer]) -> Text:
    share = share_text(sum(each.profile.latency_cycles for each in layers), compile.profile.cycles)
    group = f"{_BOUND_WORDS[bound]}: {counted(len(layers), 'layer')} with {share} of the latency"
    return Text(group, ", led by " if len(layers) > 2 else ", ", listing([each.link for each in layers[:2]]), ".")


def _really_waiting(memory_bound: Sequence[Layer]) -> str:
    waiting = sum(each.main_cause == "ddr" for each in memory_bound)
    if waiting == len(memory_bound):
        return ""
    return f"DDR is the main cause of latency in {waiting or 'none'} of those bound by memory."


def _bound_row(compile: Compile, layer: Layer) -> BoundRow:
    profile = layer.profile
    return BoundRow(
        layer.link,
        profile.bound,
        layer.main_cause,
        compile.microseconds(profile.latency_cycles),
        layer_advice(compile, layer),
        profile.operator,
        profile.operations_per_l3_byte,
        profile.efficiency,
    )


class FindingRow(Record, frozen=True):
    stake_ms: float | None
    finding: Text
    advice: str
    kind: str
    limit: Limit


class AdviceAnswer(Answer, frozen=True, kw_only=True):
    findings: Rows[FindingRow]


class Advice(CompileQuery, frozen=True, kw_only=True):
    """What to try first: the profile's findings, ranked by the time that each cause costs now.

    That stake is no promised gain, since another path may become critical. The host's stakes are estimates.
    """

    def ask(self, library: Library) -> AdviceAnswer:
        compile = library.compile(self.compile)
        rows = [
            FindingRow(each.stake_ms, _finding_text(compile, each), each.advice, each.kind, each.limit)
            for each in compile.profile.findings
        ]
        text = (
            lines(sentences("The most is at stake here.", rows[0].finding), rows[0].advice)
            if rows
            else Text("There are no findings.")
        )
        return AdviceAnswer(answer=text, findings=self.page(rows))


def _finding_text(compile: Compile, finding: Finding) -> Text:
    links = [compile.layers[index].link for index in finding.layers[:1]]
    if not links:
        links = [compile.node_link(index) for index, node in enumerate(compile.nodes) if node.name == finding.layer]
    if finding.channel is not None:
        links.append(channel_link(compile, finding.channel))
    return with_links(finding.message, links)
