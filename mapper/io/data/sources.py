"""Opens the user's data and checks it against the model's inputs."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mapper.errors import MapperError
from mapper.io.data.arrays import StoredArray, in_memory, open_arrays
from mapper.io.data.executions import Execution, Executions, InputSpec, check_fixed_value, fixed_shape, shape_text
from mapper.io.data.images import ANY_CHANNELS, ImageSettings, folder_shape, open_folder
from mapper.io.data.pixels import PixelCoding
from mapper.progress import Progress

DataSource = str | os.PathLike[str] | Mapping[str, ArrayLike]
PLAIN_IMAGES = ImageSettings()
SILENT = Progress()


def open_data(
    source: DataSource,
    inputs: Sequence[InputSpec],
    *,
    images: ImageSettings = PLAIN_IMAGES,
    limit: int | None = None,
    progress: Progress = SILENT,
) -> Executions:
    """The executions in an .npz, an .npy, a folder of images or a mapping of arrays.

    Faults in arrays are raised here, before any work is done on them.
    """
    if folder := _folder_of(source):
        return _limited(open_folder(folder, inputs, images, progress), limit)
    label, arrays = _arrays_of(source)
    if images.origin == "flags" and not images.pixels:
        progress.warn(f"{label} holds arrays, which are taken as they are. The image flags are for folders of images.")
    matched = _match_names(label, arrays, inputs, progress)
    if coding := images.coding:
        matched = [_as_pixels(label, array, spec, coding) for array, spec in zip(matched, inputs, strict=True)]
    executions = _limited(_join(label, matched, inputs), limit)
    _check_values(label, executions, inputs)
    return executions


def data_shapes(source: DataSource | None, images: ImageSettings = PLAIN_IMAGES) -> Mapping[str, tuple[int, ...]]:
    """The arrays' shapes, without loading them. A lone array, or a folder of images, has the key ""."""
    if source is None:
        return {"": (1, ANY_CHANNELS, *images.size)} if images.size else {}
    if folder := _folder_of(source):
        shape = folder_shape(folder, images)
        return {"": shape} if shape else {}
    coding = images.coding
    return {
        name: (array.shape[0], ANY_CHANNELS, *array.shape[1:3])
        if coding and coding.are_pixels(array.dtype.name, array.shape)
        else array.shape
        for name, array in _arrays_of(source)[1].items()
    }


def join_listed(executions: Sequence[Any]) -> Mapping[str, ArrayLike]:
    """Joins a list of arrays, or of mappings of them by input name, on axis 0."""
    named = [each if isinstance(each, Mapping) else {"": each} for each in executions]
    if not named or any(each.keys() != named[0].keys() for each in named):
        raise MapperError("the list is empty, or its entries have different keys. Give each the model's input names.")
    try:
        return {name: np.concatenate([np.atleast_1d(each[name]) for each in named], casting="no") for name in named[0]}
    except (TypeError, ValueError):
        raise MapperError(
            "the listed arrays differ in shape or type. For several inputs, give dicts by name."
        ) from None


