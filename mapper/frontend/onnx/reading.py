"""Reading a model and its side files, with a clear error for each way that they go wrong."""

import math
import os
import re
from pathlib import Path, PureWindowsPath

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from mapper.errors import MapperError
from mapper.frontend.model import Array
from mapper.frontend.onnx.dialects.quark import uses_quark, without_quark
from mapper.frontend.onnx.limits import check_tensor_size
from mapper.frontend.onnx.protos import stored_tensors

_LFS_POINTER = b"version https://git-lfs"
_MAX_FILE_BYTES = (1 << 31) - 1
_OTHER_FORMATS = (
    (0, b"PK\x03\x04", "a zip archive, such as a PyTorch checkpoint"),
    (0, b"\x89HDF", "an HDF5 file, such as a Keras model"),
    (0, b"\x1f\x8b", "a gzip archive"),
    (0, b"\x93NUMPY", "a numpy array"),
    (0, b"GGUF", "a GGUF model"),
    (0, b"<", "a web page or XML"),
    (4, b"TFL3", "a TensorFlow Lite model"),
    (4, b"ORTM", "in onnxruntime's own format"),
    (8, b'{"', "a safetensors file"),
)


def read_model(source: Path | onnx.ModelProto) -> onnx.ModelProto:
    """The user's model, with the weights of any side files inside it, and in operators that onnxruntime has."""
    model, path = open_model(source)
    for tensor in stored_tensors(model):
        embed(tensor, path)
    if uses_quark(model.graph.node):
        tensors = {tensor.name: tensor for tensor in model.graph.initializer}
        without_quark(model, lambda name: tensor_values(tensors[name]) if name in tensors else None)
    return model


def model_files(path: Path) -> tuple[Path, ...]:
    """The file, then its side files."""
    tensors = (tensor for tensor in stored_tensors(_parse(Path(path))) if _is_external(tensor))
    return (Path(path), *dict.fromkeys(_side_file(tensor, Path(path)) for tensor in tensors))


def open_model(source: Path | onnx.ModelProto) -> tuple[onnx.ModelProto, Path | None]:
    """The model without its side files, and where it lies."""
    if not isinstance(source, onnx.ModelProto):
        return _parse(Path(source)), Path(source)
    if not source.graph.output:
        raise MapperError("the ModelProto has no graph with outputs. Pass a whole model, as onnx.load returns it.")
    return source, None


def embed(tensor: onnx.TensorProto, path: Path | None) -> None:
    if _is_external(tensor):
        tensor.raw_data = _side_bytes(tensor, path)
        tensor.ClearField("external_data")
        tensor.ClearField("data_location")


def tensor_values(tensor: onnx.TensorProto, path: Path | None = None) -> Array:
    check_tensor_size(tensor.name, tuple(tensor.dims))
    try:
        if not _is_external(tensor):
            return onnx.numpy_helper.to_array(tensor)
        raw = _side_bytes(tensor, path)
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type)
        if dtype.kind in "fiub" and dtype.isbuiltin == 1:
            return np.frombuffer(raw, dtype).reshape(tuple(tensor.dims))
        return onnx.numpy_helper.to_array(onnx.TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=raw))
    except (ValueError, TypeError, KeyError) as error:
        raise MapperError(f"the values of tensor {tensor.name!r} are damaged ({error}). Export it again.") from error


def sparse_values(tensor: onnx.SparseTensorProto, path: Path | None = None) -> Array:
    check_tensor_size(tensor.values.name, tuple(tensor.dims))
    values, places = tensor_values(tensor.values, path), tensor_values(tensor.indices, path)
    dense = np.zeros(tuple(tensor.dims), values.dtype)
    try:
        dense.flat[places if places.ndim == 1 else np.ravel_multi_index(tuple(places.T), dense.shape)] = values
    except (ValueError, IndexError) as error:
        raise MapperError(f"sparse tensor {tensor.values.name!r} is damaged ({error}). Export it again.") from error
    return dense


def _parse(path: Path) -> onnx.ModelProto:
    content = _file_bytes(path)
    if not content:
        raise MapperError(f"{path} is empty. Export or download the model again.")
    _refuse_lfs_pointer(path, content)
    model = onnx.ModelProto()
    try:
        model.ParseFromString(content)
    except DecodeError:
        model.Clear()
    if model.graph.output and model.opset_import:
        return model
    for offset, magic, what in _OTHER_FORMATS:
        if content.startswith(magic, offset):
            raise MapperError(f"{path} is not an ONNX model: it looks like {what}. Export the model to ONNX.")
    raise MapperError(f"{path} is not an ONNX model, or is cut short or damaged. Export or download it again.")


