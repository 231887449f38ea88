"""A CPU subgraph's ONNX file, and the side file that lets it pass protobuf's 2 GB."""

from collections.abc import Iterator
from typing import Final

import onnx
from google.protobuf.message import DecodeError, Message

from snapshot_format.manifest import CpuStep

INLINE_BYTES: Final = 1 << 30
"""A model whose initializers exceed this keeps the large ones in the side file."""

_LARGE_TENSOR_BYTES: Final = 1024
_SHARED_TENSOR_BYTES: Final = 1 << 20
_ALIGNMENT_BYTES: Final = 64


def encode_cpu_model(model: onnx.ModelProto, data_name: str, shares: bool = False) -> tuple[bytes, bytes | None]:
    """The model's file, and the content of `data_name` if it needs one, or has tables that it `shares` with another."""
    sizes = [len(tensor.raw_data) for tensor in model.graph.initializer]
    least_bytes = _SHARED_TENSOR_BYTES if sum(sizes) <= INLINE_BYTES else _LARGE_TENSOR_BYTES
    if sum(sizes) <= INLINE_BYTES and not (shares and max(sizes, default=0) >= least_bytes):
        return model.SerializeToString(deterministic=True), None
    light = onnx.ModelProto()
    light.CopyFrom(model)
    pieces: list[bytes] = []
    offset = 0
    for tensor, size in zip(light.graph.initializer, sizes, strict=True):
        if size >= least_bytes:
            pieces += [tensor.raw_data, bytes(-size % _ALIGNMENT_BYTES)]
            onnx.external_data_helper.set_external_data(tensor, data_name, offset, size)
            tensor.ClearField("raw_data")
            offset += size + len(pieces[-1])
    return light.SerializeToString(deterministic=True), b"".join(pieces)


def cpu_model_fault(step: CpuStep, data: bytes) -> str | None:
    """Why a stored model is not its step's, or reaches outside the snapshot."""
    try:
        model = onnx.ModelProto.FromString(data)
    except DecodeError:
        return "it is not an ONNX model"
    if not set(step.outputs) <= {output.name for output in model.graph.output}:
        return "it lacks an output that the manifest gives it"
    # Only the main graph's initializers are ever stored apart.
    for tensor in model.graph.initializer:
        if _is_external(tensor) and _locations(tensor) != [step.data]:
            return f"its tensor {tensor.name!r} names a file that is not in the snapshot"
    del model.graph.initializer[:]
    for tensor in _tensors(model):
        if _is_external(tensor):
            return f"its tensor {tensor.name!r} names a file that is not in the snapshot"
    return None


def _is_external(tensor: onnx.TensorProto) -> bool:
    return tensor.data_location == onnx.TensorProto.EXTERNAL


def _locations(tensor: onnx.TensorProto) -> list[str]:
    return [entry.value for entry in tensor.external_data if entry.key == "location"]


def _tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    """Every tensor, however deep in attributes, branches or functions."""
    waiting: list[Message] = [model]
    while waiting:
        message = waiting.pop()
        if isinstance(message, onnx.TensorProto):
            yield message
            continue
        for field, content in message.ListFields():
            if field.message_type is not None:
                waiting.extend([content] if isinstance(content, Message) else content)
