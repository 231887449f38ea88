"""Fixing the inputs' open dimensions, and the values of those that choose a branch."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import onnx

from mapper.errors import MapperError
from mapper.frontend.model import NOT_A_TENSOR, Operand
from mapper.frontend.onnx.limits import check_tensor_size, shape_text

Shapes = Mapping[str, tuple[int, ...]]
_Dims = tuple[int | str, ...]
"""An open dimension is its symbol, or UNNAMED."""
_UNNAMED = "?"
_PLACEHOLDERS = ("", "none", "null", "-1", "unk", "unknown", "dynamic")
_ANY_CHANNELS = -1
"""In the data's shape (N, -1, H, W): images, which take whatever layout the input has."""
_COLOURS = (1, 3, 4)


def fixed_inputs(values: Sequence[onnx.ValueInfoProto], given: Shapes, data: Shapes) -> tuple[Operand, ...]:
    """A given shape wins; then an open batch is 1; then the data shows what is left."""
    declared = {value.name: _declared(value) for value in values}
    given, data = _by_name(given, declared), _by_name(data, declared)
    symbols = _given_symbols(given, declared)
    for dims in declared.values():
        if dims and isinstance(dims[0], str) and dims[0] != _UNNAMED:
            symbols.setdefault(dims[0], 1)
    closed = {
        name: given[name] if name in given else _closed(dims, symbols, data.get(name))
        for name, dims in declared.items()
    }
    _refuse_open(closed)
    inputs = []
    for value in values:
        shape = tuple(int(dim) for dim in closed[value.name] or ())
        check_tensor_size(value.name, shape)
        inputs.append(Operand.of_type(value.name, value.type).with_shape(shape))
    return tuple(inputs)


def with_fixed_values(inputs: Sequence[Operand], values: Mapping[str, int]) -> tuple[Operand, ...]:
    dtypes = {each.name: np.dtype(each.dtype) for each in inputs}
    for name, value in values.items():
        if name not in dtypes:
            known = ", ".join(map(repr, dtypes))
            raise MapperError(f"--input-value names {name!r}, which is not an input. The model's inputs are {known}.")
        if (dtype := dtypes[name]).kind not in "iub":
            raise MapperError(f"--input-value names {name!r}, which is {dtype}. Name an integer or boolean input.")
        least, most = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        if not least <= value <= most:
            raise MapperError(
                f"--input-value gives {name!r} the value {value}, but it is {dtype}. Give {least} to {most}."
            )
    return tuple(replace(each, fixed_value=values.get(each.name)) for each in inputs)


def _declared(value: onnx.ValueInfoProto) -> _Dims | None:
    tensor = value.type.tensor_type
    known = tensor.elem_type in onnx.helper.get_all_tensor_dtypes()
    if not known or Operand.of_type(value.name, value.type).dtype == NOT_A_TENSOR:
        raise MapperError(f"input {value.name!r} is not a tensor of a known type. Export the model with tensor inputs.")
    if not tensor.HasField("shape"):
        return None
    dims = [
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param for dim in tensor.shape.dim
    ]
    return tuple(_UNNAMED if isinstance(dim, str) and _is_placeholder(dim, dims) else dim for dim in dims)


def _is_placeholder(symbol: str, dims: Sequence[int | str]) -> bool:
    """Some exporters give all open dimensions one name, which then does not say that they are equal."""
    return symbol.lower() in _PLACEHOLDERS or (symbol == dims[0] and dims.count(symbol) > 1)


def _by_name(shapes: Shapes, declared: Mapping[str, _Dims | None]) -> Shapes:
    if "" in shapes and len(declared) == 1:
        return {next(iter(declared)): tuple(shapes[""])}
    return {name: tuple(shape) for name, shape in shapes.items()}


def _given_symbols(given: Shapes, declared: Mapping[str, _Dims | None]) -> dict[str, int]:
    symbols: dict[str, int] = {}
    for name, shape in given.items():
        if name not in declared:
            known = ", ".join(map(repr, declared))
            raise MapperError(f"--input-shape names {name!r}, which is not an input. The model's inputs are {known}.")
        dims = declared[name]
        if shape != dims and any(size < 1 for size in shape):
            raise MapperError(f"--input-shape gives {name!r} the shape {shape_text(shape)}. Use sizes of at least 1.")
        if dims is None:
            continue
        if len(dims) != len(shape) or any(
            dim != size for dim, size in zip(dims, shape, strict=True) if isinstance(dim, int)
        ):
            raise MapperError(
                f"--input-shape gives {name!r} the shape {shape_text(shape)}, but the model has {shape_text(dims)}. "
                "Change only its open dimensions; use --batch for more samples."
            )
        symbols |= {dim: size for dim, size in zip(dims, shape, strict=True) if isinstance(dim, str)}
    symbols.pop(_UNNAMED, None)
    return symbols


def _closed(dims: _Dims | None, symbols: Mapping[str, int], data: tuple[int, ...] | None) -> _Dims | None:
    if data is not None and data[1:2] == (_ANY_CHANNELS,):
        data = _image_shape(dims, data)
    if dims is None:
        return (1, *data[1:]) if data else data
    closed = [symbols.get(dim, dim) if isinstance(dim, str) else dim for dim in dims]
    if closed and isinstance(closed[0], str):
        closed[0] = 1
    if data is None or len(data) != len(dims) or all(isinstance(dim, int) for dim in closed):
        return tuple(closed)
    if any(dim != size for dim, size in zip(dims[1:], data[1:], strict=True) if isinstance(dim, int)):
        raise MapperError(
            f"the calibration data has shape {shape_text(data)}, but the model takes {shape_text(dims)}. "
            "Save the data in the model's own layout."
        )
    return tuple(size if isinstance(dim, str) else dim for dim, size in zip(closed, data, strict=True))


def _image_shape(dims: _Dims | None, data: tuple[int, ...]) -> tuple[int, ...]:
    count, _, rows, width = data
    first, last = (dims[1], dims[3]) if dims is not None and len(dims) == len(data) else (_UNNAMED, _UNNAMED)
    if last in _COLOURS and first not in _COLOURS:
        return count, rows, width, int(last)
    return count, first if isinstance(first, int) else 3, rows, width


def _refuse_open(closed: Mapping[str, _Dims | None]) -> None:
    still_open = {name: dims for name, dims in closed.items() if dims is None or any(isinstance(d, str) for d in dims)}
    if not still_open:
        return
    causes = "; ".join(f"input {name!r} has an open shape ({shape_text(dims)})" for name, dims in still_open.items())
    flags = " ".join(f"--input-shape {shlex.quote(f'{name}={_example(dims)}')}" for name, dims in still_open.items())
    raise MapperError(f"{causes}. Add {flags} with your own sizes, or give calibration data that shows them.")


def _example(dims: _Dims | None) -> str:
    if dims is None:
        return "1x3x224x224"
    usual = (
        (1, 3, 224, 224)
        if len(dims) == 4 and dims[3] not in _COLOURS
        else (224 if len(dims) == 4 else 128,) * len(dims)
    )
    return shape_text(tuple(size if isinstance(dim, str) else dim for dim, size in zip(dims, usual, strict=True)))
