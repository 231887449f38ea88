"""Which compiles there are, and one compile at a glance."""

from mapper.analyzer.library import Entry, Library
from mapper.analyzer.queries.compiles import CAUSES, SPENT_ON, Cause
from mapper.analyzer.queries.query import Answer, CompileQuery, Query, Rows
from mapper.analyzer.queries.text import Text, counted, listing, percent, sentences
from mapper.report.profile.wording import share_text, time_text
from snapshot_format.manifest import Exchange
from snapshot_format.record import Record
from snapshot_format.summary import L3Bytes, Summary


class CompileRow(Record, frozen=True, omit_defaults=True):
    """A file that cannot be read has only its name and the `error`."""

    compile: str
    network: str | None = None
    ip: str | None = None
    precision: str | None = None
    batch: int | None = None
    strategy: str | None = None
    latency_ms: float | None = None
    end_to_end_ms: float | None = None
    samples: tuple[str, ...] = ()
    error: str | None = None


class CompilesAnswer(Answer, frozen=True, kw_only=True):
    compiles: Rows[CompileRow]


class ListCompiles(Query, frozen=True, kw_only=True):
    """The compiles that can be asked about, each with its settings, its latency and any files of a board's samples."""

    def ask(self, library: Library) -> CompilesAnswer:
        rows = [_compile_row(entry) for entry in library.entries]
        unreadable = sum(row.error is not None for row in rows)
        faults = f"{counted(unreadable, 'more file')} cannot be read." if unreadable else ""
        text = sentences(f"The folder holds {counted(len(rows) - unreadable, 'compile')}.", faults)
        return CompilesAnswer(answer=text, compiles=self.page(rows))


def _compile_row(entry: Entry) -> CompileRow:
    if (summary := entry.summary) is None:
        return CompileRow(entry.name, error=entry.error)
    settings = summary.network, summary.ip, summary.precision, summary.batch, summary.strategy
    samples = tuple(each.name for each in entry.samples)
    return CompileRow(entry.name, *settings, summary.latency_ms, summary.judged_ms, samples)


class CauseRow(Record, frozen=True):
    cause: Cause
    latency_us: float
    latency_percent: float


class OverviewAnswer(Answer, frozen=True, kw_only=True):
    latency_ms: float
    latency_range_ms: tuple[float, float] | None
    samples_per_s: float | None
    lower_bound_ms: float
    end_to_end_ms: dict[Exchange, float] | None
    """By how the application exchanges tensors with the NPU. Null in a details.json that is too old to say."""
    layers: int
    cpu_subgraphs: int
    ddr_traffic_bytes: L3Bytes
    causes: tuple[CauseRow, ...]
    notices: tuple[str, ...]


class Overview(CompileQuery, frozen=True, kw_only=True):
    """One compile at a glance: the NPU's latency for a batch, where a board's is likely to lie, and what it goes to.

    end_to_end_ms adds the host's estimated work, for each way of exchanging tensors.
    """

    def ask(self, library: Library) -> OverviewAnswer:
        compile = library.compile(self.compile)
        summary, cycles = compile.summary, compile.profile.cycles
        causes = {cause: compile.critical_cycles(cause) for cause in sorted(CAUSES, key=compile.critical_cycles)[::-1]}
        shares = [f"{share_text(own, cycles)} {SPENT_ON[cause]}" for cause, own in causes.items() if own]
        text = sentences(
            f"{summary.network} takes a simulated {time_text(summary.latency_ms)} on the NPU of {summary.ip}, "
            f"in {summary.precision} at batch {summary.batch}, placed by {summary.strategy}.",
            Text("Of that it spends ", listing(shares, len(shares)), ".") if shares else "",
            _host_text(summary),
        )
        return OverviewAnswer(
            answer=text,
            latency_ms=summary.latency_ms,
            latency_range_ms=summary.latency_range_ms,
            samples_per_s=summary.samples_per_s,
            lower_bound_ms=summary.lower_bound_ms,
            end_to_end_ms=summary.end_to_end_ms,
            layers=len(compile.layers),
            cpu_subgraphs=summary.cpu_subgraphs,
            ddr_traffic_bytes=summary.l3_traffic_bytes,
            causes=tuple(
                CauseRow(cause, compile.microseconds(own), percent(own, cycles)) for cause, own in causes.items()
            ),
            notices=summary.notices,
        )


def _host_text(summary: Summary) -> str:
    work = "the host's work" + (
        f" and {counted(summary.cpu_subgraphs, 'CPU subgraph')}" if summary.cpu_subgraphs else ""
    )
    if summary.judged_ms is None:
        return f"That leaves out {work}."
    least = "at least" if summary.host and summary.host.unsized_nodes else "about"
    return f"With {work} it takes {least} {time_text(summary.judged_ms)}, exchanging {summary.exchange} tensors."
