"""Importing onnxruntime, and opening a model of any size in it."""

import os
import shutil
import tempfile
import weakref
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Final

import onnx

from snapshot_format.files.cpu_model import encode_cpu_model

_SIDE_FILE: Final = "tensors.data"


def import_onnxruntime() -> Any:
    """The one import of onnxruntime. Its telemetry starts as it loads, unless this variable says no."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime  # noqa: TID251

    return onnxruntime


def session_of_model(model: onnx.ModelProto, options: Any) -> Any:
    """Past protobuf's 2 GB too. `options` are onnxruntime's SessionOptions."""
    content, side_content = encode_cpu_model(model, _SIDE_FILE)
    return session_of_files(content, {} if side_content is None else {_SIDE_FILE: side_content}, options)


def session_of_files(content: bytes, side_files: Mapping[str, bytes], options: Any) -> Any:
    if not side_files:
        return _session(content, options)
    # onnxruntime takes a tensor past 2 GB only from a file, which it maps for as long as the session lives.
    folder = Path(tempfile.mkdtemp(prefix="mapper-"))
    try:
        for name, data in {**side_files, "model": content}.items():
            (folder / name).write_bytes(data)
        session = _session(str(folder / "model"), options)
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise
    weakref.finalize(session, shutil.rmtree, folder, ignore_errors=True)
    return session


def _session(model: bytes | str, options: Any) -> Any:
    onnxruntime = import_onnxruntime()
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"], enable_fallback=False)
