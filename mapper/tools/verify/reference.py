"""The user's model in onnxruntime, with no step of the compiler between."""

import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Final

import numpy as np

from mapper.errors import MapperError
from mapper.frontend import read_model
from mapper.io.data import Execution, ImageSettings
from mapper.io.onnx_sessions import session_of_model
from snapshot_format.manifest import Manifest

_FLOATS: Final = {"tensor(float)": np.float32, "tensor(float16)": np.float16, "tensor(double)": np.float64}


class Reference:
    def __init__(self, model: Path, manifest: Manifest) -> None:
        proto = read_model(model)
        self._model, self._manifest = model, manifest
        try:
            self._session = session_of_model(proto, threads=0)
        except Exception as error:  # onnxruntime's errors have no base of their own.
            raise MapperError(f"onnxruntime cannot load {model}: {error}. Give a model that it runs.") from error
        self._check_names("inputs", self._session.get_inputs(), manifest.inputs)
        fed_back = {state.output for state in manifest.states}
        self._check_names(
            "outputs", (each for each in self._session.get_outputs() if each.name not in fed_back), manifest.outputs
        )
        self.coding = ImageSettings.recorded(manifest.images).coding if manifest.images else None
        self._images = {each.name: each for each in self._session.get_inputs() if self._takes_pixels(each)}
        self.executions_per_run = self._executions_per_run()
        """Above 1 for a model fixed at a batch that the compiler cut into samples."""

    @property
    def input_shapes(self) -> dict[str, tuple[int, ...]]:
        """As the model itself has them."""
        shapes = {}
        for each in self._manifest.inputs:
            shape = (each.shape[0] * self.executions_per_run, *each.shape[1:]) if each.shape else ()
            if self.coding and each.name in self._images:
                sides = [*shape[:3]]
                sides.insert(1 if self._has_channels_first(self._images[each.name]) else 3, self.coding.colours)
                shape = tuple(sides)
            shapes[each.name] = shape
        return shapes

    def _takes_pixels(self, declared: Any) -> bool:
        value = self._manifest.values()[declared.name]
        return self.coding is not None and self.coding.is_taken_by(value) and declared.type in _FLOATS

    def _has_channels_first(self, declared: Any) -> bool:
        """Its sides may be open."""
        assert self.coding
        return bool(self.coding.channel_axis(declared.shape) != 3)

    def run_all(self, executions: Iterable[Execution]) -> Iterator[Execution]:
        stream, size = iter(executions), self.executions_per_run
        while group := list(itertools.islice(stream, size)):
            if size == 1:
                yield self._run(group[0])
                continue
            padded = group + group[-1:] * (size - len(group))
            outputs = self._run(tuple(np.concatenate(arrays) for arrays in zip(*padded, strict=True)))
            parts = [np.split(each, size) for each in outputs]
            yield from (tuple(each[index] for each in parts) for index in range(len(group)))

    def _run(self, inputs: Execution) -> Execution:
        feeds = {value.name: array for value, array in zip(self._manifest.inputs, inputs, strict=True)}
        for name, declared in self._images.items():
            assert self.coding
            floats = self.coding.to_floats(feeds[name], self._has_channels_first(declared))
            feeds[name] = floats.astype(_FLOATS[declared.type])
        try:
            outputs = self._session.run([each.name for each in self._manifest.outputs], feeds)
        except Exception as error:
            raise MapperError(
                f"onnxruntime cannot run {self._model} on this data: {error}. "
                "Give the model that the snapshot was compiled from, and --inputs that it accepts."
            ) from error
        return tuple(np.asarray(each) for each in outputs)

    def _check_names(self, role: str, declared: Iterable[Any], compiled: Iterable[Any]) -> None:
        theirs, ours = (sorted({each.name for each in values}) for values in (declared, compiled))
        if theirs != ours:
            raise MapperError(
                f"{self._model} has the {role} {theirs}, but the snapshot has {ours}. "
                "Give the model that the snapshot was compiled from."
            )

    def _executions_per_run(self) -> int:
        shapes = {each.name: each.shape for each in self._manifest.inputs}
        for declared in self._session.get_inputs():
            compiled = shapes[declared.name]
            if (
                declared.shape
                and compiled
                and isinstance(declared.shape[0], int)
                and declared.shape[0] > compiled[0] > 0
            ):
                return declared.shape[0] // compiled[0]
        return 1
