"""The rule: each direction runs forward over its sequences, in the recurrent kernel or step by step."""

import itertools
from collections.abc import Sequence
from typing import Final

import numpy as np

from mapper.frontend.lowering.builder import Builder, Source, literal
from mapper.frontend.lowering.layout import Layout
from mapper.frontend.lowering.rule import limit, one_of, rule
from mapper.frontend.lowering.rules.activations import lookup
from mapper.frontend.lowering.rules.arithmetic import elementwise
from mapper.frontend.lowering.rules.joining import concat
from mapper.frontend.lowering.rules.recurrent.cells import (
    CELLS,
    FEATURES,
    INITIAL_C,
    INITIAL_H,
    LENGTHS,
    STEPS,
    Cell,
    R,
    State,
    X,
    directions,
    steps_and_sequences,
    well_formed,
)
from mapper.frontend.lowering.rules.recurrent.unrolled import unrolled
from mapper.frontend.lowering.strided import Strided
from mapper.frontend.model import Node, Operand
from mapper.ir.sizes import MAX_FOOTPRINT_ELEMENTS
from snapshot_format.numbers import ceil_div

_FEW_STEPS: Final = 3
"""So many can run in INT8, and cost little more than the kernel and the layers around it."""
_STEP_LAYERS: Final = {"LSTM": 4, "GRU": 3, "RNN": 1}
_MAX_CALL_SUMS: Final = 32 * 1024
_MAX_CALL_STEPS: Final = 256
"""Of one sequence in one layer. Its sums must fit a memory tile beside the weights."""
_MAX_BYTE: Final = 255


def _takes_kernel(node: Node) -> bool:
    _, sums, units = node.input(R).shape
    return steps_and_sequences(node)[0] > _FEW_STEPS and sums * (units + 1) <= MAX_FOOTPRINT_ELEMENTS


