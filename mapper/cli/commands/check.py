"""`mapper check`."""

from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING

from mapper.cli.console import ConsoleProgress, print_fields, print_json, print_text
from mapper.cli.flags import JsonFlag, ModelArgument, takes_options
from mapper.cli.summary import heading, print_cpu_nodes, where_it_runs
from mapper.options import Options
from mapper.options.table import shared_options

if TYPE_CHECKING:
    from mapper.ir.network import Network


@takes_options(*shared_options())
def check(model: ModelArgument, options: Options, as_json: JsonFlag = False) -> None:
    """Say what would run where, and why, without placing.

    It takes the flags of compile, so that one list serves both. Those of the search change nothing here.
    """
    from mapper.compiler.pipeline import check_model

    with ConsoleProgress() as progress:
        coverage, network = check_model(model, options, progress)
    if as_json:
        print_json(coverage)
        return
    print_text(heading(coverage))
    print_fields([("Runs on", where_it_runs(coverage)), *_steps(network)])
    print_cpu_nodes(coverage)


def _steps(network: "Network") -> Iterator[tuple[str, str]]:
    from mapper.ir.network import NpuSubgraph

    operators: list[Counter[str]] = [Counter() for _ in network.steps]
    for node in network.nodes:
        if node.step is not None:
            operators[node.step][node.op_type] += 1
    for index, (step, counts) in enumerate(zip(network.steps, operators, strict=True)):
        listed = ", ".join(f"{count} {op_type}" for op_type, count in counts.most_common())
        yield f"Step {index}, {'NPU' if isinstance(step, NpuSubgraph) else 'CPU'}", listed
