"""Class names and true classes, from text files as people save them, and top-k accuracy."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from mapper.errors import MapperError
from mapper.io.data.images import warn_of_order
from mapper.io.data.sources import SILENT
from mapper.io.label_lines import bare, is_header, read_lines
from mapper.io.user_files import suggestion
from mapper.io.user_tables import MOST_TITLE_ROWS
from mapper.progress import Progress
from snapshot_format.manifest import HostValue

TOP: Final = 5

_NUMBERED: Final = re.compile(r"""["']?(\d{1,9})(?:\.0)?["']?[\s:,;]+(.+)""")
_DECIMAL: Final = re.compile(r"[0-9]{1,9}(\.[0-9]*)?(e\+?0?[0-9])?", re.IGNORECASE)
"""Spreadsheets and numpy.savetxt write whole numbers in these ways too."""
_KEYED: Final = (
    re.compile(r"(.+?)\t+(.+)"),
    re.compile(r"""(.+?\.(?:jpe?g|png|bmp|gif|tiff?|webp|ppm|pgm)["']?)[\s:,;]+(.+)""", re.IGNORECASE),
    re.compile(r"(.+?)\s*[,;]\s*(.+)"),
    re.compile(r"(\S+)\s+(.+)"),
)


def read_labels(path: Path, classes: int) -> tuple[str, ...]:
    """A name a line, in the order of the classes. Lines may begin with their class's number."""
    texts = [line.text for line in read_lines(path)]
    # Without a header under it, a title could as well be a background class.
    if 0 < (surplus := len(texts) - classes) <= MOST_TITLE_ROWS and is_header(texts[surplus - 1]):
        del texts[:surplus]
    if len(texts) != classes:
        raise MapperError(
            f"{path} names {len(texts)} classes, and the model scores {classes}. Give one name a line for each, "
            "any background class included. Each sample's true class belongs in --gold."
        )
    numbered = {int(found[1]): bare(found[2]) for found in map(_NUMBERED.fullmatch, texts) if found}
    counts_up = sorted(numbered) in (list(range(classes)), list(range(1, classes + 1)))
    # In "1 star", "2 stars", ... the number is part of the name.
    if counts_up and 2 * len(set(numbered.values())) > classes:
        return tuple(name for _, name in sorted(numbered.items()))
    return tuple(texts)


def read_gold(
    path: Path, samples: int, classes: int, labels: Sequence[str], files: Sequence[str], progress: Progress = SILENT
) -> list[int]:
    """Each sample's true class, where none may be missing."""
    known = read_known_classes(path, samples, classes, labels, files, progress)
    for sample in range(samples):
        if sample not in known:
            raise MapperError(f"{path} gives 0 classes for the image {files[sample]}. Give it exactly one.")
    return list(known.values())


def read_known_classes(
    path: Path,
    samples: int,
    classes: int,
    labels: Sequence[str],
    files: Sequence[str],
    progress: Progress = SILENT,
    count: int | None = None,
) -> dict[int, int]:
    """True classes by sample. A line is a class, by number or name, with or without a file's name before it.

    `files` names the samples where they are images; lines that name files are then matched by name, and an image
    may have none. Other lines are one for each sample, or for the first `count`.
    """
    names = _ClassNames(labels, classes)
    lines = read_lines(path)
    for index, line in enumerate(lines[:MOST_TITLE_ROWS]):
        if names.knows(line.text):
            break
        if is_header(line.text):
            del lines[: index + 1]
            break
    entries = [_key_and_class(line.text, names) for line in lines]
    by_name = all(names.is_name(text) for _, text in entries)
    true_classes = [
        names.index(text, by_name, f"{path}, line {line.number}")
        for line, (_, text) in zip(lines, entries, strict=True)
    ]
    keys = [key for key, _ in entries]
    if files and keys and all(keys):
        return _by_file(path, keys, true_classes, files)
    warn_of_order(files, f"{path}, which names no images,", progress)
    if all(key.isdecimal() for key in keys):
        if len({int(key) for key in keys}) < len(keys):
            raise MapperError(f"{path} gives a sample's number twice. Write the number first, then the class.")
        true_classes = [
            true_class
            for _, true_class in sorted(zip(keys, true_classes, strict=True), key=lambda entry: int(entry[0]))
        ]
    if len(true_classes) not in (samples, min(samples, count or samples)):
        raise MapperError(
            f"{path} gives {len(true_classes)} classes, for {samples} samples. Give one line for each sample."
        )
    return dict(enumerate(true_classes))


def class_count(output: HostValue, samples: int, cure: str) -> int:
    """The output must be one score for each class and each of an execution's samples."""
    sides = [side for side in output.shape or () if side > 1]
    if not sides or sides[:-1] != ([samples] if samples > 1 else []):
        raise MapperError(f"the first output, {output.name!r}, is not one score for each class and sample. {cure}")
    return sides[-1]


def top_classes(scores: NDArray[Any]) -> NDArray[Any]:
    """Each row's best classes, best first. A tie goes to the lower number, as in argmax."""
    return np.argsort(-scores.astype(np.float64), axis=1, kind="stable")[:, :TOP]


def accuracy(scores: NDArray[Any], true_classes: Sequence[int]) -> tuple[float, float]:
    """Top-1 and top-5, as shares."""
    hits = top_classes(scores) == np.array(true_classes)[:, None]
    return float(hits[:, 0].mean()), float(hits.any(axis=1).mean())


def accuracy_with_ties(scores: NDArray[Any], true_classes: Sequence[int]) -> tuple[float, float, int]:
    """Top-1 and top-5 as AMD's demo counts them, with a tie for first place as a hit; and how many hits were ties."""
    reals = scores.astype(np.float64)
    is_best = reals == reals.max(axis=1, keepdims=True)
    first = is_best[np.arange(len(reals)), true_classes]
    in_top = (top_classes(scores) == np.array(true_classes)[:, None]).any(axis=1)
    return float(first.mean()), float((first | in_top).mean()), int((first & (is_best.sum(axis=1) > 1)).sum())


class _ClassNames:
    """The ways to write each class: its number, its label, and the parts of `n01440764 tench, Tinca tinca`."""

    def __init__(self, labels: Sequence[str], classes: int) -> None:
        self._classes = classes
        whole: defaultdict[str, set[int]] = defaultdict(set)
        parts: defaultdict[str, set[int]] = defaultdict(set)
        for index, label in enumerate(labels):
            whole[_folded(label)].add(index)
            synset = re.fullmatch(r"(n\d{8})\s+(.+)", label, re.IGNORECASE)
            name = synset[2] if synset else label
            for part in (*(synset.groups() if synset else ()), *name.split(",")):
                parts[_folded(part)].add(index)
        self._indices = {**parts, **whole}

    def is_name(self, text: str) -> bool:
        return _folded(text) in self._indices

    def knows(self, text: str) -> bool:
        return self.is_name(text) or _class_number(text) is not None

    def index(self, text: str, by_name: bool, where: str) -> int:
        number = _class_number(text)
        if number is not None and not by_name:
            if number >= self._classes:
                raise MapperError(f"{where}: there is no class {text}. Count classes from 0 to {self._classes - 1}.")
            return number
        found = sorted(self._indices.get(_folded(text), ()))
        if len(found) > 1:
            raise MapperError(f"{where}: {text!r} names the classes {found}. Write the class's number instead.")
        if not found:
            cure = suggestion(text, self._indices) or " Write its number, or a name from the file given as --labels."
            raise MapperError(f"{where}: {text!r} is not a class.{cure}")
        return found[0]


def _class_number(text: str) -> int | None:
    return int(float(text)) if _DECIMAL.fullmatch(text) and float(text).is_integer() else None


def _folded(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).replace("_", " ").casefold().split())


