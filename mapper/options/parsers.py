"""Each takes an option's value as text or in its Python type, and raises MapperError if it cannot be used."""

import math
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import Any, Final, Literal

from mapper.errors import MapperError
from mapper.io.user_files import choose
from mapper.options.strategies import strategy_names
from mapper.options.strategy_call import FILE_FORM, StrategyCall
from snapshot_format.limits import MAX_BATCH

Batch = int | Literal["native"]
Data = Path | Mapping[str, Any]
"""A file or a folder of images; from Python, also arrays by input name."""

_MAX_INT32: Final = (1 << 31) - 1
_YES: Final = ("true", "yes", "on", "1")
_NO: Final = ("false", "no", "off", "0")


def whole_number(value: object, least: int = 1, most: int = _MAX_INT32) -> int:
    if isinstance(value, str) and re.fullmatch(r"\+?[0-9]{1,18}", value.strip()):
        value = int(value)
    if isinstance(value, bool) or not isinstance(value, Integral) or not least <= int(value) <= most:
        raise MapperError(f"{value!r} cannot be used. Give a whole number from {least} to {most}.")
    return int(value)


def float_or_nan(value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan


def number(value: object, least: float = -math.inf, most: float = math.inf) -> float:
    parsed = float_or_nan(value)
    if not math.isfinite(parsed):
        raise MapperError(f"{value!r} is not a number. Write one such as 0.5.")
    if not least <= parsed <= most:
        wanted = f"at least {least:g}" if most == math.inf else f"from {least:g} to {most:g}"
        raise MapperError(f"{value!r} cannot be used. Give a number {wanted}.")
    return parsed


def switch(value: object) -> bool:
    return choose(str(value), (*_YES, *_NO), "switch") in _YES


def text(value: object) -> str:
    given = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(given, str) or not given.strip() or "\0" in given:
        raise MapperError(f"{value!r} cannot be used. Give a name or a path.")
    return given


def path(value: object) -> Path:
    return Path(os.path.expanduser(text(value)))  # noqa: PTH111 (it leaves an unknown ~user alone)


def device_file(ip: str) -> Path | None:
    """The file in an `--ip`, if it names one."""
    found = re.fullmatch(r"(.*\.toml)(?::\w*)?", ip.strip(), re.IGNORECASE | re.DOTALL)
    return Path(found[1]) if found else None


def data(value: object) -> Data:
    if hasattr(value, "__array__"):
        return {"": value}  # The key of a model's only input.
    if isinstance(value, list | tuple):
        from mapper.io.data import join_listed

        return join_listed(value)
    return value if isinstance(value, Mapping) else path(value)


def _items(value: object, separators: str = "") -> list[object]:
    if isinstance(value, str):
        return list(re.split(f"[{separators}]", value.strip("[]() "))) if separators else [value]
    return list(value) if isinstance(value, Iterable) else [value]


def batch(value: object) -> Batch:
    if isinstance(value, str) and value.strip().lower() == "native":
        return "native"
    try:
        return whole_number(value, 1, MAX_BATCH)
    except MapperError:
        raise MapperError(
            f"{value!r} is not a valid batch size. Give a number from 1 to the limit of {MAX_BATCH}, or native."
        ) from None


def _shape(value: object) -> tuple[int, ...]:
    try:
        return () if value == "" else tuple(whole_number(side) for side in _items(value, "xX,"))
    except (MapperError, ValueError):
        raise MapperError(f"{value!r} is not a valid shape. Write sizes from 1 up, as in 1x3x224x224.") from None


def input_shapes(value: object) -> dict[str, tuple[int, ...]]:
    if isinstance(value, Mapping):
        return {str(name): _shape(shape) for name, shape in value.items()}
    shapes: dict[str, tuple[int, ...]] = {}
    for item in _items(value):
        name, _, sides = str(item).rpartition("=")
        if not name:
            raise MapperError(f"{item!r} names no input. Write NAME=1x3x224x224.")
        if shapes.setdefault(name, _shape(sides)) != _shape(sides):
            raise MapperError(f"the input {name!r} is given two shapes. Remove one.")
    return shapes


def input_values(value: object) -> dict[str, int]:
    pairs = value.items() if isinstance(value, Mapping) else (str(each).rpartition("=")[::2] for each in _items(value))
    values: dict[str, int] = {}
    for name, given in pairs:
        written = str(given).strip().lower()
        if not name or not re.fullmatch(r"true|false|[+-]?[0-9]{1,18}", written):
            raise MapperError(f"{name}={given} fixes no input. Write NAME=N, with a whole number, true or false.")
        fixed = int({"true": "1", "false": "0"}.get(written, written))
        if values.setdefault(str(name), fixed) != fixed:
            raise MapperError(f"the input {name!r} is given two values. Remove one.")
    return values


def image_size(value: object) -> tuple[int, int]:
    sides = tuple(whole_number(side, 1, 1 << 15) for side in _items(value, "xX,"))
    if len(sides) not in (1, 2):
        raise MapperError(f"{value!r} is not a valid image size. Write HEIGHTxWIDTH, as in 224x224.")
    return (sides[0], sides[-1])


def strategy(value: object) -> str:
    if callable(value):
        raise MapperError(f"a function cannot be given itself. Save it in a file, and write {FILE_FORM}.")
    call = StrategyCall.read(str(value))
    if call.file is None:
        try:
            return str(replace(call, name=choose(call.name, strategy_names(), "strategy")))
        except MapperError as error:
            raise MapperError(f"{error} For your own, write FILE.py:FUNCTION.") from None
    if not os.path.isfile(call.file):  # noqa: PTH113 (it takes any name)
        raise MapperError(f"there is no file {call.file}. Check the path.")
    return str(call)


def numbers(value: object) -> tuple[float, ...]:
    return tuple(map(number, _items(value, ",;")))


def texts(value: object) -> tuple[str, ...]:
    return tuple(map(text, _items(value)))
