"""Joins the output folders of shards."""

import itertools
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from mapper.errors import MapperError
from mapper.io.output_guard import Guard
from mapper.tools.zoo.output_folder import JUNIT_FILE, LIBRARY_FILE, OutputFolder
from mapper.tools.zoo.reports.junit import junit_durations_s
from mapper.tools.zoo.results import Passed, Result, Results, Shard, read_results, results_file


def merge(paths: Sequence[Path], output: OutputFolder, baseline: Path | None) -> tuple[Results, dict[str, float]]:
    """The results in the order of one whole run, and the jobs' seconds. Snapshots and pages are copied to `output`."""
    parts = [read_results(path) for path in paths]
    joined = _in_order(parts)
    for job, count in Counter(each.job for each in joined).items():
        if count > 1:
            raise MapperError(f"the job {job} is in more than one of the results. Merge each run once.")
    output.check(Guard([baseline, *map(results_file, paths)]), (each.job for each in joined))
    durations_s: dict[str, float] = {}
    for path, part in zip(paths, parts, strict=True):
        source = OutputFolder(results_file(path).parent)
        durations_s |= junit_durations_s(source.read_report(JUNIT_FILE) or b"")
        if library := source.read_report(LIBRARY_FILE):
            output.write_report(LIBRARY_FILE, library)
        for result in part.results:
            if isinstance(result, Passed):
                output.copy_job(result.job, source)
            else:
                output.publish(result.job, {}, None)
    left_out = [name for name in parts[0].left_out if all(name in part.left_out for part in parts)]
    return Results(left_out=tuple(left_out), results=joined), durations_s


def _in_order(parts: Sequence[Results]) -> tuple[Result, ...]:
    shards = [part.shard for part in parts if part.shard]
    if not shards:
        return tuple(result for part in parts for result in part.results)
    if len(shards) < len(parts) or len({(each.count, each.zoo) for each in shards}) > 1:
        raise MapperError("these are not shards of one zoo. Run every shard with the same models, flags and N.")
    _check_complete(shards)
    by_index = {shard.index: part.results for shard, part in zip(shards, parts, strict=True)}
    rounds = itertools.zip_longest(*(by_index[index] for index in sorted(by_index)))
    return tuple(result for each_round in rounds for result in each_round if result is not None)


def _check_complete(shards: Sequence[Shard]) -> None:
    count, given = shards[0].count, Counter(shard.index for shard in shards)
    for index in range(1, count + 1):
        if given[index] != 1:
            fault = "is given twice" if given[index] else "is missing"
            raise MapperError(f"shard {index}/{count} {fault}. Give the output folder of each shard once.")
