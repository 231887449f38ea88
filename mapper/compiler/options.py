"""The options of a compile, and their one parser: for flags, variables and Python alike."""

import math
import numbers
import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Final, Literal, get_args

from mapper.errors import MapperError
from mapper.io.user_files import choose, suggestion
from mapper.target import DEFAULT_IP
from snapshot_format.limits import MAX_BATCH
from snapshot_format.manifest import ChannelOrder, ImageFit, Manifest, Precision

if TYPE_CHECKING:
    from mapper.io.data import ImageSettings

Effort = Literal["fast", "normal", "max"]
MixedSelection = Literal["sensitivity", "before_last_conv", "tail"]
Data = Path | Mapping[str, Any]
"""A file or a folder of images; from Python, also arrays by input name."""

_MAX_SEED: Final = (1 << 31) - 1
_YES: Final = ("true", "yes", "on", "1")
_NO: Final = ("false", "no", "off", "0")


@dataclass(frozen=True)
class Options:
    """Each field has its flag's name. docs/reference/commands.md says what they mean."""

    ip: str = DEFAULT_IP
    output: Path | None = None
    batch: int | Literal["native"] | None = None
    input_shape: Mapping[str, tuple[int, ...]] = field(default_factory=dict)

    precision: Precision = "auto"
    calibration: Data | None = None
    calibration_count: int | None = None
    power_of_two_scales: bool = False
    bf16_layer: tuple[str, ...] = ()
    min_sqnr: float = 25.0
    mixed_selection: MixedSelection = "sensitivity"
    mixed_ratio: float | None = None

    image_size: tuple[int, int] | None = None
    image_mean: tuple[float, ...] | None = None
    image_std: tuple[float, ...] | None = None
    channel_order: ChannelOrder | None = None
    image_fit: ImageFit | None = None

    strategy: str = "local_search"
    effort: Effort = "normal"
    seed: int = 0
    time_limit: float | None = None
    dp_size: int | None = None
    tp_size: int | None = None
    plan: Path | None = None
    direct_nhwc: bool = True

    save_plan: Path | None = None
    export_qdq: Path | None = None
    dump: Path | None = None

    def images(self, manifest: Manifest | None = None) -> "ImageSettings":
        """The image flags that were given, each over what the snapshot of `manifest` records."""
        from mapper.io.data import ImageSettings

        if manifest and (stored := manifest.images):
            settings = ImageSettings(self.image_size, stored.mean, stored.std, stored.channel_order, stored.fit)
        else:
            calibrates_on_images = isinstance(self.calibration, Path) and os.path.isdir(self.calibration)  # noqa: PTH112
            settings = ImageSettings(self.image_size, origin="compile" if calibrates_on_images else "assumed")
        flags: dict[str, Any] = {
            "mean": self.image_mean,
            "std": self.image_std,
            "channel_order": self.channel_order,
            "fit": self.image_fit,
        }
        given = {name: value for name, value in flags.items() if value is not None}
        return replace(settings, **given, origin="flags") if given else settings

    def with_values(self, values: Mapping[str, object], origins: Mapping[str, str] | None = None) -> "Options":
        """These options, with `values` parsed over them. A value is text or its Python type; None is not given.

        `origins` says where a value came from, for the message that refuses it.
        """
        changes = {}
        for name, value in values.items():
            if name not in _PARSERS:
                raise MapperError(f"unknown option {name!r}.{suggestion(name, _PARSERS)}")
            if value is not None:
                try:
                    changes[name] = _PARSERS[name](value)
                except MapperError as error:
                    raise MapperError(f"{(origins or {}).get(name, name)}: {error}") from None
        return replace(self, **changes)


def _whole_number(value: object, least: int = 1, most: int = _MAX_SEED) -> int:
    if isinstance(value, str) and re.fullmatch(r"\+?[0-9]{1,18}", value.strip()):
        value = int(value)
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or not least <= int(value) <= most:
        raise MapperError(f"{value!r} cannot be used. Give a whole number from {least} to {most}.")
    return int(value)


def _number(value: Any, least: float = -math.inf, most: float = math.inf) -> float:
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not math.isfinite(number):
        raise MapperError(f"{value!r} is not a number. Write one such as 0.5.")
    if not least <= number <= most:
        wanted = f"at least {least:g}" if most == math.inf else f"from {least:g} to {most:g}"
        raise MapperError(f"{value!r} cannot be used. Give a number {wanted}.")
    return number


