"""How an option is declared: as a field of a group, which is a frozen dataclass."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, Final, Self, TypeVar, get_args

from mapper.errors import MapperError
from mapper.io.user_files import choose, suggestion

_Value = TypeVar("_Value")
_Group = TypeVar("_Group", bound="OptionGroup")
_KEY: Final = "option"


@dataclasses.dataclass(frozen=True)
class Option:
    parse: Callable[[object], Any]
    """From text or a Python value. Raises MapperError."""
    metavar: str
    """Empty for a switch."""
    help: str
    default_text: str
    details: str = ""
    """Markdown that follows the help on the reference page."""
    variable: str = ""
    name: str = ""
    """In Python and in a zoo's manifest. It is the field's name, unless that adds a unit or a plural."""
    other_flag: str = ""
    repeatable: bool = False
    field: str = ""

    @property
    def flags(self) -> tuple[str, ...]:
        """A switch that is on by default has a flag that turns it off."""
        flag = flag_of(self.name)
        if not self.metavar and self.default_text == "on":
            return (f"{flag}/--no-{flag.removeprefix('--')}",)
        return (flag, self.other_flag) if self.other_flag else (flag,)

    def value_of(self, given: object, origin: str) -> Any:
        """`origin` says where the value came from, for the message that refuses it."""
        try:
            return self.parse(given)
        except MapperError as error:
            raise MapperError(f"{origin}: {error}") from None


def option(default: _Value, parse: Callable[[object], _Value], metavar: str, help: str, **more: Any) -> _Value:
    """A field of a group. `more` are the other fields of `Option`."""
    more.setdefault("default_text", _default_text(default))
    declared = Option(parse, metavar, help, **more)
    return dataclasses.field(default_factory=lambda: default, metadata={_KEY: declared})


def choice(default: _Value, literal: object, what: str, help: str, **more: Any) -> _Value:
    """A field that takes one of the words of a `Literal`. Messages call it `what`."""
    words = get_args(literal)
    parse: Callable[[object], Any] = lambda value: choose(str(value), words, what)  # noqa: E731
    return option(default, parse, "|".join(words), help, **more)


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")


@dataclasses.dataclass(frozen=True)
class OptionGroup:
    @classmethod
    @functools.cache
    def table(cls) -> Mapping[str, Option]:
        """The group's options, by name."""
        declared = ((each.name, each.metadata[_KEY]) for each in dataclasses.fields(cls))
        named = (dataclasses.replace(each, name=each.name or field, field=field) for field, each in declared)
        return {each.name: each for each in named}

    def with_values(self, values: Mapping[str, object], origins: Mapping[str, str] | None = None) -> Self:
        """A copy with `values`, which are by name, parsed over it. None stands for a value that is not given."""
        table, changes = self.table(), {}
        for name, value in values.items():
            if name not in table:
                raise MapperError(f"unknown option {name!r}.{suggestion(name, table)}")
            if value is not None:
                changes[table[name].field] = table[name].value_of(value, (origins or {}).get(name, name))
        return dataclasses.replace(self, **changes)

    def with_flags(self, flags: Mapping[str, object]) -> Self:
        return self.with_values(flags, {name: flag_of(name) for name in flags})

    def only(self, group: type[_Group]) -> _Group:
        """The values of one of the groups that this one joins."""
        return group(**{each.name: getattr(self, each.name) for each in dataclasses.fields(group)})


def _default_text(default: object) -> str:
    if isinstance(default, bool):
        return "on" if default else "off"
    if isinstance(default, int | float):
        return f"{default:g}"
    return str(default or "")
