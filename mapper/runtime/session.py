"""A snapshot loaded on an emulated device."""

import contextlib
import functools
import itertools
import math
import numbers
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from concurrent.futures import wait as wait_for
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from mapper.errors import MapperError
from mapper.io.data.executions import check_fixed_value
from mapper.progress import Progress
from mapper.runtime.board import Board, Reservation, Workload
from mapper.runtime.exchange.amd_codes import refuse_int8_in_bf16
from mapper.runtime.exchange.buffers import DdrBuffers
from mapper.runtime.exchange.endpoints import Endpoint, Interface, interface_of
from mapper.runtime.exchange.feeds import FeedReader, TensorFeed
from mapper.runtime.exchange.tensor_group import TensorGroup
from mapper.runtime.exchange.tensors import Tensors
from mapper.runtime.host_graph import HostGraph, InferenceRequest, refuse_overlap
from mapper.runtime.saturation import SaturationWarning
from mapper.runtime.state import StateStore
from mapper.runtime.timing.history import History
from mapper.runtime.timing.meter import Meter
from mapper.runtime.timing.summary import run_summary
from mapper.target.arithmetic import Array
from snapshot_format.snapshot import Snapshot


@dataclass
class _SessionResources:
    """What closing releases. It holds no reference to its session, so collecting that releases it too."""

    board: Board
    reservation: Reservation
    graph: HostGraph
    buffers: DdrBuffers
    on_release: Callable[[], None] | None = None

    def release(self) -> None:
        self.graph.close()
        self.buffers.free_all()
        self.board.leave(self.reservation)
        if self.on_release:
            self.on_release()


