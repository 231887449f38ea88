"""`mapper compile`."""

from mapper.cli.console import ConsoleProgress, print_json, print_text
from mapper.cli.flags import JsonFlag, ModelArgument, takes_options
from mapper.cli.summary import print_summary
from mapper.options import Options


@takes_options(*Options.table())
def compile(model: ModelArgument, options: Options, as_json: JsonFlag = False) -> None:
    """Compile a model to a snapshot.

    A flag beats its NPU_IP or VAISW_* variable, and a variable beats vaisw.ini.
    """
    from mapper.compiler.pipeline import compile_model

    with ConsoleProgress() as progress:
        summary, folder = compile_model(model, options, progress)
    if as_json:
        print_json(summary)
        return
    print_summary(summary)
    print_text(f"Wrote {folder}")
