"""The flags that commands share, and how they combine with variables and vaisw.ini."""

import functools
import inspect
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Final

import typer

from mapper.cli.console import ConsoleProgress
from mapper.io.user_files import choose
from mapper.options import Options, environment
from mapper.options.declaration import Option, flag_of
from mapper.options.environment import Setting
from mapper.options.strategy_call import require_bare_name
from mapper.options.table import OPTIONS, ImageOptions
from mapper.progress import Progress

ModelArgument = Annotated[Path, typer.Argument(metavar="MODEL", help="An ONNX file.")]
SnapshotArgument = Annotated[Path, typer.Argument(metavar="SNAPSHOT", help="A snapshot's folder.")]
JsonFlag = Annotated[bool, typer.Option("--json", help="Print one JSON document, and nothing else.")]

IMAGE_FLAGS: Final = tuple(ImageOptions.table())
STANDARD_OUTPUT: Final = Path("-")

_DEFAULT_DUMP: Final = "analyzer_dump"


Command = Callable[..., None]


def takes_options(*names: str) -> Callable[[Command], Command]:
    """Gives a command the flags of these options, in place of its `options` parameter."""
    return takes_flags([OPTIONS[name] for name in names], "options", lambda it: resolve_options(it, ConsoleProgress()))


def takes_flags(
    options: Collection[Option], parameter: str, convert: Callable[[dict[str, object]], object] = dict
) -> Callable[[Command], Command]:
    """Replaces a command's `parameter` with flags. It gets their values by name, with None for one not given."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def with_flags(**arguments: Any) -> None:
            flags = {each.name: arguments.pop(each.name) for each in options}
            command(**arguments, **{parameter: convert(flags)})

        keyword = inspect.Parameter.KEYWORD_ONLY
        own = [each.replace(kind=keyword) for each in inspect.signature(command).parameters.values()]
        added = [inspect.Parameter(each.name, keyword, default=None, annotation=_annotation(each)) for each in options]
        place = [each.name for each in own].index(parameter)
        parameters = [*own[:place], *added, *own[place + 1 :]]
        with_flags.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        with_flags.__annotations__ = {each.name: each.annotation for each in parameters}
        return with_flags

    return decorate


def resolve_options(
    flags: Mapping[str, object], progress: Progress | None = None, defaults: Options | None = None
) -> Options:
    """Options from flags by name. A flag beats its variable, and a variable beats vaisw.ini.

    A command passes `progress` once, so that each warning about vaisw.ini is given once.
    """
    settings = environment.read_settings(progress or Progress())
    values: dict[str, object] = {}
    origins: dict[str, str] = {}
    for name, value in flags.items():
        if value not in (None, []):
            values[name], origins[name] = value, flag_of(name)
        elif setting := _setting(OPTIONS[name], settings):
            values[name], origins[name] = setting.text, setting.origin
            if name == "strategy":
                require_bare_name(setting.text, setting.origin)
    options = (defaults or Options()).with_values(values, origins)
    is_amds_mixed = options.precision == "mixed" and flags.get("precision") is None
    if is_amds_mixed and values.keys().isdisjoint(("mixed_selection", "mixed_ratio", "min_sqnr")):
        return replace(options, mixed_selection="before_last_conv")  # What the variable alone means to AMD.
    return options


def _annotation(option: Option) -> Any:
    """Typer gets the value as text, so that the option's own parser refuses a bad one."""
    kind = list[str] if option.repeatable else str if option.metavar else bool
    notes = ("Repeatable." if option.repeatable else "", option.default_text and f"Default: {option.default_text}.")
    text = " ".join([option.help, *filter(None, notes)]).replace("`", "")
    return Annotated[kind | None, typer.Option(*option.flags, metavar=option.metavar or None, help=text)]


def _setting(option: Option, settings: Mapping[str, Setting]) -> Setting | None:
    if option.name != "dump":
        return settings.get(option.variable)
    switch = settings.get(environment.DUMP_SWITCH)
    if switch is None or choose(switch.text, ("FULL", "NONE", "OFF"), f"value of {switch.origin}:") != "FULL":
        return None
    return settings.get(option.variable, Setting(_DEFAULT_DUMP, switch.origin))
