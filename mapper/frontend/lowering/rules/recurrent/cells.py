"""What the inputs and attributes of a recurrent node say of each direction's cell."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Final, Literal, NamedTuple

import numpy as np

from mapper.frontend.lowering.builder import Builder
from mapper.frontend.lowering.filters import Filters
from mapper.frontend.lowering.rule import limit
from mapper.frontend.lowering.rules.activations import elu
from mapper.frontend.lowering.rules.matmul import dense
from mapper.frontend.lowering.strided import Strided
from mapper.frontend.model import Array, Node
from mapper.ir.formula import VARIABLE, Formula, apply, binary
from snapshot_format import operators as ops

X, W, R, B, LENGTHS, INITIAL_H, INITIAL_C, PEEPHOLES = range(8)
STEPS, SEQUENCES, FEATURES = range(3)
"""The axes of every value here. A state has length 1 along the first."""
CELLS: Final[dict[str, Literal["lstm", "gru", "rnn"]]] = {"LSTM": "lstm", "GRU": "gru", "RNN": "rnn"}


class _Activation(NamedTuple):
    formula: Callable[[float, float], Formula]
    defaults: tuple[float, ...] = ()
    """Of alpha and beta, as far as it takes them. They are onnxruntime's."""


_ACTIVATIONS: Final = {
    "sigmoid": _Activation(lambda *_: apply("sigmoid", VARIABLE)),
    "tanh": _Activation(lambda *_: apply("tanh", VARIABLE)),
    "relu": _Activation(lambda *_: apply("max", VARIABLE, 0)),
    "softsign": _Activation(lambda *_: VARIABLE / (1 + apply("abs", VARIABLE))),
    "softplus": _Activation(lambda *_: apply("softplus", VARIABLE)),
    "leakyrelu": _Activation(lambda alpha, _: binary("prelu", VARIABLE, alpha), (0.01,)),
    "elu": _Activation(lambda alpha, _: elu(VARIABLE, alpha), (1.0,)),
    "thresholdedrelu": _Activation(
        lambda alpha, _: apply("if_negative", apply("sub", alpha, VARIABLE), VARIABLE, 0), (0.0,)
    ),
    "affine": _Activation(lambda alpha, beta: alpha * VARIABLE + beta, (0.0, 0.0)),
    "scaledtanh": _Activation(lambda alpha, beta: alpha * apply("tanh", beta * VARIABLE), (0.0, 0.0)),
    "hardsigmoid": _Activation(lambda alpha, beta: (alpha * VARIABLE + beta).clamped(0, 1), (0.2, 0.5)),
}
_USUAL_ACTIVATIONS: Final = {"LSTM": ("sigmoid", "tanh", "tanh"), "GRU": ("sigmoid", "tanh"), "RNN": ("tanh",)}


class State(NamedTuple):
    """None stands for zeros, which need no layers."""

    hidden: Strided | None
    memory: Strided | None = None


@dataclass(frozen=True, eq=False)
class Cell:
    node: Node
    direction: int

    @property
    def units(self) -> int:
        return self.node.input(R).shape[-1]

    @property
    def operator(self) -> ops.Recurrent:
        node, count = self.node, len(_USUAL_ACTIVATIONS[self.node.kind])
        functions = list(_activations(node))[self.direction * count :][:count]
        if (bound := node.attribute("clip")) is not None:
            # As in onnxruntime, an LSTM's cell is not clipped on its way out.
            functions[:2] = (VARIABLE.clamped(-bound, bound).then(each.steps()) for each in functions[:2])
        return ops.Recurrent(
            CELLS[node.kind],
            tuple(each.steps() for each in functions),
            couples_gates=bool(node.attribute("input_forget")),
            resets_product=bool(node.attribute("linear_before_reset")),
        )

    @property
    def vectors(self) -> Array:
        """For each gate, an LSTM's peepholes, or the bias that a GRU resets with its product."""
        vectors = np.zeros((self.operator.gates, self.units))
        if (peepholes := self.node.constant(PEEPHOLES)) is not None:
            vectors[:3] = peepholes[self.direction].reshape(3, -1)
        if self.operator.resets_product:
            vectors[2] = self._biases[1, 2]
        return vectors

    def input_sums(self, builder: Builder, sequence: Strided, gates: range) -> Strided:
        """What the input and the biases add to some neighbouring gates, at every step."""
        biases = self._biases.sum(axis=0) - (self.vectors if self.operator.resets_product else 0)
        filters = self.filters(W, gates, biases[gates.start : gates.stop].ravel())
        return dense(builder, sequence, FEATURES, filters, len(gates) * self.units)

    def filters(self, position: int, gates: range, bias: Array | None = None) -> Filters:
        rows = slice(gates.start * self.units, gates.stop * self.units)
        return Filters(self.node.input(position), lambda values: values[self.direction, rows], bias)

    @property
    def _biases(self) -> Array:
        given, shape = self.node.constant(B), (2, self.operator.gates, self.units)
        return np.zeros(shape) if given is None else given[self.direction].reshape(shape).astype(np.float64)


def directions(node: Node) -> int:
    return 2 if node.attribute("direction") == "bidirectional" else 1


def steps_and_sequences(node: Node) -> tuple[int, int]:
    first, second = node.input(X).shape[:2]
    return (second, first) if node.attribute("layout") else (first, second)


def _activation_names(node: Node) -> list[str]:
    given = [name.decode(errors="replace").lower() for name in node.attribute("activations", ())]
    return given or list(_USUAL_ACTIVATIONS[node.kind]) * directions(node)


def _activations(node: Node) -> Iterator[Formula]:
    """Direction after direction. Each takes the next alpha and beta, if it has a use for them."""
    given = [iter(node.attribute(key, ())) for key in ("activation_alpha", "activation_beta")]
    for name in _activation_names(node):
        formula, defaults = _ACTIVATIONS[name]
        alpha, beta, *_ = (*map(next, given[: len(defaults)], defaults), 0.0, 0.0)
        yield formula(alpha, beta)


@limit("each gate needs one of ONNX's activations, and weights that fit it")
def well_formed(node: Node) -> str | None:
    names, count, sequences = _activation_names(node), directions(node), steps_and_sequences(node)[1]
    if len(names) < count * len(_USUAL_ACTIVATIONS[node.kind]) or not set(names) <= set(_ACTIVATIONS):
        return f"it has {', '.join(names)}"
    units = node.attribute("hidden_size", node.input(R).shape[-1])
    sums = Cell(node, 0).operator.gates * units
    state = (sequences, count, units) if node.attribute("layout") else (count, sequences, units)
    shapes = {
        W: (count, sums, node.input(X).shape[-1]), R: (count, sums, units), B: (count, 2 * sums),
        LENGTHS: (sequences,), INITIAL_H: state, INITIAL_C: state, PEEPHOLES: (count, 3 * units),
    }  # fmt: skip
    odd = (each for position, shape in shapes.items() if (each := node.optional(position)) and each.shape != shape)
    return next((f"{each.name!r} has shape {each.shape}" for each in odd), None)
