"""Runs a snapshot's steps for one batch: quantize, reorder, copy, NPU and CPU subgraphs, and back."""

import contextlib
import itertools
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from mapper.errors import MapperError
from mapper.machine.checker import judge
from mapper.machine.emulator import Emulator
from mapper.runtime import native
from mapper.runtime.board import Reservation
from mapper.runtime.cpu import CpuSession
from mapper.runtime.exchange.endpoints import Form, Interface
from mapper.runtime.exchange.feeds import TensorFeed
from mapper.runtime.saturation import SaturationWarning
from mapper.runtime.state import StateStore
from mapper.runtime.timing.meter import Meter
from mapper.target.arithmetic import Array, storage_dtype
from mapper.target.host import snapshot_steps
from snapshot_format.files.encoding import damaged
from snapshot_format.manifest import CpuStep, Exchange, NpuPort, NpuStep, step_inputs
from snapshot_format.numbers import WORD_BYTES
from snapshot_format.snapshot import Snapshot

_Held = dict[str, TensorFeed]
"""The values that a later step or the application still needs, by name."""
_Results = dict[str, tuple[Array, ...]]


@dataclass(frozen=True)
class InferenceRequest:
    """One batch. Each mapping is by value name."""

    executions: int
    inputs: Mapping[str, TensorFeed]
    forms: Mapping[str, Form]
    """The form in which each output is wanted."""
    buffers: Mapping[str, TensorFeed]
    """Where the application wants outputs written."""