def _limited(executions: Executions, limit: int | None) -> Executions:
    if limit is None or limit >= len(executions):
        return executions
    return replace(executions, count=limit, names=executions.names[: len(executions.names) // len(executions) * limit])


def _folder_of(source: DataSource) -> Path | None:
    return Path(source) if isinstance(source, str | os.PathLike) and Path(source).is_dir() else None


def _arrays_of(source: DataSource) -> tuple[str, dict[str, StoredArray]]:
    if isinstance(source, Mapping):
        try:
            return "the data", {name: in_memory(np.asarray(values)) for name, values in source.items()}
        except ValueError:
            raise MapperError("the data holds lists of unequal lengths. Give a numpy array for each input.") from None
    if not isinstance(source, str | os.PathLike):
        raise MapperError(f"the data is a {type(source).__name__}. Give a path, or a dict of arrays by input name.")
    path = Path(source)
    if not path.exists():
        raise MapperError(f"{path} does not exist. Give an .npz, an .npy or a folder of images.")
    return str(path), open_arrays(path)


def _match_names(
    label: str, arrays: Mapping[str, StoredArray], inputs: Sequence[InputSpec], progress: Progress
) -> list[StoredArray]:
    names = [each.name for each in inputs]
    if list(arrays) == [""]:
        if len(inputs) != 1:
            raise MapperError(f"{label} holds one array, but the model takes {names}. Give an .npz with those keys.")
        return [arrays[""]]
    if missing := [name for name in names if name not in arrays]:
        raise MapperError(
            f"{label} has no array for input {', '.join(map(repr, missing))}; its keys are {list(arrays)}. "
            f"Save it with the model's input names as keys: {names}."
        )
    if unused := [name for name in arrays if name not in names]:
        progress.warn(f"{label} has arrays that are not inputs of the model, and are ignored: {unused}")
    return [arrays[name] for name in names]


def _as_pixels(label: str, array: StoredArray, spec: InputSpec, coding: PixelCoding) -> StoredArray:
    """Data that was prepared for the float model serves a pixel input too."""
    if not coding.is_taken_by(spec) or array.dtype.kind != "f" or coding.channel_axis(array.shape) is None:
        return array

    def pieces(count: int) -> Iterator[NDArray[Any]]:
        return (coding.from_floats(each.reshape(-1, *array.shape[1:]), label) for each in array.pieces(count))

    return StoredArray(coding.pixel_shape(array.shape), np.dtype(np.uint8), pieces)


def _join(label: str, arrays: Sequence[StoredArray], inputs: Sequence[InputSpec]) -> Executions:
    counts = {}
    for array, spec in zip(arrays, inputs, strict=True):
        counts[spec.name] = _count_executions(label, array.shape, spec)
        _check_type(label, array.dtype, spec)
    if len(set(counts.values())) > 1:
        raise MapperError(f"{label} holds unequal numbers of executions: {counts}. Give every input the same number.")
    count = next(iter(counts.values()), 1)

    def read() -> Iterator[Execution]:
        streams = [(array.pieces(count), spec) for array, spec in zip(arrays, inputs, strict=True)]
        for _ in range(count):
            yield tuple(next(pieces).astype(spec.dtype).reshape(fixed_shape(spec)) for pieces, spec in streams)

    return Executions(count, read)


def _count_executions(label: str, found: tuple[int, ...], spec: InputSpec) -> int:
    wanted = fixed_shape(spec)
    if found == wanted:
        return 1
    rows, *rest = wanted or (1,)
    if found and list(found[1:]) == rest and rows and found[0] and found[0] % rows == 0:
        return found[0] // rows
    raise MapperError(
        f"{label} has shape {shape_text(found)} for input {spec.name!r}, but the model takes "
        f"{shape_text(wanted)}. {_shape_cure(found, wanted)}"
    )


def _shape_cure(found: tuple[int, ...], wanted: tuple[int, ...]) -> str:
    if found[:1] == (0,):
        return "It is empty: give at least one execution."
    if len(found) == len(wanted) > 2:
        if (found[-1], *found[1:-1]) == wanted[1:]:
            return "Its layout is channels last (NHWC), the model's channels first (NCHW): use moveaxis(data, -1, 1)."
        if (*found[2:], found[1]) == wanted[1:]:
            return "Its layout is channels first (NCHW), the model's channels last (NHWC): use moveaxis(data, 1, -1)."
    if found == wanted[1:]:
        return "Add the batch axis: data[None]."
    if found[1:] == wanted:
        return "Join the executions with numpy.concatenate, not numpy.stack."
    return "Give arrays of the model's shape, with more executions joined on axis 0."


def _check_type(label: str, found: np.dtype[Any], spec: InputSpec) -> None:
    wanted = np.dtype(spec.dtype)
    if found.newbyteorder("=") == wanted or (found.kind in "OUS" and wanted.kind in "OUS"):
        return
    raw_pixels = found == np.uint8 and wanted.kind == "f"
    cure = "Scale it as the model was trained, and convert" if raw_pixels else "Convert"
    raise MapperError(
        f"{label} has type {found.name} for input {spec.name!r}, but the model takes {wanted.name}. "
        f"{cure} it with astype('{wanted.name}')."
    )


def _check_values(label: str, executions: Executions, inputs: Sequence[InputSpec]) -> None:
    for index, execution in enumerate(executions):
        for array, spec in zip(execution, inputs, strict=True):
            check_fixed_value(spec, array)
            if array.dtype.kind == "f" and np.isnan(array).any():
                raise MapperError(
                    f"{label} has NaN in input {spec.name!r}, execution {index}. Remove or repair that execution."
                )
