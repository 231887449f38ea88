"""Flags of `mapper plan` that are for one model, as MODEL=VALUE, or for all, as VALUE."""

import itertools
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Final

from mapper.cli.lists import Texts
from mapper.errors import MapperError
from mapper.io.user_files import suggestion
from mapper.options.parsers import float_or_nan
from mapper.options.table import OPTIONS

_LEAST, _MOST = 1e-9, 1e15
_NUMBERS_OF_SEVERAL: Final = re.compile(r"[^=,]+=[^=,]+(,[^=,]+=[^=,]+)+")


class ModelNames:
    """A model is called by its file's stem. A second with the same stem gets `_2`, and so on."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self.paths: dict[str, Path] = {}
        for path in paths:
            stem = path.stem.encode(errors="replace").decode()
            taken = {name.casefold() for name in self.paths}
            spellings = itertools.chain([stem], (f"{stem}_{count}" for count in itertools.count(2)))
            self.paths[next(name for name in spellings if name.casefold() not in taken)] = path
        self._by_spelling = {str(path): name for name, path in reversed(self.paths.items())}
        self._by_spelling |= {name: name for name in self.paths}

    def lists(self, flag: str, texts: Texts) -> dict[str, list[str]]:
        """Each model's own values, or if it has none, those for all."""
        given = self._sort(texts, "=")
        for text in given[None]:
            # Only --calibration takes a path, which may hold an equals sign.
            if "=" in text and not Path(text).exists():
                name = text.partition("=")[0]
                cure = suggestion(name, self.paths) or f" The models are: {', '.join(self.paths)}."
                raise MapperError(f"{flag} {text}: no model is called {name!r}.{cure}")
        return {name: given[name] or given[None] for name in self.paths}

    def one_each(self, flag: str, texts: Texts) -> dict[str, str | None]:
        lists = self.lists(flag, texts)
        for name, values in lists.items():
            if len(set(values)) > 1:
                raise MapperError(
                    f"{flag} is given twice for {name}. Name each model once, as in {flag} {name}={values[0]}."
                )
        return {name: values[0] if values else None for name, values in lists.items()}

    def numbers(self, flag: str, texts: Texts) -> dict[str, float | None]:
        texts_by_name = self._one_number_each(flag, texts)
        return {name: None if text is None else _positive(flag, text) for name, text in texts_by_name.items()}

    def counts(self, flag: str, texts: Texts) -> dict[str, int | None]:
        texts_by_name = self._one_number_each(flag, texts)
        return {name: None if text is None else _count(flag, text) for name, text in texts_by_name.items()}

    def _one_number_each(self, flag: str, texts: Texts) -> dict[str, str | None]:
        """`a=1,b=2` may stand for two flags."""
        parts = [
            part
            for text in texts or ()
            for part in (text.split(",") if _NUMBERS_OF_SEVERAL.fullmatch(text) else [text])
        ]
        return self.one_each(flag, parts)

    def shapes(self, texts: Texts) -> dict[str, dict[str, tuple[int, ...]]]:
        """A shape without MODEL: is for every model that has such an input."""
        from mapper.tools.prepared_model import shapes_for

        parsed = {
            name: OPTIONS["input_shape"].value_of(values, "--input-shape")
            for name, values in self._sort(texts, ":").items()
        }
        common = {name: shapes_for(path, parsed[None]) for name, path in self.paths.items()}
        for input_name in parsed[None]:
            if not any(input_name in each for each in common.values()):
                raise MapperError(f"--input-shape: no model has an input {input_name!r}. Check its spelling.")
        return {name: common[name] | parsed[name] for name in self.paths}

    def _sort(self, texts: Texts, separator: str) -> dict[str | None, list[str]]:
        given: dict[str | None, list[str]] = {name: [] for name in (None, *self.paths)}
        for text in texts or ():
            spelling = max(
                (each for each in self._by_spelling if text.startswith(each + separator)), key=len, default=None
            )
            if spelling is None:
                given[None].append(text)
            else:
                given[self._by_spelling[spelling]].append(text.removeprefix(spelling + separator))
        return given


def _count(flag: str, text: str) -> int:
    if not (1 <= (value := float_or_nan(text)) <= _MOST and value.is_integer()):
        raise MapperError(f"{flag}: {text!r} cannot be used. Give a whole number from 1.")
    return int(value)


def _positive(flag: str, text: str) -> float:
    if not _LEAST <= (value := float_or_nan(text)) <= _MOST:
        raise MapperError(f"{flag}: {text!r} cannot be used. Give a number above 0, with no unit, such as 2.5.")
    return value
