"""A recurrent cell, run through all of its steps in one call."""

import numpy as np

from mapper.machine.kernels.call import KernelCall
from mapper.machine.kernels.conv import bf16_values
from mapper.machine.kernels.rounding import finish_real
from mapper.target.arithmetic import Array, decode, encode
from snapshot_format.expression import evaluate
from snapshot_format.numbers import BF16, CHANNELS, ROWS, WIDTH
from snapshot_format.operators import Recurrent


def recurrent(call: KernelCall, operator: Recurrent) -> Array:
    box = call.box
    sums, weights, state, *running = (_values(call, position) for position in range(len(call.operands)))
    cell = _Cell(operator, weights[:, :, 0])
    # An operand that is constant has one sample, which serves them all.
    state = np.broadcast_to(state, (box.n1 - box.n0, *state.shape[1:]))
    current, rows = state.swapaxes(0, 1), []
    for step in range(sums.shape[1]):
        following = cell.step(sums[:, step], current)
        current = np.where(running[0][:, step] >= 0.5, following, current) if running else following
        rows.append(current[0])
    values = np.stack([*rows, *current[1:]], axis=1)
    return finish_real(values[:, box.h0 : box.h1, :, box.c0 : box.c1], call.stage)


def _values(call: KernelCall, position: int) -> Array:
    operand = call.operands[position]
    shape, number_type = operand.tensor.shape, operand.tensor.type
    width = (0, 1) if shape[WIDTH] == 1 else (call.box.w0, call.box.w1)
    codes = operand.read(call.box, (0, shape[ROWS]), width, (0, shape[CHANNELS]))
    return bf16_values(codes, number_type) if position == 1 else decode(codes, number_type, np.float64)


class _Cell:
    """Its values are (samples, width, channels)."""

    def __init__(self, operator: Recurrent, weights: Array) -> None:
        self._operator = operator
        self._matrices = np.split(weights[:, :-1], operator.gates, axis=-1)
        self._vectors = np.split(weights[:, -1:], operator.gates, axis=-1)

    def step(self, sums: Array, state: Array) -> Array:
        given, hidden = np.split(sums, self._operator.gates, axis=-1), state[0]
        if self._operator.cell == "rnn":
            return np.stack([self._activate(0, given[0] + self._product(0, hidden))])
        if self._operator.cell == "gru":
            return np.stack([self._gru(given, hidden)])
        return np.stack(self._lstm(given, hidden, state[1]))

    def _gru(self, given: list[Array], hidden: Array) -> Array:
        update, reset = (self._activate(0, given[gate] + self._product(gate, hidden)) for gate in (0, 1))
        if self._operator.resets_product:
            recalled = reset * (self._product(2, hidden) + self._vectors[2])
        else:
            recalled = self._product(2, reset * hidden)
        candidate = self._activate(1, given[2] + recalled)
        following: Array = candidate + update * (hidden - candidate)
        return following

    def _lstm(self, given: list[Array], hidden: Array, memory: Array) -> tuple[Array, Array]:
        def gate(index: int, seen: Array) -> Array:
            return self._activate(0, given[index] + self._product(index, hidden) + self._vectors[index] * seen)

        entry = gate(0, memory)
        kept = 1 - entry if self._operator.couples_gates else gate(2, memory)
        memory = kept * memory + entry * self._activate(1, given[3] + self._product(3, hidden))
        return gate(1, memory) * self._activate(2, memory), memory

    def _product(self, gate: int, hidden: Array) -> Array:
        products: Array = decode(encode(hidden, BF16), BF16, np.float64) @ self._matrices[gate]
        # Adding zero drops the sign of a zero sum, which BLAS leaves to the shapes.
        return products + 0.0

    def _activate(self, which: int, values: Array) -> Array:
        return evaluate(self._operator.activations[which], values)
