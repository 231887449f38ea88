"""A CPU subgraph in onnxruntime."""

from collections.abc import Sequence
from typing import Final

import numpy as np

from mapper.errors import MapperError
from mapper.machine.arithmetic import Array
from snapshot_format.manifest import CpuStep
from snapshot_format.snapshot import Snapshot

_FATAL_ONLY: Final = 4


class CpuSubgraph:
    def __init__(self, snapshot: Snapshot, step: CpuStep) -> None:
        from mapper.io.onnx_sessions import import_onnxruntime, session_of_files

        onnxruntime = import_onnxruntime()
        self._step = step
        options = onnxruntime.SessionOptions()
        options.log_severity_level = _FATAL_ONLY
        # Its rewrites would change the numbers of quantized nodes, and spinning threads would slow the emulator.
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        side_files = {} if step.data is None else {step.data: snapshot.files[step.data]}
        try:
            self._session = session_of_files(snapshot.files[step.model], side_files, options)
        except Exception as error:  # onnxruntime's errors have no base of their own
            raise MapperError(
                f"onnxruntime cannot load the CPU subgraph {step.model}: {error}. "
                "Upgrade onnxruntime, or compile the model again."
            ) from None

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        """One execution."""
        feeds = {name: np.asarray(array, order="C") for name, array in zip(self._step.inputs, inputs, strict=True)}
        try:
            return list(self._session.run(list(self._step.outputs), feeds))
        except Exception as error:
            raise MapperError(
                f"the CPU subgraph {self._step.model} failed on this input: {error}. "
                "Check that the input's values are ones that the model takes."
            ) from None