def _kernel_calls(node: Node) -> int:
    return ceil_div(steps_and_sequences(node)[0], min(_MAX_CALL_SUMS // node.input(R).shape[1], _MAX_CALL_STEPS))


def step_layers(node: Node) -> int:
    """The layers of a recurrent node that grow in number with its steps."""
    each_way = _kernel_calls(node) if _takes_kernel(node) else steps_and_sequences(node)[0] * _STEP_LAYERS[node.kind]
    return directions(node) * each_way


def _by_step(builder: Builder, source: Source) -> Strided:
    """With a row for each step, so that any run of steps is a plain slice."""
    layout = Layout.of_axes(source.shape, [0], [1], [2])
    return layout.view(builder.arrange(source, layout))


def _steps_first(builder: Builder, node: Node, operand: Operand) -> Source:
    source = builder.source(operand)
    return source.transposed((1, 0, 2)) if node.attribute("layout") else source


def _initial(builder: Builder, cell: Cell, position: int) -> Strided | None:
    operand = cell.node.optional(position)
    if operand is None or (operand.data is not None and not operand.data.any()):
        return None
    states = _by_step(builder, _steps_first(builder, cell.node, operand))
    return builder.slice(states, STEPS, range(cell.direction, cell.direction + 1))


def _running(builder: Builder, node: Node) -> Strided | None:
    """1 at the steps that each sequence has, and 0 at the others."""
    lengths, (steps, sequences) = node.optional(LENGTHS), steps_and_sequences(node)
    times = np.arange(steps).reshape(-1, 1, 1)
    if lengths is None or (lengths.data is not None and (lengths.data == steps).all()):
        return None
    if lengths.data is not None:
        return _by_step(builder, literal(times < lengths.data.reshape(-1, 1)))
    left = elementwise(builder, "sub", builder.reshape(builder.view(lengths), (1, sequences, 1)), literal(times))
    return _by_step(builder, lookup(builder, left, minimum=0.0, maximum=1.0))


def _in_kernel(
    builder: Builder, cell: Cell, sequence: Strided, state: State, running: Strided | None
) -> tuple[Strided, State]:
    """A long sequence takes several layers, which share their weights and hand the state on."""
    operator, (steps, sequences, _) = cell.operator, sequence.shape
    sums = _by_step(builder, cell.input_sums(builder, sequence, range(operator.gates)))
    matrix = np.vstack([cell.node.input(R).values[cell.direction].T, cell.vectors.ravel()])
    weights, zeros = builder.constant(matrix[:, None]), literal(np.zeros((1, sequences, cell.units)))
    parts: Sequence[Source] = [each or zeros for each in state[: operator.states]]
    carried = concat(builder, parts, STEPS) if any(state) else literal(np.zeros((len(parts), *zeros.shape[1:])))
    calls = _kernel_calls(cell.node)
    history = []
    for start, stop in itertools.pairwise(steps * call // calls for call in range(calls + 1)):
        given, *masks = (builder.slice(each, STEPS, range(start, stop)) for each in (sums, running) if each)
        first, *others = (_by_step(builder, each).tensor for each in (given, carried, *masks))
        rows = stop - start + operator.states - 1
        layout = Layout.of_axes((rows, sequences, cell.units), [0], [1], [2])
        result = layout.view(builder.emit(operator, [first, weights, *others], layout.tensor_shape))
        history.append(builder.slice(result, STEPS, range(stop - start)))
        carried = builder.slice(result, STEPS, range(rows - operator.states, rows))
    last = (builder.slice(result, STEPS, range(row, row + 1)) for row in range(rows - operator.states, rows))
    return concat(builder, history, STEPS), State(*last)


def _direction(builder: Builder, cell: Cell, running: Strided | None) -> list[Strided | None]:
    """Its part of each of the node's outputs."""
    node, steps = cell.node, steps_and_sequences(cell.node)[0]
    order = range(steps)[:: -1 if cell.direction or node.attribute("direction") == "reverse" else 1]

    def ordered(view: Strided) -> Strided:
        return _by_step(builder, builder.slice(view, STEPS, order))

    source = _steps_first(builder, node, node.input(X))
    sequence = ordered(source if isinstance(source, Strided) else _by_step(builder, source))
    run = _in_kernel if _takes_kernel(node) else unrolled
    state = State(_initial(builder, cell, INITIAL_H), _initial(builder, cell, INITIAL_C))
    history, state = run(builder, cell, sequence, state, running and ordered(running))
    history = builder.slice(history, STEPS, order)
    if running is None:
        return [history, *state]
    # onnxruntime gives zeros past a sequence's end, and for the state of an empty one.
    started = builder.slice(running, STEPS, range(1))
    last = (each and elementwise(builder, "mul", each, started) for each in state)
    return [elementwise(builder, "mul", history, running), *last]


@limit(f"sequence_lens must be constant for over {_MAX_BYTE} steps")
def _lengths_fit_bytes(node: Node) -> str | None:
    lengths, steps = node.optional(LENGTHS), steps_and_sequences(node)[0]
    return f"it has {steps}" if lengths and not lengths.is_constant and steps > _MAX_BYTE else None


@rule(
    *CELLS,
    becomes=f"A convolution over all steps, then the recurrent kernel in BF16. Up to {_FEW_STEPS} steps, and larger "
    "cells, take up to 4 layers a step instead",
    limits=[
        one_of("direction", "forward", "reverse", "bidirectional"),
        well_formed,
        _lengths_fit_bytes,
    ],
    data_inputs=(X, LENGTHS, INITIAL_H, INITIAL_C),
)
def _recurrent(builder: Builder, node: Node) -> list[Strided]:
    running, by_sequence = _running(builder, node), node.attribute("layout")
    parts = zip(*(_direction(builder, Cell(node, each), running) for each in range(directions(node))), strict=True)
    results = []
    for position, (name, views) in enumerate(zip(node.proto.output, parts, strict=False)):
        if name and position:
            last = concat(builder, list(filter(None, views)), STEPS)
            results.append(last.transposed((1, 0, 2)) if by_sequence else last)
        elif name:
            side_by_side = concat(builder, list(filter(None, views)), FEATURES)
            whole = builder.reshape(side_by_side, (*steps_and_sequences(node), len(views), node.input(R).shape[-1]))
            results.append(whole.transposed((1, 0, 2, 3) if by_sequence else (0, 2, 1, 3)))
    return results
