"""What `mapper plan` finds. Times are simulated."""

from mapper.tools import figures
from mapper.tools.figures import number
from mapper.tools.markup import Heading, TextTable
from snapshot_format.record import Record


class Assignment(Record, frozen=True, kw_only=True):
    network: str
    ip: str
    first_column: int
    columns: int
    batch: int
    latency_ms: float
    """From batch to batch, with the turns of the others on its IP and the DDR that it shares."""
    latency_range_ms: tuple[float, float]
    """The latency, times the ratios of the range that the model has alone."""
    latency_range_reason: str
    samples_per_s: float
    alone_samples_per_s: float | None
    """The best found with the device to itself. Null for a model with a demand."""
    share: float | None
    demanded_samples_per_s: float | None
    demanded_latency_ms: float | None
    demand_at_risk: bool
    """The latency meets the model's demand, and the high end of its range does not."""
    cpu_subgraphs: int
    snapshot: str | None = None


class Unmet(Record, frozen=True):
    network: str
    message: str


class DivisionResult(Record, frozen=True, kw_only=True):
    assignments: tuple[Assignment, ...]
    """Empty if no division meets the demands."""
    unmet: tuple[Unmet, ...]
    closest: tuple[Assignment, ...]
    """If none meets them, the division that comes nearest."""
    device: str
    profile: str
    extrapolated: bool
    strategy: str
    proven: bool
    """No other choice among the candidates does better."""
    candidates: int
    placed: int
    simulated_together: int


def division_table(result: DivisionResult) -> TextTable:
    shown = result.assignments or result.closest
    texts, numbers = ("Model", "IP", "Columns"), ("Batch", "Latency ms", "Range ms", "Samples/s")
    headings = (*map(Heading, texts), *(Heading(text, True) for text in numbers), Heading("Against"))
    notes = list(figures.time_notes(each.cpu_subgraphs for each in shown))
    notes += figures.profile_notes([(result.device, result.profile, result.extrapolated)])
    notes += figures.reason_notes((each.network, each.latency_range_reason) for each in shown)
    notes += (
        f"{each.network} meets its demand by the simulated time, but not at the high end of its range."
        for each in shown
        if each.demand_at_risk
    )
    if len({each.ip for each in shown}) < len(shown):
        notes.append("Models on one IP take turns, a batch each, so each one's latency includes the others' turns.")
    work = f"Placed {result.placed} of {result.candidates} candidates with {result.strategy}"
    verdict = (
        "no other choice does better." if result.proven else "more --tries or --effort might find a better choice."
    )
    return TextTable(headings, tuple(map(_row, shown)), (*notes, f"{work}: {verdict}"))


def demand_text(samples_per_s: float | None, latency_ms: float | None) -> str:
    parts = [f"{samples_per_s:,.8g} samples/s"] if samples_per_s else []
    return " and ".join(parts + ([f"{latency_ms:.10g} ms"] if latency_ms else []))


def _row(each: Assignment) -> tuple[str, ...]:
    if each.share is None:
        against = f"its demand of {demand_text(each.demanded_samples_per_s, each.demanded_latency_ms)}"
    else:
        against = f"{each.share:.1%} of its {number(each.alone_samples_per_s)} samples/s alone"
    return (
        *(each.network, each.ip, f"{each.first_column}-{each.first_column + each.columns - 1}", str(each.batch)),
        *(figures.latency(each.latency_ms, each.cpu_subgraphs), figures.latency_range(each.latency_range_ms)),
        *(number(each.samples_per_s), against),
    )
