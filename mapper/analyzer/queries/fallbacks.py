"""Why nodes run on the CPU."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Annotated, Final, Literal

from msgspec import Meta

from mapper.analyzer.library import Library
from mapper.analyzer.queries.compiles import Compile, matches
from mapper.analyzer.queries.query import Answer, CompileQuery, Rows
from mapper.analyzer.queries.text import Link, Text, counted, lines, listing
from mapper.report.profile.wording import share_text
from snapshot_format.record import Record

_REASONS_IN_THE_ANSWER: Final = 3


class NodeRow(Record, frozen=True):
    node: Link
    op_type: str
    runs_on: Literal["cpu", "npu", "folded"]
    reason: str | None
    macs: int | None
    """Null if they cannot be known."""
    failsafe: bool
    """The NPU has its operator, but it could not be placed."""


class FallbacksAnswer(Answer, frozen=True, kw_only=True):
    cpu_nodes: int
    cpu_subgraphs: int
    nodes: Rows[NodeRow]


class CpuFallbacks(CompileQuery, frozen=True, kw_only=True):
    """Which ONNX nodes fell to the CPU, and the compiler's reason for each. Those with the most MACs come first."""

    node: Annotated[
        str | None, Meta(description="A node's name, a part of it, or an operator. It is reported wherever it runs.")
    ] = None

    def ask(self, library: Library) -> FallbacksAnswer:
        compile = library.compile(self.compile)
        rows = [_row(compile, index) for index in range(len(compile.nodes))]
        on_cpu = [row for row in rows if row.runs_on == "cpu"]
        if self.node:
            rows = [rows[index] for index in matches(self.node, [(row.node.name, row.op_type) for row in rows], "node")]
        rows = sorted(rows if self.node else on_cpu, key=lambda row: (row.runs_on != "cpu", -(row.macs or 0)))
        return FallbacksAnswer(
            answer=_named_text(compile, rows) if self.node else _overall_text(compile, rows),
            cpu_nodes=len(on_cpu),
            cpu_subgraphs=compile.summary.cpu_subgraphs,
            nodes=self.page(rows),
        )


def _row(compile: Compile, index: int) -> NodeRow:
    node = compile.nodes[index]
    place: Literal["cpu", "npu", "folded"] = (
        "folded" if node.partition is None else "npu" if node.cpu_reason is None else "cpu"
    )
    macs = None if any(each.name == node.name for each in compile.summary.uncounted_nodes) else node.macs
    return NodeRow(compile.node_link(index), node.op_type, place, node.cpu_reason, macs, node.failsafe)


def _overall_text(compile: Compile, rows: Sequence[NodeRow]) -> Text:
    summary = compile.summary
    if not rows:
        return Text("No node fell to the CPU.")
    share = share_text(summary.macs_total - summary.macs_npu, summary.macs_total)
    if summary.uncounted_nodes:
        share = "an unknown share"
    subgraphs = counted(summary.cpu_subgraphs, "subgraph")
    return lines(f"The CPU runs {counted(len(rows), 'node')} in {subgraphs}, with {share} of the MACs.", _reasons(rows))


def _named_text(compile: Compile, rows: Sequence[NodeRow]) -> Text:
    top, on_cpu = rows[0], [row for row in rows if row.runs_on == "cpu"]
    if len(rows) > 1:
        return lines(f"Of {len(rows)} such nodes, the CPU runs {len(on_cpu) or 'none'}.", _reasons(on_cpu))
    if on_cpu:
        return Text(top.node, f" ({top.op_type}) fell to the CPU: {str(top.reason).rstrip('.')}.")
    if top.runs_on == "folded":
        return Text(
            top.node, " did not fall to the CPU. It was folded away when the model was compiled, and never runs."
        )
    layers = [layer.link for layer in compile.layers if top.node.name in layer.nodes]
    within = Text(", in ", listing(layers)) if layers else ", as addressing that needs no layer"
    return Text(top.node, " did not fall to the CPU. It runs on the NPU", within, ".")


def _reasons(rows: Sequence[NodeRow]) -> Text:
    by_reason: dict[str, list[NodeRow]] = defaultdict(list)
    for row in rows:
        by_reason[str(row.reason).rstrip(".")].append(row)
    texts = []
    for reason, own in list(by_reason.items())[:_REASONS_IN_THE_ANSWER]:
        kinds = [kind for kind, _ in Counter(row.op_type for row in own).most_common()]
        texts.append(Text(listing([row.node for row in own], 2), " (", listing(kinds), f"): {reason}."))
    more = len(by_reason) - len(texts)
    return lines(*texts, f"The others have {counted(more, 'more reason')}." if more else "")