def _file_bytes(path: Path) -> bytes:
    try:
        if path.is_dir():
            raise MapperError(f"{path} is a folder. Give the path of the .onnx file.")
        if path.stat().st_size > _MAX_FILE_BYTES:
            raise MapperError(f"{path} is past 2 GB, which no ONNX file can be. Export it with external data.")
        return path.read_bytes()
    except FileNotFoundError as error:
        raise MapperError(f"the model {path} does not exist. Check the path.") from error
    except OSError as error:
        raise MapperError(f"cannot read {path}: {error.strerror}. Check the path and its permissions.") from error


def _refuse_lfs_pointer(path: Path, start: bytes) -> None:
    if start.startswith(_LFS_POINTER):
        raise MapperError(f"{path} is a Git LFS pointer, not the file itself. Run `git lfs pull` to fetch it.")


def _is_external(tensor: onnx.TensorProto) -> bool:
    return tensor.data_location == onnx.TensorProto.EXTERNAL


def _side_file(tensor: onnx.TensorProto, model: Path | None) -> Path:
    location = next((entry.value for entry in tensor.external_data if entry.key == "location"), "")
    if model is None:
        raise MapperError(
            f"tensor {tensor.name!r} is in the side file {location!r}, which a ModelProto cannot locate. "
            "Pass the model's path, or load it with its external data."
        )
    if not isinstance(location, str) or not location or "\0" in location:
        raise MapperError(f"tensor {tensor.name!r} names no valid side file. Export the model again.")
    file = model.parent / location
    real = Path(os.path.realpath(file))
    inside = real.is_relative_to(model.parent.resolve()) or (
        ".." not in PureWindowsPath(location).parts and _in_download_cache(real, model)
    )
    if PureWindowsPath(location).anchor or not inside:
        raise MapperError(
            f"tensor {tensor.name!r} has external data at {location!r}, outside the model's folder. "
            "Save the model again with its side files beside it."
        )
    if not os.path.isfile(real):  # noqa: PTH113 - unlike Path.is_file, it takes a name that is too long
        raise MapperError(
            f"the side file {file} is missing: it holds weights of {model.name}. Copy it beside the model."
        )
    return file


def _in_download_cache(real: Path, model: Path) -> bool:
    """Such a cache links the model and its side files into one folder, or into `blobs` folders above the model."""
    store = _store_of(real)
    above = store.name == "blobs" and model.parent.resolve().is_relative_to(store.parent)
    return model.is_symlink() and (above or store == _store_of(model.resolve()))


def _store_of(file: Path) -> Path:
    """Its folder. The Hugging Face cache spreads one folder over `blobs/00` to `blobs/ff`."""
    folder = file.parent
    return folder.parent if folder.parent.name == "blobs" and re.fullmatch("[0-9a-f]{2}", folder.name) else folder


def _packed_size_bytes(tensor: onnx.TensorProto) -> int:
    eight = np.zeros(8, onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type))
    element_bits = len(onnx.numpy_helper.from_array(eight).raw_data)
    return (math.prod(tensor.dims) * element_bits + 7) // 8


def _side_bytes(tensor: onnx.TensorProto, model: Path | None) -> bytes:
    file = _side_file(tensor, model)
    fields = {entry.key: entry.value for entry in tensor.external_data}
    try:
        size_bytes = file.stat().st_size
        offset = int(fields.get("offset") or 0)
        length = int(fields.get("length") or 0) or _packed_size_bytes(tensor)
        with file.open("rb") as stream:
            _refuse_lfs_pointer(file, stream.read(len(_LFS_POINTER)))
            if offset < 0 or length < 0 or offset + length > size_bytes:
                raise MapperError(
                    f"the side file {file} is cut short: it has {size_bytes:,} bytes, and tensor {tensor.name!r} "
                    f"ends at {offset + length:,}. Copy or download it again."
                )
            stream.seek(offset)
            return stream.read(length)
    except (ValueError, KeyError, NotImplementedError) as error:
        raise MapperError(f"tensor {tensor.name!r} has a damaged type, offset or length. Export it again.") from error
    except OSError as error:
        raise MapperError(f"cannot read the side file {file}: {error.strerror}. Check its permissions.") from error
