"""The variables of AMD's flow, read from the environment or else from vaisw.ini."""

import configparser
import os
import re
import textwrap
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Final

from mapper.errors import MapperError
from mapper.io.user_files import read_text
from mapper.options.table import OPTIONS
from mapper.progress import Progress

INI_FILE: Final = Path("vaisw.ini")

DUMP_SWITCH: Final = "VAISW_DEBUG_DUMPDEVICEGRAPH"
SNAPSHOT_DIRECTORY: Final = "VAISW_SNAPSHOT_DIRECTORY"
RUN_SUMMARY: Final = "VAISW_RUNSESSION_SUMMARY"

_PREFIX: Final = "VAISW_"
_VARIABLES: Final = (*(each.variable for each in OPTIONS.values() if each.variable), DUMP_SWITCH, RUN_SUMMARY)
_INSTALL_DIRECTORY: Final = "VAISW_INSTALL_DIR"
_MOST_STRAY_VARIABLES: Final = 2


@dataclass(frozen=True)
class Setting:
    text: str
    origin: str
    """Where it was set, for messages."""


def ini_key(variable: str) -> str:
    """As `section.key`, in lower case."""
    return variable.removeprefix(_PREFIX).lower().replace("_", ".", 1)


def read_settings(progress: Progress) -> Mapping[str, Setting]:
    """Every known variable that has a value, by its name."""
    settings: dict[str, Setting] = {}
    for path in _ini_files():
        # The files outside the working directory are set up for AMD's tools, and are full of their keys.
        settings |= _read_ini(path, progress if path == INI_FILE else Progress())
    for name in _VARIABLES:
        if text := os.environ.get(name, "").strip():
            settings[name] = Setting(text, name)
    return {name: setting for name, setting in settings.items() if setting.text}


def wants_summary(settings: Mapping[str, Setting]) -> bool:
    return RUN_SUMMARY in settings and settings[RUN_SUMMARY].text.lower() != "none"


def warn_of_unknown_variables(progress: Progress) -> None:
    """Of any that is misspelt. Of the others only if they are few: AMD's settings.sh exports many for its own tools."""
    known = (*_VARIABLES, _INSTALL_DIRECTORY)
    unknown = [name for name in sorted(os.environ) if name.upper().startswith(_PREFIX) and name not in known]
    are_amds = _INSTALL_DIRECTORY in os.environ or len(unknown) > _MOST_STRAY_VARIABLES
    for name in unknown:
        if meant := _misspelt(name, known):
            progress.warn(f"{name} is not a variable that mapper reads, and is ignored. Did you mean {meant}?")
        elif not are_amds:
            progress.warn(f"{name} is not a variable that mapper reads, and is ignored.")


def _ini_files() -> list[Path]:
    """Each beats those before it."""
    folders = (os.environ.get(_INSTALL_DIRECTORY), os.path.expanduser("~/.amd/vaisw"), ".")  # noqa: PTH111
    # Unlike Path's methods, these do not raise where the home is unknown or closed to this user.
    return [folder / INI_FILE for folder in folders if folder and os.path.isfile(folder / INI_FILE)]  # noqa: PTH113


def _read_ini(path: Path, progress: Progress) -> dict[str, Setting]:
    variables = {ini_key(name): name for name in _VARIABLES}
    settings, ignored = {}, []
    for dotted, value in _ini_values(path).items():
        section, _, key = dotted.partition(".")
        label = f"[{section}] {key}"
        if dotted in variables:
            settings[variables[dotted]] = Setting(_without_punctuation(value), f"{label} in {path}")
        elif meant := _misspelt(dotted, variables):
            raise MapperError(f"unknown key {label} in {path}. Did you mean [{meant.replace('.', '] ')}?")
        else:
            ignored.append(label)
    if ignored:
        progress.warn(f"mapper does not use these settings in {path}: {textwrap.shorten(', '.join(ignored), 300)}.")
    return settings


def _ini_values(path: Path) -> dict[str, str]:
    """The last value of each `section.key`, in lower case. AMD's scripts write a section again for each key."""
    parser = configparser.ConfigParser(
        interpolation=None, inline_comment_prefixes=("#", ";"), default_section="\0", strict=False
    )
    # An indented line would continue the value above it, and sections are joined only if they are spelt alike.
    lines = (line.strip() for line in read_text(path).split("\n"))
    try:
        parser.read_file(
            (re.sub(r"^\[[^]]*", lambda found: "".join(found[0].lower().split()), line) for line in lines), str(path)
        )
    except configparser.Error as error:
        cause = textwrap.shorten(error.message, 300)
        raise MapperError(f"{path} cannot be read: {cause}. Write each `key = value` under a [section].") from None
    return {f"{section}.{key}": value for section in parser.sections() for key, value in parser[section].items()}


def _misspelt(word: str, choices: Iterable[str]) -> str | None:
    """The choice that is one typo away. Two would take in AMD's own names, which share long parts."""
    typed = _letters(word)
    if typed[-1:].isdigit():  # A second of its kind, such as `ip2`, is not a typo.
        return None
    for choice in choices:
        meant = _letters(choice)
        same = len(os.path.commonprefix([typed, meant]))  # noqa: RUF071
        first, second = typed[same:], meant[same:]
        is_swapped = first[:2] == second[1::-1] and first[2:] == second[2:]
        if is_swapped or first[1:] in (second, second[1:]) or first == second[1:]:
            return choice
    return None


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def _without_punctuation(value: str) -> str:
    """The value without a closing semicolon or the quotes round it."""
    value = value.rstrip("; \t")
    quoted = re.fullmatch(r"""(["'])(.*)\1""", value)
    return quoted[2] if quoted else value
