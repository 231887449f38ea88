"""`mapper.compile`."""

import os
from pathlib import Path
from typing import Any

import msgspec
import onnx

from mapper.compiler.pipeline import compile_model
from mapper.errors import MapperError
from mapper.options import Options
from mapper.progress import WarningProgress


def compile(model: str | os.PathLike[str] | onnx.ModelProto, **options: Any) -> dict[str, Any]:
    """Writes a snapshot, and returns the summary that `mapper compile --json` prints.

    The keywords are the flags of `mapper compile`, with underscores: `ip`, `output`, `batch`,
    `input_shape={"x": (1, 3, 224, 224)}`, `precision`, `calibration` (a path, or arrays by input
    name), `strategy`, and so on. It reads no variable and no vaisw.ini. Raises MapperError.
    """
    if not isinstance(model, str | os.PathLike | onnx.ModelProto):
        raise MapperError(f"the model is a {type(model).__name__}. Give an ONNX file's path, or a ModelProto.")
    source = model if isinstance(model, onnx.ModelProto) else Path(model)
    summary, _ = compile_model(source, Options().with_values(options), WarningProgress())
    return msgspec.json.decode(msgspec.json.encode(summary), type=dict[str, Any])
