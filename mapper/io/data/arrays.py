"""Arrays in .npy and .npz files, read a piece at a time."""

import math
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from mapper.errors import MapperError

NPY_MAGIC = b"\x93NUMPY"
READ_ERRORS = (OSError, ValueError, EOFError, RuntimeError, SyntaxError, TokenError, zipfile.BadZipFile, zlib.error)
Opener = Callable[[], AbstractContextManager[IO[bytes]]]


@dataclass(frozen=True)
class StoredArray:
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    pieces: Callable[[int], Iterator[NDArray[Any]]]
    """Cuts the flat array into that many equal pieces."""


def in_memory(values: NDArray[Any]) -> StoredArray:
    def pieces(count: int) -> Iterator[NDArray[Any]]:
        return iter(values.reshape(count, values.size // count))

    return StoredArray(values.shape, values.dtype, pieces)


def open_arrays(path: Path) -> dict[str, StoredArray]:
    """The arrays of a file by name, with only their headers read. A lone array's name is ""."""
    with _reading(path):
        with path.open("rb") as file:
            start = file.read(len(NPY_MAGIC))
        if start == NPY_MAGIC:
            return {"": _stored(path, lambda: path.open("rb"))}
        if not start.startswith(b"PK"):
            raise MapperError(
                f"{path} is not an .npz or .npy file. Give arrays saved by numpy.savez or numpy.save, "
                "or a folder of images."
            )
        with zipfile.ZipFile(path) as archive:
            members = [name for name in archive.namelist() if name.endswith(".npy")]
        return {name.removesuffix(".npy"): _stored(path, partial(_open_member, path, name)) for name in members}


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except PermissionError as error:
        raise MapperError(f"cannot read {path}: permission denied. Make the file readable.") from error
    except READ_ERRORS as error:
        raise MapperError(f"{path} is damaged or cut short ({error}). Save or copy it again.") from error


@contextmanager
def _open_member(path: Path, name: str) -> Iterator[IO[bytes]]:
    with zipfile.ZipFile(path) as archive, archive.open(name) as member:
        yield member


def _read_header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    read = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    return read(file)


def _stored(path: Path, opener: Opener) -> StoredArray:
    with opener() as file:
        shape, column_major, dtype = _read_header(file)
    if dtype.hasobject:
        raise MapperError(f"{path} holds pickled Python objects, which are not read. Save plain numeric arrays.")

    def read_flat(file: IO[bytes], size: int) -> NDArray[Any]:
        content = file.read(size * dtype.itemsize)
        if len(content) < size * dtype.itemsize:
            raise EOFError("the data ends early")
        return np.frombuffer(content, dtype)

    def pieces(count: int) -> Iterator[NDArray[Any]]:
        with _reading(path), opener() as file:
            _read_header(file)
            if column_major:
                yield from in_memory(read_flat(file, math.prod(shape)).reshape(shape, order="F")).pieces(count)
            else:
                for _ in range(count):
                    yield read_flat(file, math.prod(shape) // count)

    return StoredArray(shape, dtype, pieces)
