"""What a session keeps between calls: in DDR, where the NPU updates it in place, or else on the host."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mapper.errors import MapperError
from mapper.io.user_files import suggestion
from mapper.machine.ddr import Ddr
from mapper.runtime import native
from mapper.runtime.exchange.endpoints import Endpoint
from mapper.runtime.exchange.feeds import TensorFeed
from mapper.target.arithmetic import Array, storage_dtype
from snapshot_format.manifest import HostValue, Manifest, NpuPort
from snapshot_format.numbers import ROWS
from snapshot_format.state import State
from snapshot_format.state.updates import next_value

Values = Mapping[str, TensorFeed]


class _OnHost:
    """One execution's state, in the model's form."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.array = np.zeros(endpoint.value.shape or (), endpoint.dtype("model"))

    def get(self) -> Array:
        return self.array.copy()

    def set(self, values: Array) -> None:
        self.array = values.copy()

    def advance(self, state: State, update: Array, positions: Array | None) -> None:
        self.array = next_value(state, self.array, update, positions)


class _InDdr:
    """One execution's state: a window on a run of rows. The NPU writes inside the window, or just behind it."""

    def __init__(self, endpoint: Endpoint, port: NpuPort, spare_rows: int, ddr: Ddr, memory: int) -> None:
        self._endpoint, self._rows, self._first = endpoint, port.shape[ROWS], 0
        size_bytes = port.size_bytes // self._rows * (self._rows + spare_rows)
        self.address = ddr.allocate(memory, size_bytes)
        self._all = (
            ddr.view(self.address, size_bytes).view(storage_dtype(port.type)).reshape(-1, *port.native_shape[1:])
        )
        self.set(np.zeros(endpoint.value.shape or (), endpoint.dtype("model")))

    @property
    def array(self) -> Array:
        return self._all[self._first : self._first + self._rows]

    def get(self) -> Array:
        return self._endpoint.from_native(self.array[None].copy())

    def set(self, values: Array) -> None:
        self._first = 0
        self.array[...] = self._endpoint.as_native(values)[0]

    def make_room(self, rows: int) -> None:
        if self._first + self._rows + rows > len(self._all):
            self._all[: self._rows], self._first = self.array.copy(), 0

    def target(self, state: State, rows: int, positions: Array | None) -> Array:
        """Where the NPU is to write the update."""
        if positions is not None:
            places = positions.ravel()
            if not np.array_equal(places, np.arange(self._rows)[max(places[0], 0) :][:rows]):
                raise MapperError(
                    f"the state {state.input!r} cannot take rows at {places.tolist()}. "
                    f"Give positions that follow one another, from 0 to {self._rows - 1}."
                )
            return self.array[places[0] : places[0] + rows]
        if state.kind == "replaced":
            return self._all[self._rows - self._first :][:rows]
        return self._all[self._first + self._rows :][:rows]

    def advance(self, state: State, rows: int) -> None:
        if state.kind == "replaced":
            self._first = self._rows - self._first
        elif state.kind == "appended":
            self._first += rows


