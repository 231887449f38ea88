"""The recurrent primitive as a Scan, which unlike ONNX's own cells takes any activation."""

from collections.abc import Callable, Sequence

from onnx import TensorProto, helper

from mapper.quantize.onnx_export.writer import OnnxWriter
from snapshot_format.expression import Step
from snapshot_format.numbers import Shape
from snapshot_format.operators import Recurrent

WriteSteps = Callable[[OnnxWriter, tuple[Step, ...], str], str]


def write_recurrent(
    writer: OnnxWriter, operator: Recurrent, operands: Sequence[str], shape: Shape, write_steps: WriteSteps
) -> str:
    _, width, units = shape

    def by_row(value: str) -> str:
        return writer.transpose(writer.node("Squeeze", value, writer.integers([0])), (1, 2, 0))

    def row(value: str, index: int) -> str:
        return writer.node("Gather", value, writer.integers(index))

    sums, weights, state, *running = map(by_row, operands)
    matrix = writer.reshape(writer.slice(weights, 0, 0, units), [units, -1])
    body = OnnxWriter()
    body.names, body.scope = writer.names, f"{writer.scope}/step"
    cell = _Cell(operator, body, write_steps, units)
    cell.matrices, cell.vectors = (cell.by_gate(writer, each) for each in (matrix, row(weights, units)))
    inputs = [body.names.fresh(f"{body.scope}/input") for _ in range(operator.states + 1 + len(running))]
    before = inputs[: operator.states]
    after = cell.step(cell.by_gate(body, inputs[operator.states]), *before)
    if running:
        stopped = body.node("Less", inputs[-1], body.constant(0.5))
        after = [body.node("Where", stopped, old, new) for old, new in zip(before, after, strict=True)]
    outputs = [body.node("Identity", each) for each in (*after, after[0])]
    body.graph.input.extend(helper.make_tensor_value_info(name, TensorProto.FLOAT, (width, None)) for name in inputs)
    body.graph.output.extend(helper.make_tensor_value_info(name, TensorProto.FLOAT, (width, units)) for name in outputs)
    initial = [row(state, index) for index in range(operator.states)]
    writer.node("Scan", *initial, sums, *running, body=body.graph, num_scan_inputs=1 + len(running))
    results = writer.graph.node[-1].output
    results.extend(writer.names.fresh(f"{writer.scope}/Scan") for _ in after)
    memory = [writer.node("Unsqueeze", each, writer.integers([0])) for each in results[1:-1]]
    rows = writer.node("Concat", results[-1], *memory, axis=0)
    return writer.node("Unsqueeze", writer.transpose(rows, (2, 0, 1)), writer.integers([0]))


class _Cell:
    """Writes one step, on (width, channels) values."""

    def __init__(self, operator: Recurrent, body: OnnxWriter, write_steps: WriteSteps, units: int) -> None:
        self._operator, self._body, self._write_steps, self._units = operator, body, write_steps, units
        self.matrices: list[str] = []
        self.vectors: list[str] = []

    def by_gate(self, writer: OnnxWriter, value: str) -> list[str]:
        starts = range(0, self._operator.gates * self._units, self._units)
        return [writer.slice(value, 1, start, start + self._units) for start in starts]

    def step(self, given: Sequence[str], hidden: str, memory: str = "") -> list[str]:
        node = self._body.node

        def gate(index: int, activation: int, seen: str = hidden, *more: str) -> str:
            return self._activate(
                activation, node("Sum", given[index], node("MatMul", seen, self.matrices[index]), *more)
            )

        if self._operator.cell == "rnn":
            return [gate(0, 0)]
        if self._operator.cell == "gru":
            if self._operator.resets_product:
                recalled = node("Add", node("MatMul", hidden, self.matrices[2]), self.vectors[2])
                candidate = self._activate(1, node("Add", given[2], node("Mul", gate(1, 0), recalled)))
            else:
                candidate = gate(2, 1, node("Mul", gate(1, 0), hidden))
            return [node("Add", candidate, node("Mul", gate(0, 0), node("Sub", hidden, candidate)))]

        def peeping(index: int, seen: str) -> str:
            return gate(index, 0, hidden, node("Mul", self.vectors[index], seen))

        entry = peeping(0, memory)
        kept = node("Sub", self._body.constant(1), entry) if self._operator.couples_gates else peeping(2, memory)
        memory = node("Add", node("Mul", kept, memory), node("Mul", entry, gate(3, 1)))
        return [node("Mul", peeping(1, memory), self._activate(2, memory)), memory]

    def _activate(self, which: int, value: str) -> str:
        return self._write_steps(self._body, self._operator.activations[which], value)
