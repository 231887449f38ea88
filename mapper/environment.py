"""The variables of AMD's flow, read from the environment or else from vaisw.ini."""

import configparser
import difflib
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Final

from mapper.errors import MapperError
from mapper.progress import Progress
from mapper.user_files import read_text, suggestion

INI_FILE: Final = Path("vaisw.ini")

OPTION_VARIABLES: Final = {
    "ip": "NPU_IP",
    "output": "VAISW_SNAPSHOT_DIRECTORY",
    "precision": "VAISW_FE_PRECISION",
    "mixed_selection": "VAISW_FE_MIXEDSELECTION",
    "mixed_ratio": "VAISW_FE_MIXEDRATIO",
    "calibration_count": "VAISW_QUANTIZATION_NBIMAGES",
    "strategy": "VAISW_DEVICEMAPPER_FORCECLUSTERALGORITHM",
    "direct_nhwc": "VAISW_RUNOPTIMIZATION_ENABLEBETTERGMIOFORNHWCFORMAT",
}
DUMP: Final = "VAISW_DEBUG_DUMPDEVICEGRAPH"
DUMP_DIRECTORY: Final = "VAISW_DEBUG_DUMPDEVICEGRAPHDIRECTORY"
RUN_SUMMARY: Final = "VAISW_RUNSESSION_SUMMARY"

_PREFIX: Final = "VAISW_"
_VARIABLES: Final = (*OPTION_VARIABLES.values(), DUMP, DUMP_DIRECTORY, RUN_SUMMARY)
_BY_INI_KEY: Final = {name.removeprefix(_PREFIX).lower().replace("_", ".", 1): name for name in _VARIABLES}
_MISSPELT_SIMILARITY: Final = 0.75


@dataclass(frozen=True)
class Setting:
    text: str
    origin: str
    """Where it was set, for messages."""


def read_settings(progress: Progress) -> Mapping[str, Setting]:
    """Every known variable that has a value, by its name."""
    settings = _read_ini(INI_FILE, progress) if INI_FILE.exists() else {}
    for name in _VARIABLES:
        if text := os.environ.get(name, "").strip():
            settings[name] = Setting(text, name)
    return settings


def warn_of_unknown_variables(progress: Progress) -> None:
    for name in sorted(os.environ):
        if name.upper().startswith(_PREFIX) and name not in _VARIABLES:
            progress.warn(f"{name} is not a variable that mapper reads, and is ignored.{suggestion(name, _VARIABLES)}")


def _read_ini(path: Path, progress: Progress) -> dict[str, Setting]:
    parser = configparser.ConfigParser(interpolation=None, inline_comment_prefixes=("#", ";"), default_section="\0")
    # An indented line would otherwise continue the value above it.
    text = "\n".join(line.strip() for line in read_text(path).split("\n"))
    try:
        parser.read_string(text, source=str(path))
    except configparser.Error as error:
        cause = " ".join(error.message.split())
        raise MapperError(
            f"{path} cannot be read: {cause}. Write each `key = value` once, under a [section]."
        ) from None
    settings: dict[str, Setting] = {}
    for section in parser.sections():
        for key, value in parser[section].items():
            origin = f"[{section}] {key} in {path}"
            name = _variable(f"{section.strip()}.{key}".lower(), origin, progress)
            if name in settings:
                raise MapperError(f"{origin} is given twice. Remove one.")
            if name and (plain := _without_punctuation(value)):
                settings[name] = Setting(plain, origin)
    return settings


def _variable(ini_key: str, origin: str, progress: Progress) -> str | None:
    """A misspelt key is an error. Any other may be meant for AMD's tools, which read the same file."""
    if ini_key in _BY_INI_KEY:
        return _BY_INI_KEY[ini_key]
    for nearest in difflib.get_close_matches(ini_key[:200], _BY_INI_KEY, n=1, cutoff=_MISSPELT_SIMILARITY):
        section, key = nearest.split(".")
        raise MapperError(f"unknown key {origin}. Did you mean [{section}] {key}?")
    progress.warn(f"{origin} is not a setting that mapper reads, and is ignored.")
    return None


def _without_punctuation(value: str) -> str:
    """The value without a closing semicolon or the quotes round it."""
    value = value.rstrip("; \t")
    quoted = re.fullmatch(r"""(["'])(.*)\1""", value)
    return quoted[2] if quoted else value
