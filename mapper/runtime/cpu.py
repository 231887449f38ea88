"""A CPU subgraph in onnxruntime."""

from collections.abc import Sequence

import numpy as np

from mapper.errors import MapperError
from mapper.target.arithmetic import Array
from snapshot_format.manifest import CpuStep
from snapshot_format.snapshot import Snapshot


class CpuSession:
    def __init__(self, snapshot: Snapshot, step: CpuStep) -> None:
        from mapper.io.onnx_sessions import session_of_files

        self._step = step
        side_files = {} if step.data is None else {step.data: snapshot.files[step.data]}
        try:
            self._session = session_of_files(snapshot.files[step.model], side_files, threads=0)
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
