"""The networks that a table of timings names."""

from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from mapper.compiler import pipeline
from mapper.errors import MapperError
from mapper.frontend import Model
from mapper.frontend.onnx.reading import open_model
from mapper.ir.network import Network
from mapper.options import Options
from mapper.progress import Progress
from mapper.tools.calibrate.timings import Subject


class TimedNetworks:
    """Each is lowered and quantized once."""

    def __init__(self, rows: Sequence[Subject], folder: Path, shapes: Mapping[str, tuple[int, ...]]) -> None:
        if missing := next((path for row in rows if not (path := folder / row.file_name).is_file()), None):
            raise MapperError(f"there is no model {missing}. Correct its row, or give its folder with --models.")
        self._folder, self._shapes = folder, shapes
        self._known: dict[tuple[str, str, tuple[str, ...]], Network] = {}

    def of(self, row: Subject, first_cpu_nodes: tuple[str, ...] = ()) -> Network:
        key = row.model, row.precision, first_cpu_nodes
        if key not in self._known:
            try:
                self._known[key] = self._prepare(row, first_cpu_nodes)
            except MapperError as error:
                raise MapperError(f"{row.model}: {error}") from None
        if row.batch % (samples := self._known[key].samples_per_execution):
            raise MapperError(f"{row.model} takes {samples} samples at a time. Give its rows a multiple as batch.")
        return self._known[key]

    def _prepare(self, row: Subject, first_cpu_nodes: Sequence[str]) -> Network:
        path = self._folder / row.file_name
        # Models often share their inputs' names, and only one with an open shape needs it given.
        open_names = {
            value.name
            for value in (open_model(path)[0].graph.input if self._shapes else ())
            if any(dimension.dim_value < 1 for dimension in value.type.tensor_type.shape.dim[1:])
        }
        own_shapes = {name: shape for name, shape in self._shapes.items() if name in open_names}
        # The board's partition is a fact of the row, and must not follow the costs that are being fitted.
        options = Options(
            precision="int8" if row.precision == "int8" else "bf16", input_shape=own_shapes, partition="npu"
        )
        model = pipeline.load(path, options, Progress())
        on_cpu = dict.fromkeys(_nodes_from(model, first_cpu_nodes), "the board ran it there")
        return pipeline.prepare(model, options, row.target, Progress(), on_cpu).quantized.network


def _nodes_from(model: Model, patterns: Sequence[str]) -> list[str]:
    """Those whose name or operator matches, and all that follow from them."""
    first: set[str] = set()
    for pattern in patterns:
        matching = {node.name for node in model.nodes if pattern == node.op_type or fnmatchcase(node.name, pattern)}
        if not matching:
            raise MapperError(f"no node has the name or operator {pattern!r}. Correct first_cpu_nodes.")
        first |= matching
    names, made = [], set[str]()
    for node in model.nodes:
        if node.name in first or not made.isdisjoint(node.reads):
            names.append(node.name)
            made.update(each.name for each in node.outputs)
    return names
