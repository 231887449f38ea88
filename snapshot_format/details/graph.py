"""The graphs in details.json: the ONNX model, and an NPU subgraph's primitives at one stage."""

from snapshot_format.layer import Arithmetic
from snapshot_format.numbers import DType, Shape
from snapshot_format.record import Record
from snapshot_format.table import Count, Counts


class OnnxNode(Record, frozen=True):
    """Names are unique. A node feeds those that have one of its `outputs` among their `inputs`."""

    name: str
    op_type: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    output_shapes: tuple[Counts | None, ...]
    macs: Count
    partition: Count | None
    """Indexes `Details.partitions`; null if the node folded away."""
    cpu_reason: str | None
    failsafe: bool
    """It lowers to primitives, but runs on the CPU because it could not be placed."""


class GraphTensor(Record, frozen=True):
    name: str
    shape: Shape
    """Rows, width and channels of one sample."""
    dtype: DType
    scale: float
    zero_point: int
    size_bytes: Count
    constant: bool


class GraphStage(Record, frozen=True):
    """A primitive. A layer's stages run in one kernel: any prologues, its main primitive, and those behind that."""

    kind: str
    """conv, matmul, pool, elementwise, lookup, reduce, softmax, normalize, resize, move or concat."""
    function: str
    """What it computes, in a word or two: `depthwise conv`, `max pool`, `add`."""
    arithmetic: Arithmetic
    result: DType
    parameters: dict[str, str]


class GraphLayer(Record, frozen=True):
    name: str
    stages: tuple[GraphStage, ...]
    inputs: Counts
    output: Count
    """These index `StageGraph.tensors`."""
    nodes: Counts
    """Indexes `Details.nodes`. Layers of different stages correspond where they share a node."""
    macs: Count
    """Of one sample."""


class GraphView(Record, frozen=True):
    """A Concat or Slice that addressing does: whoever reads `tensor` reads parts of `sources`."""

    tensor: Count
    sources: Counts
    nodes: Counts


class StageGraph(Record, frozen=True):
    text: str
    """The IR as text."""
    tensors: tuple[GraphTensor, ...]
    layers: tuple[GraphLayer, ...]
    views: tuple[GraphView, ...]
    inputs: Counts
    outputs: Counts
