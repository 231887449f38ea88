"""Writes docs/reference/options.md from the table of options."""

import inspect
from pathlib import Path

from mapper.options import Options
from mapper.options.declaration import Option, OptionGroup
from mapper.options.environment import ini_key

PAGE = Path(__file__).parent.parent / "docs" / "reference" / "options.md"
_INTRODUCTION = """\
# Options of compile

<!-- Written by scripts/options_page.py from mapper/options/table.py. -->

`mapper.compile` takes these with underscores, and a zoo's manifest all but the last group.
[Commands](commands.md) explains DATA, variables and `vaisw.ini`, and [Models](models.md) shapes and batches.
"""


def _row(*cells: str) -> str:
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


def _option_row(option: Option) -> str:
    flags = ", ".join(f"`{f'{flag} {option.metavar}'.strip()}`" for each in option.flags for flag in each.split("/"))
    meaning = " ".join(filter(None, (option.help, option.details, "Repeatable." if option.repeatable else "")))
    return _row(flags, meaning, option.default_text)


def page() -> str:
    lines = [_INTRODUCTION]
    for group in reversed(Options.__bases__):
        assert issubclass(group, OptionGroup)
        title = (inspect.getdoc(group) or "").removesuffix(".")
        lines += [f"## {title}\n", _row("Flag", "Meaning", "Default"), "|---|---|---|"]
        lines += [*map(_option_row, group.table().values()), ""]
    lines += ["## Variables\n", _row("Option", "Variable", "In `vaisw.ini`"), "|---|---|---|"]
    for option in Options.table().values():
        if option.variable:
            section, key = ini_key(option.variable).split(".")
            lines.append(_row(f"`{option.name}`", f"`{option.variable}`", f"`[{section}] {key}`"))
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