class StateStore:
    """A copy of each state for each execution of a batch. All start as zeros, but those that are only held.

    The methods for a call take its `states`, since a decoder's prefill updates the same ones by other values.
    """

    def __init__(self, manifest: Manifest, states: Sequence[State], ddr: Ddr) -> None:
        self._ddr, self._states = ddr, {state.input: state for state in states}
        self._unset = {state.input for state in states if state.kind == "held"}
        self._values = manifest.values()
        self._copies: dict[str, list[_InDdr | _OnHost]] = {name: [] for name in self._states}
        ports = {port.value: port for step in manifest.npu_steps for port in (*step.inputs, *step.outputs)}
        numbers = {port.value: number for step in manifest.npu_steps for number, port in enumerate(step.inputs)}
        try:
            for state in states:
                for index in range(manifest.executions):
                    memory = (numbers.get(state.input, 0) + index) % manifest.target.ddr_memories
                    self._copies[state.input].append(self._copy(state, ports, memory))
        except BaseException:
            self.close()
            raise

    def _copy(self, state: State, ports: Mapping[str, NpuPort], memory: int) -> _InDdr | _OnHost:
        value, port = self._values[state.input], ports.get(state.input)
        if port is None or not port.resident:
            return _OnHost(Endpoint(value, None))
        moves = state.update is not None and state.positions is None
        spare_rows = max(port.shape[ROWS], ports[state.update or ""].shape[ROWS]) if moves else 0
        return _InDdr(Endpoint(value, port), port, spare_rows, self._ddr, memory)

    def close(self) -> None:
        while self._copies:
            for copy in self._copies.popitem()[1]:
                if isinstance(copy, _InDdr):
                    self._ddr.free(copy.address)

    def reset(self) -> None:
        for name, state in self._states.items():
            for copy in self._copies[name] if state.kind != "held" else ():
                copy.set(np.zeros(self._values[name].shape or (), native.host_dtype(self._values[name])))

    def get(self, name: str) -> Array:
        arrays = [copy.get() for copy in self._named(name)]
        return arrays[0] if len(arrays) == 1 else np.concatenate([np.atleast_1d(each) for each in arrays])

    def set(self, name: str, given: Any) -> None:
        copies, value, values = self._named(name), self._values[name], np.asarray(given)
        shape, dtype = Endpoint(value, None).batch_shape("model", len(copies)), native.host_dtype(value)
        if values.shape != shape or not np.can_cast(values.dtype, dtype, "same_kind"):
            raise MapperError(
                f"the state {name!r} got {values.dtype} of shape {values.shape}. Give {dtype} of {shape}."
            )
        if value.must_be_finite and not np.isfinite(values).all():
            raise MapperError(f"the state {name!r} got NaN or infinity, which masks do not hide. Put zeros there.")
        for copy, part in zip(copies, values.astype(dtype).reshape(len(copies), *value.shape or ()), strict=True):
            copy.set(np.asarray(part))
        self._unset.discard(name)

    def feeds(self, states: Sequence[State], made: Mapping[str, HostValue], executions: int) -> dict[str, TensorFeed]:
        """Before a call. A window that must move does so now, since the call reads it at the address given here."""
        for name in sorted(self._unset)[:1]:
            raise MapperError(f"the state {name!r} has no value yet. Give it one with set_state.")
        for state in (each for each in states if each.kind == "appended"):
            for copy in self._copies[state.input][:executions]:
                if isinstance(copy, _InDdr):
                    copy.make_room(_new_rows(state, made))
        return {
            name: TensorFeed(
                "native" if self._is_in_ddr(name) else "model", tuple(each.array for each in copies[:executions])
            )
            for name, copies in self._copies.items()
        }

    def wanted(self, states: Sequence[State]) -> list[str]:
        """The values that the host needs for an update."""
        return [
            name
            for state in states
            for name in state.needs
            if name == state.positions or not self._is_in_ddr(state.input)
        ]

    def target(self, state: State, port: NpuPort, values: Values, executions: int) -> TensorFeed:
        copies = (each for each in self._copies[state.input][:executions] if isinstance(each, _InDdr))
        places = (each.target(state, port.shape[ROWS], _positions(state, values, i)) for i, each in enumerate(copies))
        return TensorFeed("native", tuple(places))

    def advance(self, states: Sequence[State], made: Mapping[str, HostValue], values: Values, executions: int) -> None:
        """After a call that has succeeded. `made` describes its values."""
        for state in (each for each in states if each.update):
            for index, copy in enumerate(self._copies[state.input][:executions]):
                if isinstance(copy, _OnHost):
                    copy.advance(state, values[state.update or ""].arrays[index], _positions(state, values, index))
                else:
                    copy.advance(state, _new_rows(state, made))

    def _is_in_ddr(self, name: str) -> bool:
        return isinstance(self._copies[name][0], _InDdr)

    def _named(self, name: str) -> list[_InDdr | _OnHost]:
        if name not in self._copies:
            cure = "Choose one of state_names." if self._copies else "Declare it with --state when compiling."
            raise MapperError(f"there is no state {name!r}.{suggestion(str(name), self._copies)} {cure}")
        return self._copies[name]


def _new_rows(state: State, made: Mapping[str, HostValue]) -> int:
    return (made[state.update or ""].shape or ())[state.axis] if state.takes_rows else 0


def _positions(state: State, values: Values, execution: int) -> Array | None:
    return None if state.positions is None else values[state.positions].arrays[execution]