def _key_and_class(text: str, names: _ClassNames) -> tuple[str, str]:
    if not names.knows(text):
        pairs = [(bare(found[1]), bare(found[2])) for pattern in _KEYED if (found := pattern.fullmatch(text))]
        # Only a tab or an image's name shows for certain where an unknown class begins.
        unknown = pairs[0] if any(pattern.fullmatch(text) for pattern in _KEYED[:2]) else ("", text)
        return next((pair for pair in pairs if names.knows(pair[1])), unknown)
    return "", text


def _by_file(path: Path, keys: Sequence[str], true_classes: Sequence[int], files: Sequence[str]) -> dict[int, int]:
    paths = {_spellings(file)[0] for file in files}
    known: defaultdict[str, set[int]] = defaultdict(set)
    for key, true_class in zip(keys, true_classes, strict=True):
        spellings = _spellings(key)
        # The line of cat/1.png must not serve dog/1.png, which has none.
        for spelling in spellings[:1] if spellings[0] in paths else spellings:
            known[spelling].add(true_class)
    matched = {}
    for sample, file in enumerate(files):
        exact, *loose = _spellings(file)
        spellings = (exact, *(each for each in loose if each not in paths))
        found = next((known[spelling] for spelling in spellings if spelling in known), set())
        if len(found) > 1:
            raise MapperError(f"{path} gives {len(found)} classes for the image {file}. Give it exactly one.")
        if found:
            matched[sample] = min(found)
    if not matched:
        raise MapperError(f"{path} names none of the images: it begins with {keys[0]}, and they with {files[0]}.")
    return matched


def _spellings(file: str) -> tuple[str, ...]:
    """From the most exact to the least."""
    path = PurePosixPath(_folded(file.replace("\\", "/")))
    return str(path), path.name, path.stem
