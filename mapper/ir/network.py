"""A whole model after partitioning: NPU and CPU subgraphs that pass named values on the host."""

from dataclasses import dataclass

import onnx

from mapper.ir.graph import Graph
from snapshot_format.layout import HostLayout
from snapshot_format.manifest import OperatorWork
from snapshot_format.state import Decoder, State


@dataclass(frozen=True)
class Value:
    """A host tensor of one execution, under its ONNX name. `dtype` is numpy's name for its type."""

    name: str
    shape: tuple[int, ...] | None
    """None where it depends on the data."""
    dtype: str
    must_be_finite: bool = False
    """A model's input that a mask multiplies on the NPU, which would not hide NaN or infinity."""
    fixed_value: int | None = None
    """Of every element of a model's input that was compiled as a constant."""


@dataclass(frozen=True)
class Port:
    """Where a host value enters or leaves an NPU subgraph.

    The host quantizes or dequantizes a float value. An integer value that the model has already
    quantized (`holds_codes`) passes as it is.
    """

    value: Value
    tensor: str
    layout: HostLayout
    holds_codes: bool = False


@dataclass(frozen=True, eq=False)
class NpuSubgraph:
    """The ports are in the order of the graph's inputs and outputs."""

    graph: Graph
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]


@dataclass(frozen=True)
class CpuFallback:
    name: str
    op_type: str
    reason: str
    failsafe: bool = False
    """It lowers, but could not be placed."""


@dataclass(frozen=True, eq=False)
class CpuSubgraph:
    """A self-contained model for one execution; its inputs and outputs are host values."""

    model: onnx.ModelProto
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    nodes: tuple[CpuFallback, ...]
    work: OperatorWork


@dataclass(frozen=True)
class SourceNode:
    """A node of the user's model, for reports. Names are unique; constants are left out."""

    name: str
    op_type: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    output_shapes: tuple[tuple[int, ...] | None, ...]
    macs: int
    step: int | None
    """Indexes `Network.steps`; None if the node folded away."""
    uncounted_reason: str | None = None
    """Why `macs` may not be all of its MACs."""


@dataclass(frozen=True, eq=False)
class Network:
    """`steps` run in order, and between them make every output that is not also an input."""

    name: str
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    steps: tuple[NpuSubgraph | CpuSubgraph, ...]
    nodes: tuple[SourceNode, ...]
    macs_total: int
    macs_npu: int
    """Both for one sample."""
    model_batch: int = 1
    """The batch that the model is fixed at, which is the default."""
    samples_per_execution: int = 1
    """`model_batch` where an operator mixes the samples, so that they could not be cut apart."""
    states: tuple[State, ...] = ()
    state_outputs: int = 0
    """How many of the outputs, at their end, serve only to update the states."""
    decoder: Decoder | None = None

    @property
    def results(self) -> tuple[Value, ...]:
        """The outputs that the application gets."""
        return self.outputs[: len(self.outputs) - self.state_outputs]

    @property
    def npu_subgraphs(self) -> tuple[NpuSubgraph, ...]:
        return tuple(step for step in self.steps if isinstance(step, NpuSubgraph))

    @property
    def cpu_subgraphs(self) -> tuple[CpuSubgraph, ...]:
        return tuple(step for step in self.steps if isinstance(step, CpuSubgraph))
