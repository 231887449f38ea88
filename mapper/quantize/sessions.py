"""onnxruntime sessions that run a model exactly as it is written."""

from pathlib import Path
from typing import Any

import onnx

from mapper.io.onnx_sessions import import_onnxruntime, session_of_model

FATAL_ONLY = 4


def plain_session(model: onnx.ModelProto | Path, threads: int = 1) -> Any:
    """0 threads is one a core. Optimisations are off: their INT8 kernels saturate on some processors."""
    onnxruntime = import_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = FATAL_ONLY
    options.enable_cpu_mem_arena = False
    options.enable_mem_pattern = False
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    if isinstance(model, Path):
        return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"], enable_fallback=False)
    return session_of_model(model, options)
