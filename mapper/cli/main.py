"""The `mapper` command: its subcommands, and its exit statuses."""

import atexit
import gc
import importlib
import io
import sys
from collections.abc import Sequence
from typing import Annotated, Final

import typer

import mapper
from mapper.cli.console import ConsoleProgress, print_error, print_text
from mapper.errors import IllegalProgramError, MapperError
from mapper.options.environment import warn_of_unknown_variables

COMMANDS: Final = (
    "compile",
    "check",
    "inspect",
    "verify",
    "run",
    "profile",
    "analyze",
    "mcp",
    "compare",
    "zoo",
    "plan",
    "calibrate",
    "ips",
)
"""Each is the function of that name in mapper/cli/commands/NAME.py, which imports heavy modules only when it runs."""

CHECK_FAILED: Final = 1
BAD_INPUT: Final = 2


def main(arguments: Sequence[str] | None = None) -> None:
    """Exits with 0 when done, 1 when a check failed, and 2 on bad input or usage."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            # A model's names may hold letters that the terminal's encoding lacks.
            stream.reconfigure(errors="backslashreplace")
    atexit.register(gc.freeze)  # Python would spend a second looking for cycles on its way out.
    if arguments is None and sys.argv[1:2] == ["compile"]:
        gc.disable()  # And as long again after a compile, whose few cycles end with this process anyway.
    try:
        _application()(args=arguments, prog_name="mapper")
    except MapperError as error:
        print_error(f"error: {error}")
        sys.exit(CHECK_FAILED if isinstance(error, IllegalProgramError) else BAD_INPUT)
    except OSError as error:
        print_error(f"error: {error}. Check the path, its permissions, and the free disk space.")
        sys.exit(BAD_INPUT)
    except MemoryError:
        print_error("error: this machine ran out of memory. Try a smaller batch or input, or a larger machine.")
        sys.exit(BAD_INPUT)


def _application() -> typer.Typer:
    application = typer.Typer(
        add_completion=False,
        no_args_is_help=True,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
    )
    application.callback()(_root)
    for name in COMMANDS:
        application.command(name)(getattr(importlib.import_module(f"mapper.cli.commands.{name}"), name))
    return application


def _show_version(wanted: bool) -> None:
    if wanted:
        print_text(f"mapper {mapper.__version__}")
        raise typer.Exit


def _root(
    version: Annotated[bool, typer.Option("--version", help="Print the version.", callback=_show_version)] = False,
) -> None:
    """Compile ONNX models for AMD's AI Engine NPUs.

    Snapshots run on mapper's emulator, not on AMD's runtime, and every NPU time is simulated.
    """
    warn_of_unknown_variables(ConsoleProgress())
