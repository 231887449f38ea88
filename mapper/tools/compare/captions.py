"""The headings and notes that a comparison's tables and chart share."""

from collections.abc import Iterator

from mapper.options.declaration import flag_of
from mapper.tools import figures
from mapper.tools.compare.means import counted_cases
from mapper.tools.compare.results import CaseResult, Comparison, Means, by_case


def model_title(result: CaseResult) -> str:
    return f"{result.network}, {result.precision}"


def title(comparison: Comparison) -> str:
    if len(comparison.networks) == 1:
        return model_title(comparison.results[0])
    return ", ".join([f"{len(comparison.networks)} models", *dict.fromkeys(it.precision for it in comparison.results)])


def provenance(comparison: Comparison) -> str:
    seeds = f"seed{'s' * (len(comparison.seeds) > 1)} {', '.join(map(str, comparison.seeds))}"
    others = (f"{flag_of(name)} {value}" for name, value in comparison.search_options.items())
    return "; ".join([f"mapper {comparison.compiler_version}", f"effort {comparison.effort}", seeds, *others]) + "."


def shown_means(comparison: Comparison) -> tuple[Means, ...]:
    """None where they would only repeat one table, or mix the IPs and batches that are being compared."""
    has_rivals = len(comparison.strategies) > 1 and len(by_case(comparison.results)) > 1
    return comparison.means if has_rivals or len(comparison.networks) > 1 or len(comparison.seeds) > 1 else ()


def means_title(comparison: Comparison, means: Means) -> str:
    where = f" at batch {means.batch} on {means.ip}" if means.ip else ""
    seeds = f" and {len(comparison.seeds)} seeds" if len(comparison.seeds) > 1 else ""
    return f"Geometric means over {means.cases} case{'s' * (means.cases > 1)}{seeds}{where}"


def result_label(result: CaseResult, with_model: bool = False) -> str:
    return f"{result.network} with " * with_model + f"{result.strategy} on {result.ip} at batch {result.batch}"


def notes(comparison: Comparison) -> tuple[str, ...]:
    results = comparison.results
    return (
        *figures.time_notes(result.cpu_subgraphs for result in results),
        *_first_inferences(comparison),
        *figures.host_notes((result_label(result, len(comparison.networks) > 1), result) for result in results),
        *figures.profile_notes((result.ip, result.profile, result.extrapolated) for result in results),
        *_notices(comparison),
        *(f"No result for {text}" for text in refusals(comparison)),
        *_left_out_of_means(comparison),
    )


def refusals(comparison: Comparison) -> Iterator[str]:
    """One for all the seeds that failed alike, and for a model that has no result for one cause."""
    names = {each.network for each in comparison.refused} | {*comparison.networks}
    errors = {name: {each.error for each in comparison.refused if each.network == name} for name in names}
    seeds: dict[tuple[str, str], dict[int, None]] = {}
    for each in comparison.refused:
        what = f"{each.network} with " * (len(names) > 1) + f"{each.strategy} on {each.ip}"
        what += f" at batch {each.batch}" if each.batch else ""
        is_whole = each.network not in comparison.networks and len(errors[each.network]) == 1
        seeds.setdefault((each.network if is_whole else what, each.error), {})[each.seed] = None
    for (what, error), own in seeds.items():
        some = f", seed {', '.join(map(str, own))}" if len(own) < len(comparison.seeds) else ""
        yield f"{what}{some}: {error}"


def _first_inferences(comparison: Comparison) -> Iterator[str]:
    longer = (it.first_inference_ms / it.latency_ms for it in comparison.results if it.first_inference_ms)
    if most := max(longer, default=None):
        yield (
            "Where weights stay in L2, times are those of later inferences. "
            f"The first, which loads them, takes up to {figures.ratio(most)} as long on the NPU."
        )


def _notices(comparison: Comparison) -> Iterator[str]:
    for notice in dict.fromkeys(notice for result in comparison.results for notice in result.notices):
        names = dict.fromkeys(result.network for result in comparison.results if notice in result.notices)
        yield notice if len(names) == len(comparison.networks) else f"{', '.join(names)}: {notice}"


def _left_out_of_means(comparison: Comparison) -> Iterator[str]:
    cases = by_case(comparison.results)
    counted = counted_cases(comparison.results, comparison.strategies, len(comparison.seeds))
    if len(cases) > max(1, len(counted)):
        left = (f"{case.network} on {case.ip} at batch {case.batch}" for case in cases if case not in counted)
        yield f"The means leave out cases that lack a result, or have no work for the NPU: {'; '.join(left)}."
