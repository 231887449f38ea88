"""A plan's result, as tables with their notes."""

from collections.abc import Iterator, Sequence

from mapper.tools import figures
from mapper.tools.figures import number
from mapper.tools.markup import Heading, TextTable
from mapper.tools.plan.results import Assignment, DivisionResult, Part, demand_text


def parts_table(parts: Sequence[Part]) -> TextTable:
    headings = (Heading("Part"), Heading("INT8 TOPS", True), Heading("Serves"), Heading("Margin", True), Heading("Why"))
    extrapolated = [
        f"{what} of {', '.join(names)}"
        for what, names in (
            ("the NPU", [each.device for each in parts if each.extrapolated]),
            ("the host", [each.device for each in parts if each.host_extrapolated]),
        )
        if names
    ]
    notes = ["A margin is what the tightest demand allows, over what it takes."]
    notes += [f"Extrapolated: {'; '.join(extrapolated)}."] if extrapolated else []
    return TextTable(headings, tuple(map(_part_row, parts)), (" ".join(notes),))


def division_table(result: DivisionResult) -> TextTable:
    shown = result.assignments or result.closest
    numbers = ["Batch", "Wait ms", "Host ms", "NPU ms", "Total ms", "Range ms", "Samples/s"]
    numbers += [f"With {result.compared_strategy}"] if result.compared_strategy else []
    headings = (
        *map(Heading, ("Model", "IP", "Columns")),
        *(Heading(text, True) for text in numbers),
        Heading("Against"),
    )
    return TextTable(headings, tuple(map(_row, shown)), tuple(_notes(result, shown)))


def _part_row(part: Part) -> tuple[str, ...]:
    if part.serves:
        verdict = "at risk" if part.at_risk else "yes"
        why = "The high end of the range misses a demand." if part.at_risk else ""
    else:
        verdict = "no" if part.proven else "not found"
        hope = " It serves only at the hopeful end of the range." if part.serves_only_at_low_end else ""
        why = f"{part.network}: {part.cause}{hope}"
    margin = f"{'< ' * part.margin_is_bound}{number(part.margin)}x"
    return part.device, f"{part.int8_tops:.1f}", verdict, margin, why


def _row(each: Assignment) -> tuple[str, ...]:
    if each.share is None:
        against = f"its demand of {demand_text(each.demanded_samples_per_s, each.demanded_latency_ms)}"
    else:
        against = f"{each.share:.1%} of its {number(each.alone_samples_per_s)} samples/s alone"
    return (
        *(each.network, each.ip, f"{each.first_column}-{each.first_column + each.columns - 1}", str(each.batch)),
        number(each.wait_ms),
        *(number(each.host_ms), number(each.latency_ms, 4)),
        figures.end_to_end(each.total_ms, each.unsized_cpu_nodes),
        *(figures.latency_range(each.total_range_ms), number(each.samples_per_s)),
        *(() if each.compared_total_ms is None else (f"{number(each.compared_total_ms, 4)} ms",)),
        against,
    )


def _notes(result: DivisionResult, shown: Sequence[Assignment]) -> Iterator[str]:
    host = figures.host_text(result.host, result.host_cores, result.host_extrapolated)
    yield f"NPU times are simulated, for one batch. Host times are estimated: --exchange {result.exchange} on {host}."
    yield from figures.unsized_notes(each.unsized_cpu_nodes for each in shown)
    yield from figures.profile_notes([(result.shown_device, result.profile, result.extrapolated)])
    yield from figures.reason_notes((each.network, each.latency_range_reason) for each in shown)
    if any(each.wait_ms and each.streams == 1 for each in shown):
        yield "The wait is for a batch to fill, a sample at a time. If several arrive together, give --streams."
    if len({each.ip for each in shown}) < len(shown):
        yield "Models on one IP take turns, a batch each, so each one's NPU time includes the others' turns."
    if result.compared_strategy == "data_parallel":
        yield f"A board runs AMD's compiler, whose rule is data_parallel. The verdict is under {result.strategy}."
    elif result.compared_strategy:
        yield f"The verdict is under AMD's rule, which a board runs. {result.compared_strategy} is mapper's own search."
    for each in shown:
        if each.demand_at_risk:
            yield f"{each.network} meets its demand by the simulated time, but not at the high end of its range."
        if each.met_only_at_low_end:
            yield f"{each.network} would meet its demand only at the hopeful end of its range."
        if each.host_ms > each.latency_ms and not result.unmet:
            yield f"The host takes most of {each.network}'s time. `mapper profile` says what each --exchange saves."
    if not result.proven:
        verdict = "more --tries or --effort might find a better choice."
    else:
        verdict = f"no other choice {'meets the demands' if result.unmet else 'does better'}."
    yield f"Placed {result.placed} of {result.candidates} candidates with {result.strategy}: {verdict}"
