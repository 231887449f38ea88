"""`mapper zoo`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from mapper.cli.console import ConsoleProgress, print_error, print_json, print_text
from mapper.cli.flags import JsonFlag, resolve_options, takes_flags
from mapper.cli.lists import BatchesFlag, IpsFlag, Texts, print_text_table, values_of
from mapper.errors import MapperError
from mapper.options.table import shared_options
from mapper.tools.zoo.baseline import Tolerances
from mapper.tools.zoo.entries import AXES, ZOO_OPTIONS


@takes_flags([each for name, each in ZOO_OPTIONS.items() if name not in AXES], "flags")
@takes_flags(Tolerances.table().values(), "tolerances", Tolerances().with_flags)
def zoo(
    sources: Annotated[
        list[Path],
        Argument(metavar="MANIFEST_OR_DIR", help="A TOML manifest or a folder of models."),
    ],
    folder: Annotated[Path, Option("-o", "--output", metavar="DIR", help="For the reports, snapshots and cache.")],
    ip: IpsFlag = None,
    batch: BatchesFlag = None,
    precision: Annotated[Texts, Option("--precision", "--precisions", metavar="NAME,...", help="Precisions.")] = None,
    strategy: Annotated[Texts, Option("--strategy", "--strategies", metavar="NAME,...", help="Strategies.")] = None,
    only: Annotated[
        Texts, Option("--only", metavar="NAME", help="Only this model; * is a wildcard. Repeatable.")
    ] = None,
    no_download: Annotated[bool, Option("--no-download", help="Leave out the models from Hugging Face.")] = False,
    jobs: Annotated[
        int | None, Option("-j", "--jobs", metavar="N", min=1, help="At once. Default: a core each.")
    ] = None,
    cache: Annotated[Path | None, Option(metavar="DIR", help="Default: cache, in the output folder.")] = None,
    prune_cache: Annotated[
        bool, Option("--prune-cache", help="Delete the entries that this run does not use.")
    ] = False,
    no_pages: Annotated[bool, Option("--no-pages", help="Make no analyzer pages.")] = False,
    baseline: Annotated[Path | None, Option(metavar="results.json", help="Fail if a job is worse than there.")] = None,
    shard: Annotated[str | None, Option(metavar="I/N", help="Run only this part of the jobs, from 1/N to N/N.")] = None,
    merge: Annotated[bool, Option("--merge", help="Join the shards' output folders, given as the arguments.")] = False,
    scheduler: Annotated[str | None, Option(metavar="ADDRESS", help="Run the jobs on this Dask cluster.")] = None,
    *,
    tolerances: Tolerances,
    flags: dict[str, object],
    as_json: JsonFlag = False,
) -> None:
    """Compile many models, and report on them.

    Each model is crossed with the IPs, batches, precisions and strategies. A flag beats the manifest, and the manifest
    beats variables. The exit status is 1 if a job failed, missed a limit such as --min-sqnr, or is worse than the
    baseline. To accept a change, copy the new results.json over the baseline.
    """
    from mapper.cli.commands import zoo_steps
    from mapper.tools.zoo import merge as merging
    from mapper.tools.zoo.jobs import ZooJob, jobs_of, take_shard
    from mapper.tools.zoo.output_folder import INDEX_FILE, OutputFolder
    from mapper.tools.zoo.reports import tables as reports
    from mapper.tools.zoo.reports.index import write_reports
    from mapper.tools.zoo.results import Results, read_results

    output = OutputFolder(folder)
    baseline = baseline and zoo_steps.baseline_file(baseline, output)
    earlier = read_results(baseline) if baseline else None
    other_shards: list[ZooJob] = []
    if merge:
        if shard or only or scheduler:
            raise MapperError("--merge runs no jobs, so --shard, --only and --scheduler do not apply. Leave them out.")
        results, durations_s = merging.merge(sources, output, baseline)
    else:
        axes = {"ip": ip, "batch": batch, "precision": precision, "strategy": strategy}
        given = {name: value for name, value in flags.items() if value not in (None, [])}
        given |= {name: values_of(name, texts) for name, texts in axes.items() if texts}
        variables = resolve_options(dict.fromkeys(shared_options()), ConsoleProgress())
        entries, left_out = zoo_steps.read_entries(sources, variables, given, only, no_download)
        all_jobs = jobs_of(entries, ConsoleProgress())
        chosen, part = take_shard(all_jobs, shard) if shard else (all_jobs, None)
        other_shards = sorted(set(all_jobs) - set(chosen), key=lambda job: job.name)
        settings = zoo_steps.ExecutionSettings(cache or folder / "cache", prune_cache, jobs, not no_pages, scheduler)
        zoo_steps.check_destinations(chosen, output, settings.cache, [*sources, baseline])
        outcomes = zoo_steps.run(chosen, output, settings)
        results = Results(shard=part, left_out=left_out, results=tuple(each.result for each in outcomes))
        durations_s = {each.result.job: each.duration_s for each in outcomes}
    if earlier is not None:
        results = zoo_steps.against_baseline(results, earlier, tolerances, other_shards)
    write_reports(results, durations_s, output)
    if as_json:
        print_json(results)
    else:
        print_text_table(reports.results_table(results, is_brief=True))
        for title, lines in reports.remarks(results).items():
            print_text("\n".join([f"\n{title}:", *(f"  {job}: {text}" for job, text in lines)]))
        print_text(f"\n{reports.headline(results)}. The reports start at {folder / INDEX_FILE}")
    if earlier is not None and not shard:
        zoo_steps.require_a_match(results)
    if earlier is not None and baseline and results.regressions:
        print_error(zoo_steps.how_to_accept(results, earlier, baseline, output))
    if results.failed or results.misses or results.regressions:
        raise Exit(1)
