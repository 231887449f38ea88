"""A cell as a few layers for each step: for a few steps, or for weights that no one column can hold."""

import functools

from mapper.frontend.lowering.builder import Builder, Source, literal
from mapper.frontend.lowering.rules.activations import lookup
from mapper.frontend.lowering.rules.arithmetic import elementwise
from mapper.frontend.lowering.rules.joining import concat
from mapper.frontend.lowering.rules.matmul import dense
from mapper.frontend.lowering.rules.recurrent.cells import FEATURES, STEPS, Cell, R, State
from mapper.frontend.lowering.strided import Strided
from mapper.frontend.model import Array
from mapper.ir.formula import VARIABLE


def unrolled(
    builder: Builder, cell: Cell, sequence: Strided, state: State, running: Strided | None
) -> tuple[Strided, State]:
    """The hidden state after each step, and the last state."""
    steps, history = _Steps(builder, cell, sequence), []
    for time in range(sequence.shape[STEPS]):
        following = steps.after(time, state)
        if running is not None:
            share = builder.slice(running, STEPS, range(time, time + 1))
            following = State(
                *(new and steps.blend(share, new, old) for new, old in zip(following, state, strict=True))
            )
        state = following
        assert state.hidden is not None
        history.append(state.hidden)
    return concat(builder, history, STEPS), state


class _Steps:
    """The gates are grouped so that fusion makes 4 layers of an LSTM's step, 3 of a GRU's and 1 of an RNN's."""

    def __init__(self, builder: Builder, cell: Cell, sequence: Strided) -> None:
        self._builder, self._cell, self._operator, self._vectors = builder, cell, cell.operator, cell.vectors
        self._input_sums = functools.cache(functools.partial(cell.input_sums, builder, sequence))

    def after(self, time: int, state: State) -> State:
        if self._operator.cell == "rnn":
            return State(self._activate(0, self._sums(range(1), time, state.hidden)))
        return self._lstm(time, state) if self._operator.cell == "lstm" else State(self._gru(time, state.hidden))

    def blend(self, share: Strided, first: Source | None, second: Strided | None) -> Strided:
        """`share` of the first, and the rest of the second."""
        first = first or literal(0.0)
        if second is None:
            return self._times(first, share)
        return self._plus(self._times(elementwise(self._builder, "sub", first, second), share), second)

    def _lstm(self, time: int, state: State) -> State:
        """ONNX orders the gates as input, output, forget and candidate."""
        sums, peeps = self._sums(range(3), time, state.hidden), self._vectors.any()
        gates = sums if peeps else self._activate(0, sums)

        def gate(index: int, seen: Strided | None) -> Strided:
            part = self._part(gates, index)
            if not peeps:
                return part
            return self._activate(0, self._plus(seen and self._times(seen, literal(self._vectors[index])), part))

        entry = gate(0, state.memory)
        candidate = self._activate(1, self._sums(range(3, 4), time, state.hidden))
        if self._operator.couples_gates:
            memory = self.blend(entry, candidate, state.memory)
        else:
            entering = self._times(candidate, entry)
            memory = self._plus(state.memory and self._times(state.memory, gate(2, state.memory)), entering)
        return State(self._times(self._activate(2, memory), gate(1, memory)), memory)

    def _gru(self, time: int, hidden: Strided | None) -> Strided:
        """ONNX orders the gates as update, reset and candidate."""
        gates, last = self._activate(0, self._sums(range(2), time, hidden)), range(2, 3)
        update, reset = self._part(gates, 0), self._part(gates, 1)
        if self._operator.resets_product:
            recalled = self._product(last, hidden, self._vectors[2]) or literal(self._vectors[2])
            sums = self._plus(self._times(recalled, reset), self._given(last, time))
        else:
            sums = self._sums(last, time, hidden and self._times(hidden, reset))
        return self.blend(update, hidden, self._activate(1, sums))

    def _sums(self, gates: range, time: int, hidden: Strided | None) -> Strided:
        given = self._given(gates, time)
        return self._plus(self._product(gates, hidden), given)

    def _given(self, gates: range, time: int) -> Strided:
        return self._builder.slice(self._input_sums(gates), STEPS, range(time, time + 1))

    def _product(self, gates: range, hidden: Strided | None, bias: Array | None = None) -> Strided | None:
        filters = self._cell.filters(R, gates, bias)
        return hidden and dense(self._builder, hidden, FEATURES, filters, len(gates) * self._cell.units)

    def _part(self, gates: Strided, index: int) -> Strided:
        return self._builder.slice(gates, FEATURES, range(index * self._cell.units, (index + 1) * self._cell.units))

    def _activate(self, which: int, sums: Strided) -> Strided:
        return lookup(self._builder, sums, VARIABLE.then(self._operator.activations[which]))

    def _times(self, first: Source, second: Source) -> Strided:
        return elementwise(self._builder, "mul", first, second)

    def _plus(self, first: Strided | None, second: Strided) -> Strided:
        return second if first is None else elementwise(self._builder, "add", first, second)
