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
_FATAL_ONLY: Final = 4


def import_onnxruntime() -> Any:
    """The one import of onnxruntime. Its telemetry starts as it loads, unless this variable says no."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime  # noqa: TID251

    return onnxruntime


def session_of_model(model: onnx.ModelProto, threads: int = 1) -> Any:
    """Runs a model exactly as it is written, past protobuf's 2 GB too. 0 threads is one a core."""
    content, side_content = encode_cpu_model(model, _SIDE_FILE)
    return session_of_files(content, {} if side_content is None else {_SIDE_FILE: side_content}, threads)


def session_of_files(content: bytes, side_files: Mapping[str, bytes], threads: int) -> Any:
    if not side_files:
        return _session(content, threads)
    # onnxruntime takes a tensor past 2 GB only from a file, which it maps for as long as the session lives.
    folder = Path(tempfile.mkdtemp(prefix="mapper-"))
    try:
        for name, data in {**side_files, "model": content}.items():
            (folder / name).write_bytes(data)
        session = _session(str(folder / "model"), threads)
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise
    weakref.finalize(session, shutil.rmtree, folder, ignore_errors=True)
    return session


def _session(model: bytes | str, threads: int) -> Any:
    onnxruntime = import_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = _FATAL_ONLY
    options.enable_cpu_mem_arena = options.enable_mem_pattern = False
    # Its rewrites would change the numbers of quantized nodes, and spinning threads would slow the emulator.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"], enable_fallback=False)
