"""The subgraphs in details.json."""

from snapshot_format.details.graph import StageGraph
from snapshot_format.details.mapping import Mapping
from snapshot_format.manifest import Exchange
from snapshot_format.record import Record
from snapshot_format.summary import HostTime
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
    host_times: dict[Exchange, HostTime] | None = None
    """The host's work before and after it. Over all partitions it adds up to the summary's. Null in older files."""


class CpuPartition(Record, frozen=True, tag="cpu", tag_field="kind"):
    """Its nodes are those of `Details.nodes` that name it."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    macs: Count
    host_times: dict[Exchange, HostTime] | None = None


Partition = NpuPartition | CpuPartition