class Session(Tensors):
    """Safe across threads: inferences take turns.

    Without an `interface` it runs the whole model as that is declared. Without a `board`, it has a device to itself.
    A decoder's prefill uses the weights and states of its `sibling`, on the same board.
    """

    def __init__(
        self,
        snapshot: Snapshot,
        interface: Interface | None = None,
        board: Board | None = None,
        progress: Progress | None = None,
        sibling: "Session | None" = None,
    ) -> None:
        manifest = snapshot.manifest
        super().__init__(manifest, interface or interface_of(manifest))
        progress = progress or Progress()
        self.saturation = SaturationWarning(manifest.network, progress)
        self._board = board or Board()
        self._reservation = self._board.join(Workload.of(snapshot))
        try:
            shared = sibling._resources.graph if sibling else None
            graph = HostGraph(snapshot, self.interface, self._reservation, self.saturation, shared)
        except BaseException:
            self._board.leave(self._reservation)
            raise
        self._buffers = DdrBuffers(self._reservation.ddr)
        self._resources: _SessionResources = _SessionResources(self._board, self._reservation, graph, self._buffers)
        self._release = weakref.finalize(self, self._resources.release)
        self._last_warning = weakref.finalize(self, self._outputs.usage.warn_of_outputs, progress)
        self._history = History(self._reservation.workload)
        self._summary = functools.partial(run_summary, manifest, self.interface, self._history, graph.unsized_nodes)
        self._lock = threading.Lock()
        self._worker = ThreadPoolExecutor(1, "mapper-runner")
        self._jobs: dict[int, Future[list[Any]]] = {}
        self._job_numbers = itertools.count(1)

    def __call__(self, inputs: object, outputs: object = None) -> list[Any]:
        return self.execute(inputs, outputs)

    run = __call__

    def execute(self, inputs: object, outputs: object = None) -> list[Any]:
        """Runs a batch, or a shorter one, and returns an array for each output.

        Each entry of `inputs` and `outputs` is an array, a physical address, or a list of either with
        one for each execution. A lone entry needs no list round it. An output with no buffer gets a new array.
        """
        return self._infer(self._request(inputs, outputs))

    def execute_async(self, inputs: object, outputs: object = None) -> int:
        """Queues a batch and returns its job's number, for `wait`. Inputs outside DDR are copied first."""
        request = self._request(inputs, outputs)
        request = replace(request, inputs={name: self._detached(feed) for name, feed in request.inputs.items()})
        job = next(self._job_numbers)
        try:
            self._jobs[job] = self._worker.submit(self._infer, request)
        except RuntimeError:
            raise _closed() from None
        return job

    def wait(self, job: int, timeout: float | None = None) -> list[Any]:
        """A job's outputs, once. After `timeout` seconds it raises TimeoutError, and the job goes on.

        A negative timeout is none, as in VART, and so is an infinite one.
        """
        future = self._jobs.get(job)
        if future is None:
            raise MapperError(f"there is no job {job!r}. Wait once for each number that execute_async returned.")
        if timeout is not None and (not isinstance(timeout, numbers.Real) or math.isnan(timeout)):
            raise MapperError(f"the timeout {timeout!r} is not a number. Give seconds, or None.")
        future.exception(float(timeout) if timeout is not None and 0 <= timeout < threading.TIMEOUT_MAX else None)
        self._jobs.pop(job, None)
        return future.result()

    @property
    def state_names(self) -> list[str]:
        """The inputs that are kept between calls, and so are not among `input_names`."""
        return [state.input for state in self.interface.states]

    def reset_state(self) -> None:
        """Puts zeros in every state that an output updates."""
        with self._states() as states:
            states.reset()

    def get_state(self, name: str) -> Array:
        """A copy of what the next call will get, in the model's form."""
        with self._states() as states:
            return states.get(name)

    def set_state(self, name: str, values: Any) -> None:
        with self._states() as states:
            states.set(name, values)

    @contextlib.contextmanager
    def _states(self) -> Iterator[StateStore]:
        """Once the queued jobs are done, which would else see the change in their midst."""
        wait_for(list(self._jobs.values()))
        with self._lock:
            self._check_open()
            yield self._resources.graph.states

    def malloc_buffer(self, ddr: int, size: int) -> Array:
        """`size` zero bytes in one of the IP's DDR memories, as an array of uint8."""
        memories = self.manifest.target.ddr_memories
        if not (isinstance(ddr, numbers.Integral) and isinstance(size, numbers.Integral)):
            raise MapperError(f"malloc_buffer got {ddr!r} and {size!r}. Give a memory's number and a size in bytes.")
        if not 0 <= ddr < memories:
            raise MapperError(f"{self.ip} has no DDR memory {ddr}. Choose one from 0 to {memories - 1}.")
        self._check_open()
        return self._buffers.allocate(int(ddr), int(size))

    def alloc_ddr_bufs(self) -> list[Array]:
        """For each input, zeros in DDR with the native shape and type of a batch. Each is freed with its array."""
        self._check_open()
        self._note_amd_member()
        return [self._new_in_ddr(each, self.manifest.executions) for each in self.interface.inputs]

    def free_buffer(self, buffer: Array | int) -> None:
        """Takes the array that `malloc_buffer` returned, or its address. Closing frees what is left."""
        self._buffers.free(buffer)

    def get_physical_addr(self, buffer: Array) -> int:
        """The address of a buffer from `malloc_buffer`, or of a contiguous part of one."""
        return self._buffers.address_of(buffer)

    @property
    def latency_ms(self) -> float:
        """The simulated NPU time of a batch, while every runner that has used the device keeps it busy."""
        return self._history.latency_ms(self._board.active_workloads(self._reservation))

    @property
    def alone_latency_ms(self) -> float:
        """The same, with the device to itself."""
        return self._reservation.workload.alone_ms

    @property
    def whole_graph_ms(self) -> float | None:
        """A board's estimated time for the slowest inference so far, with its host's work. None before the first."""
        with self._lock:
            return next((row.max_ms for row in self._history.rows()), None)

    def summary(self) -> str:
        """The run summary so far."""
        with self._lock:
            return self._summary()

    def close(self) -> None:
        """Finishes queued jobs, then frees the IP and the DDR."""
        self._worker.shutdown()
        with self._lock:
            self._release()
        self._last_warning()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    @property
    def is_open(self) -> bool:
        return self._release.alive

    def _check_open(self) -> None:
        if not self.is_open:
            raise _closed()

    def _request(self, inputs: object, outputs: object) -> InferenceRequest:
        self._check_open()
        output_group = replace(self._outputs)  # Another thread may set its form meanwhile.
        reader = FeedReader(self._inputs, self.manifest.executions, self._buffers)
        feeds = _by_name(self.input_names, reader.read(inputs))
        counts = {name: len(feed.arrays) for name, feed in feeds.items()}
        if len(set(counts.values())) > 1:
            raise MapperError(f"the inputs hold unequal numbers of executions: {counts}. Give each the same number.")
        executions = max(counts.values(), default=self.manifest.executions)
        forms = {each.value.name: output_group.form(each) for each in output_group.endpoints}
        buffers = self._output_buffers(output_group, outputs, executions)
        request = InferenceRequest(
            executions, feeds, forms | {name: feed.form for name, feed in buffers.items()}, buffers
        )
        if buffers:
            refuse_overlap(request)
        for endpoint in self.interface.inputs:
            _check_values(endpoint, feeds[endpoint.value.name])
        self._refuse_amd_codes(request)
        return request

    def _output_buffers(self, group: TensorGroup, outputs: object, executions: int) -> dict[str, TensorFeed]:
        reader = FeedReader(group, self.manifest.executions, self._buffers)
        buffers = {} if outputs is None else _by_name(self.output_names, reader.read(outputs))
        for name, feed in buffers.items():
            if len(feed.arrays) < executions:
                raise MapperError(
                    f"the buffer for output {name!r} is too short. Give room for {executions} executions."
                )
        if group.zero_copy:
            fresh = [
                self._new_in_ddr(each, executions) if each.port and each.value.name not in buffers else None
                for each in group.endpoints
            ]
            buffers |= _by_name(self.output_names, reader.read(fresh))
        return buffers

    def _new_in_ddr(self, endpoint: Endpoint, executions: int) -> Array:
        dtype = np.dtype(np.uint16) if endpoint.is_bf16("native") else endpoint.dtype("native")
        return self._buffers.allocate_array(endpoint.batch_shape("native", executions) or (), dtype)

    def _refuse_amd_codes(self, request: InferenceRequest) -> None:
        for port in self._inputs.converted_ports():
            feed = request.inputs[port.value]
            if feed.form != "model":
                if port.type.dtype == "bf16":
                    refuse_int8_in_bf16(port, feed.arrays)
                self._inputs.usage.check_input(port, feed.arrays)
            elif self._inputs.quantized is None:
                self._inputs.usage.check_values(port, feed.arrays)
        for port in self._outputs.converted_ports():
            if request.forms[port.value] != "model":
                self._outputs.usage.check_output(port)

    def _detached(self, feed: TensorFeed) -> TensorFeed:
        in_ddr = self._reservation.ddr.address_of
        return TensorFeed(feed.form, tuple(array.copy() if in_ddr(array) is None else array for array in feed.arrays))

    def _infer(self, request: InferenceRequest) -> list[Any]:
        with self._lock:
            self._check_open()
            self._board.activate(self._reservation)
            meter = Meter(self.manifest.target.device.host, self.interface.own_ports)
            with meter.on("Runner"):
                results = self._resources.graph.run(request, meter)
                outputs = [self._result(each, results[each.value.name], request) for each in self.interface.outputs]
            samples = request.executions * self.manifest.samples_per_execution
            self._history.add(samples, self._board.active_workloads(self._reservation), meter)
        return outputs

    def _result(self, endpoint: Endpoint, arrays: tuple[Array, ...], request: InferenceRequest) -> Any:
        buffer = request.buffers.get(endpoint.value.name)
        if buffer is not None:
            return buffer.first(request.executions)
        if endpoint.value.shape is None:
            return arrays[0] if self.manifest.executions == 1 else list(arrays)
        form = request.forms[endpoint.value.name]
        joined = arrays[0] if self.manifest.executions == 1 else np.concatenate(list(map(np.atleast_1d, arrays)))
        result = np.array(endpoint.from_model_layout(joined, form), order="C")
        if endpoint.port and endpoint.is_bf16(form):
            if self._returns_bf16_as_bits:
                return result.view(np.uint16)
            self._outputs.usage.gave_bfloat16(endpoint.port)
        return result


def _check_values(endpoint: Endpoint, feed: TensorFeed) -> None:
    for array in feed.arrays:
        check_fixed_value(endpoint.value, array)
    if endpoint.value.must_be_finite:
        arrays = map(endpoint.from_native, feed.arrays) if feed.form == "native" else feed.arrays
        if not all(np.isfinite(array).all() for array in arrays):
            raise MapperError(
                f"input {endpoint.value.name!r} holds NaN or infinity, which the NPU's masks do not hide. "
                "Put zeros in the masked places."
            )


def _by_name(names: Sequence[str], feeds: Sequence[TensorFeed | None]) -> dict[str, TensorFeed]:
    return {name: feed for name, feed in zip(names, feeds, strict=True) if feed is not None}


def _closed() -> MapperError:
    return MapperError("this runner is closed. Open a new one.")
