"""Running a stream of executions through a session, a batch at a time."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from mapper.io.data.executions import Execution
from mapper.runtime.exchange.endpoints import Endpoint
from mapper.runtime.session import Session
from mapper.target.arithmetic import Array


@dataclass(frozen=True)
class IoMode:
    """How tensors pass to and from the session. Converting to and from it is done outside the inference."""

    in_native: bool = False
    out_native: bool = False
    zero_copy: bool = False
    """Native tensors lie in buffers in DDR."""


_PLAIN = IoMode()


def run_all(session: Session, executions: Iterable[Execution], io_mode: IoMode = _PLAIN) -> Iterator[Execution]:
    """Each execution's outputs, in the model's own types and layout."""
    return itertools.chain.from_iterable(run_batches(session, executions, io_mode))


def run_batches(
    session: Session, executions: Iterable[Execution], io_mode: IoMode = _PLAIN
) -> Iterator[list[Execution]]:
    inputs, outputs = session.interface.inputs, session.interface.outputs
    in_native = io_mode.in_native or (io_mode.zero_copy and any(each.port for each in inputs))
    out_native = io_mode.out_native or (io_mode.zero_copy and any(each.port for each in outputs))
    session.set_input_native(in_native)
    session.set_output_native(out_native)
    sources, targets = ([_in_ddr(session, each, io_mode) for each in ends] for ends in (inputs, outputs))
    stream = iter(executions)
    try:
        while batch := list(itertools.islice(stream, session.manifest.executions)):
            given = [
                _input(session, endpoint, arrays, buffers, in_native)
                for endpoint, arrays, buffers in zip(inputs, zip(*batch, strict=True), sources, strict=True)
            ]
            results = session.execute(given, [buffers or None for buffers in targets])
            columns = [
                _output(session, each, result, out_native) for each, result in zip(outputs, results, strict=True)
            ]
            yield [tuple(column[index] for column in columns) for index in range(len(batch))]
    finally:
        if session.is_open:
            for buffer in itertools.chain(*sources, *targets):
                session.free_buffer(buffer)


def _in_ddr(session: Session, endpoint: Endpoint, io_mode: IoMode) -> list[Array]:
    """A native buffer for each execution, spread over the IP's memories; none unless copying is to be spared."""
    port, memories = endpoint.port, session.manifest.target.ddr_memories
    if port is None or not io_mode.zero_copy:
        return []
    buffers = (session.malloc_buffer(index % memories, port.size_bytes) for index in range(session.manifest.executions))
    return [buffer.view(endpoint.dtype("native")).reshape(1, *port.native_shape) for buffer in buffers]


def _input(
    session: Session, endpoint: Endpoint, arrays: Sequence[Array], buffers: list[Array], native: bool
) -> list[Array]:
    if native and endpoint.port:
        for array in arrays:
            session.saturation.check(array, endpoint.port)
    given = [endpoint.as_native(array) if native else array for array in arrays]
    for buffer, array in zip(buffers, given, strict=False):
        buffer[...] = array
    return buffers[: len(given)] or given


def _output(session: Session, endpoint: Endpoint, result: Array | list[Array], native: bool) -> list[Array]:
    shape = endpoint.shape("native" if native else "model")
    if isinstance(result, list):
        arrays = [np.array(each) for each in result]
    elif shape is None or session.manifest.executions == 1:
        arrays = [result]
    else:
        arrays = list(result.reshape(-1 if result.size else session.manifest.executions, *shape))
    return [endpoint.from_native(array) if native else np.asarray(array) for array in arrays]