class HostGraph:
    def __init__(
        self,
        snapshot: Snapshot,
        interface: Interface,
        reservation: Reservation,
        saturation: SaturationWarning,
        sibling: "HostGraph | None" = None,
    ) -> None:
        """With a `sibling`, which must stay open, it uses that one's weights and states."""
        self._reservation = reservation
        self._saturation = saturation
        self._steps = interface.steps
        self._values = snapshot.manifest.values()
        self._last_consumer = {name: index for index, step in enumerate(self._steps) for name in step_inputs(step)}
        self._cpu = {step: CpuSession(snapshot, step) for step in self._steps if isinstance(step, CpuStep)}
        own = zip(snapshot.manifest.steps, snapshot_steps(snapshot), strict=True)
        self._work = {
            step: full.work for step, full in own if step in self._cpu and isinstance(full, CpuStep) and full.work
        }
        self.unsized_nodes = sum(work.unsized_nodes for work in self._work.values())
        self._npu: dict[NpuStep, Emulator] = {}
        self._own_states = interface.states
        self._updated_in_place = {state.update: state for state in interface.states}
        self.states: StateStore = (
            sibling.states if sibling else StateStore(snapshot.manifest, interface.states, reservation.ddr)
        )
        self._for_states = set(self.states.wanted(interface.states))
        self._owns_states = sibling is None
        lenders = {step.weights: emulator for step, emulator in sibling._npu.items()} if sibling else {}
        try:
            for step, program in zip(snapshot.manifest.npu_steps, snapshot.programs, strict=True):
                verdict = judge(program, reservation.workload.target)
                for fault in verdict.faults[:1]:
                    raise damaged(step.program, f"it is not legal on its IP: {fault}")
                self._npu[step] = Emulator(
                    program,
                    snapshot.weights(step),
                    reservation.workload.target,
                    reservation.ddr,
                    verdict=verdict,
                    lender=lenders.get(step.weights),
                )
        except MapperError:
            self.close()
            raise

    def close(self) -> None:
        for emulator in self._npu.values():
            emulator.close()
        self._cpu.clear()
        if self._owns_states:
            self.states.close()

    def run(self, request: InferenceRequest, meter: Meter) -> _Results:
        """Each output's arrays: the application's buffers where it gave any."""
        held = {**request.inputs, **self.states.feeds(self._own_states, self._values, request.executions)}
        results: _Results = {}
        for index, step in enumerate(self._steps):
            meter.call()
            if isinstance(step, NpuStep):
                self._run_npu(step, request, held, results, meter)
            else:
                meter.cpu(self._work[step], request.executions)
                with meter.on("onnxruntime"):
                    self._run_cpu(step, request.executions, held)
            for name in step_inputs(step):
                if self._last_consumer[name] == index and name not in request.forms and name not in self._for_states:
                    held.pop(name, None)
        self.states.advance(self._own_states, self._values, held, request.executions)
        for name in request.forms:
            arrays = results[name] if name in results else held[name].arrays
            results[name] = _fill(request.buffers[name], arrays) if name in request.buffers else arrays
        return results

    def _run_cpu(self, step: CpuStep, executions: int, held: _Held) -> None:
        made = [self._cpu[step].run([held[name].arrays[index] for name in step.inputs]) for index in range(executions)]
        for name, arrays in zip(step.outputs, zip(*made, strict=True), strict=True):
            shape = self._values[name].shape
            for array in arrays:
                if shape is not None and np.shape(array) != shape:
                    raise MapperError(
                        f"{name!r} has the shape {np.shape(array)} on this input, and was compiled as {shape}. "
                        "Compile the model again, with calibration data like this input."
                    )
            held[name] = TensorFeed("model", arrays)

    def _run_npu(self, step: NpuStep, request: InferenceRequest, held: _Held, results: _Results, meter: Meter) -> None:
        executions = range(request.executions)
        with contextlib.ExitStack() as staging:
            sources = [
                [self._stage_input(port, held[port.value], index, staging, meter) for port in step.inputs]
                for index in executions
            ]
            buffers = [self._buffer(port, request, held) for port in step.outputs]
            in_place = [
                [self._in_place(port, buffer, index) for port, buffer in zip(step.outputs, buffers, strict=True)]
                for index in executions
            ]
            targets = [
                [
                    address or self._stage(port, index, staging)
                    for port, address in zip(step.outputs, in_place[index], strict=True)
                ]
                for index in executions
            ]
            with meter.on("emulator"), self._reservation.ip_lock:
                self._npu[step].run(sources, targets)
            for position, port in enumerate(step.outputs):
                codes = [self._view(port, targets[index][position]) for index in executions]
                kept = [in_place[index][position] is not None for index in executions]
                self._collect_output(port, codes, kept, request, held, results, meter)

    def _buffer(self, port: NpuPort, request: InferenceRequest, held: _Held) -> TensorFeed | None:
        if port.resident and port.value in self._updated_in_place:
            return self.states.target(self._updated_in_place[port.value], port, held, request.executions)
        return request.buffers.get(port.value)

    def _stage_input(
        self, port: NpuPort, feed: TensorFeed, index: int, staging: contextlib.ExitStack, meter: Meter
    ) -> int:
        """The DDR address of one execution's input."""
        address = self._in_place(port, feed, index)
        meter.input(port, _exchange(feed.form, address is not None))
        if address:
            return address
        array = feed.arrays[index]
        if feed.form == "model" and not port.holds_codes:
            array = native.quantize(array, port)
            self._saturation.check(feed.arrays[index], port)
        if feed.form != "native" and not native.is_native_layout(port):
            array = native.to_native(array, port)
        address = self._stage(port, index, staging)
        self._view(port, address).reshape(array.shape)[...] = array
        return address

    def _collect_output(
        self,
        port: NpuPort,
        arrays: list[Array],
        in_place: list[bool],
        request: InferenceRequest,
        held: _Held,
        results: _Results,
        meter: Meter,
    ) -> None:
        """Takes an output from DDR as far towards the model's form as anything needs it."""
        value, wanted = self._values[port.value], request.forms.get(port.value)
        assert value.shape is not None
        is_read = port.value in self._last_consumer or port.value in self._for_states
        for is_in_place in in_place:
            meter.output(port, "float" if is_read else _exchange(wanted or "native", is_in_place or wanted is None))
        if wanted is None and not is_read:
            return
        for index in range(len(arrays)):
            if not in_place[index]:
                arrays[index] = arrays[index].copy()
        if wanted == "native":
            results[port.value] = tuple(array[None] for array in arrays)
            if not is_read:
                return
        if native.is_native_layout(port):
            arrays = [array.reshape(value.shape) for array in arrays]
        else:
            arrays = [native.from_native(array, port, value.shape) for array in arrays]
        if wanted == "quantized":
            results[port.value] = tuple(arrays)
            if not is_read:
                return
        if not port.holds_codes:
            arrays = [native.unquantize(array, port, native.host_dtype(value)) for array in arrays]
        held[port.value] = TensorFeed("model", tuple(arrays))

    def _in_place(self, port: NpuPort, feed: TensorFeed | None, index: int) -> int | None:
        """The address of an application's buffer that the NPU can use as it is."""
        if feed is None or feed.form == "model" or (feed.form == "quantized" and not native.is_native_layout(port)):
            return None
        address = self._reservation.ddr.address_of(feed.arrays[index])
        return address if address is not None and address % WORD_BYTES == 0 else None

    def _stage(self, port: NpuPort, index: int, staging: contextlib.ExitStack) -> int:
        address = self._reservation.ddr.allocate(
            index % self._reservation.workload.target.ddr_memories, port.size_bytes
        )
        staging.callback(self._reservation.ddr.free, address)
        return address

    def _view(self, port: NpuPort, address: int) -> Array:
        return (
            self._reservation.ddr.view(address, port.size_bytes)
            .view(storage_dtype(port.type))
            .reshape(port.native_shape)
        )


def refuse_overlap(request: InferenceRequest) -> None:
    """The NPU writes outputs while it still reads inputs, so no output may share bytes with another tensor."""
    spans = sorted(
        (*np.lib.array_utils.byte_bounds(array), is_output, name)
        for is_output, feeds in ((False, request.inputs), (True, request.buffers))
        for name, feed in feeds.items()
        for array in feed.arrays
        if array.size and array.flags.c_contiguous
    )
    for position, (_, end, is_output, name) in enumerate(spans):
        for start, _, other_is_output, other in itertools.islice(spans, position + 1, None):
            if start >= end:
                break
            if is_output or other_is_output:
                raise MapperError(f"the buffers of {name!r} and {other!r} overlap. Give each output its own.")


def _exchange(form: Form, is_in_place: bool) -> Exchange:
    return "zero-copy" if is_in_place else "float" if form == "model" else form


def _fill(buffers: TensorFeed, arrays: tuple[Array, ...]) -> tuple[Array, ...]:
    for buffer, array in zip(buffers.arrays, arrays, strict=False):
        if not np.may_share_memory(buffer, array):
            buffer[...] = array
    return buffers.arrays[: len(arrays)]
