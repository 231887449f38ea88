"""The subgraphs in details.json."""

from snapshot_format.details.graph import StageGraph
from snapshot_format.details.mapping import Mapping
from snapshot_format.record import Record
from snapshot_format.table import Count


class NpuPartition(Record, frozen=True, tag="npu", tag_field="kind"):
    """`inputs` and `outputs` are ONNX names, in the order of each graph's."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    macs: Count
    lowered: StageGraph
    """In float32, a primitive a layer."""
    optimized: StageGraph
    """Fused and quantized, with views."""
    mapping: Mapping


class CpuPartition(Record, frozen=True, tag="cpu", tag_field="kind"):
    """Its nodes are those of `Details.nodes` that name it."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    macs: Count


Partition = NpuPartition | CpuPartition
