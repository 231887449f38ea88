"""A zoo's results as JUnit XML: the one report that holds clock times."""

from collections.abc import Mapping
from xml.etree import ElementTree

from mapper.tools.figures import number
from mapper.tools.markup import element
from mapper.tools.zoo.reports.tables import reasons_by_job
from mapper.tools.zoo.results import Passed, Results


def results_junit(results: Results, durations_s: Mapping[str, float]) -> str:
    """A test case for each job, and for each that has vanished."""
    reasons, by_job = reasons_by_job(results), {each.job: each for each in results.results}
    seconds = {job: round(durations_s.get(job, 0.0), 3) for job in (*by_job, *reasons)}
    totals = {"tests": len(seconds), "failures": len(reasons), "errors": 0, "time": f"{sum(seconds.values()):.3f}"}
    root = element(None, "testsuites", "", name="mapper zoo", **totals)
    suite = element(root, "testsuite", "", name="mapper zoo", **totals, skipped=0)
    for job, duration_s in seconds.items():
        result = by_job.get(job)
        network = result.network if result else "baseline"
        case = element(suite, "testcase", classname=network, name=job, time=f"{duration_s:.3f}")
        if own := reasons.get(job):
            text = "\n".join(each.message for each in own)
            element(case, "failure", text, message=own[0].message, type=own[0].kind)
        if isinstance(result, Passed):
            caveat = ", not counting CPU subgraphs" if result.cpu_subgraphs else ""
            lines = [f"{number(result.latency_ms, 4)} ms a batch, simulated{caveat}"]
            if result.judged_ms:
                lines.append(f"{number(result.judged_ms, 4)} ms end to end with {result.exchange} tensors, estimated")
            lines += result.warnings
            element(case, "system-out", "\n".join(lines))
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, encoding="unicode")}\n'


def junit_durations_s(document: bytes) -> dict[str, float]:
    """By job. Empty if the report is missing or damaged, since no verdict depends on a time."""
    try:
        cases = ElementTree.fromstring(document).iter("testcase")
        return {case.get("name", ""): float(case.get("time", 0)) for case in cases}
    except (ElementTree.ParseError, ValueError):
        return {}