def _switch(value: object) -> bool:
    return choose(str(value), (*_YES, *_NO), "switch") in _YES


def _text(value: object) -> str:
    text = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(text, str) or not text.strip() or "\0" in text:
        raise MapperError(f"{value!r} cannot be used. Give a name or a path.")
    return text


def _path(value: object) -> Path:
    return Path(os.path.expanduser(_text(value)))  # noqa: PTH111 (it leaves an unknown ~user alone)


def _data(value: object) -> Data:
    if hasattr(value, "__array__"):
        return {"": value}  # The key of a model's only input.
    if isinstance(value, list | tuple):
        from mapper.io.data import join_listed

        return join_listed(value)
    return value if isinstance(value, Mapping) else _path(value)


def _items(value: object, separators: str = "") -> list[object]:
    if isinstance(value, str):
        return list(re.split(f"[{separators}]", value.strip("[]() "))) if separators else [value]
    return list(value) if isinstance(value, Iterable) else [value]


def _batch(value: object) -> int | str:
    if isinstance(value, str) and value.strip().lower() == "native":
        return "native"
    try:
        return _whole_number(value, 1, MAX_BATCH)
    except MapperError:
        raise MapperError(
            f"{value!r} is no batch. Give a number from 1 to the limit of {MAX_BATCH}, or native."
        ) from None


def _shape(value: object) -> tuple[int, ...]:
    try:
        return () if value == "" else tuple(_whole_number(side) for side in _items(value, "xX,"))
    except (MapperError, ValueError):
        raise MapperError(f"{value!r} is no shape. Write sizes from 1 up, as in 1x3x224x224.") from None


def _input_shapes(value: object) -> dict[str, tuple[int, ...]]:
    if isinstance(value, Mapping):
        return {str(name): _shape(shape) for name, shape in value.items()}
    shapes: dict[str, tuple[int, ...]] = {}
    for item in _items(value):
        name, _, text = str(item).rpartition("=")
        if not name:
            raise MapperError(f"{item!r} names no input. Write NAME=1x3x224x224.")
        if shapes.setdefault(name, _shape(text)) != _shape(text):
            raise MapperError(f"the input {name!r} is given two shapes. Remove one.")
    return shapes


def _image_size(value: object) -> tuple[int, ...]:
    sides = tuple(_whole_number(side, 1, 1 << 15) for side in _items(value, "xX,"))
    if len(sides) not in (1, 2):
        raise MapperError(f"{value!r} is no image size. Write HEIGHTxWIDTH, as in 224x224.")
    return (sides[0], sides[-1])


def _strategy(value: object) -> str:
    from mapper.placement import strategy_names

    return choose(str(value), strategy_names(), "strategy")


def _one_of(choices: object, what: str) -> Callable[[object], str]:
    return lambda value: choose(str(value), get_args(choices), what)


def _numbers(value: object) -> tuple[float, ...]:
    return tuple(_number(each) for each in _items(value, ",;"))


_PARSERS: Final[Mapping[str, Callable[[object], Any]]] = {
    "ip": _text,
    "output": _path,
    "batch": _batch,
    "input_shape": _input_shapes,
    "precision": _one_of(Precision, "precision"),
    "calibration": _data,
    "calibration_count": _whole_number,
    "power_of_two_scales": _switch,
    "bf16_layer": lambda value: tuple(_text(each) for each in _items(value)),
    "min_sqnr": _number,
    "mixed_selection": _one_of(MixedSelection, "selection"),
    "mixed_ratio": lambda value: _number(value, 0, 1),
    "image_size": _image_size,
    "image_mean": _numbers,
    "image_std": _numbers,
    "channel_order": _one_of(ChannelOrder, "channel order"),
    "image_fit": _one_of(ImageFit, "image fit"),
    "strategy": _strategy,
    "effort": _one_of(Effort, "effort"),
    "seed": lambda value: _whole_number(value, 0),
    "time_limit": lambda value: _number(value, 0),
    "dp_size": _whole_number,
    "tp_size": _whole_number,
    "plan": _path,
    "direct_nhwc": _switch,
    "save_plan": _path,
    "export_qdq": _path,
    "dump": _path,
}
