"""What the reports are built from."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from msgspec.structs import replace

from mapper.codegen.weights import WeightsLayout
from mapper.io.data import ImageSettings
from mapper.ir.graph import Graph
from mapper.ir.network import CpuSubgraph, Network, Port
from mapper.machine.timeline import Timeline
from mapper.placement import Plan, SearchPoint
from mapper.quantize.settings import Quantized
from mapper.report.leanings import leanings_of
from mapper.report.runs import ProgramRuns
from mapper.report.timeline_runs import program_runs
from snapshot_format.layout import NativeFormat, native_format
from snapshot_format.manifest import CpuStep, Exchange, NpuPort, NpuStep, Precision, Step
from snapshot_format.program import Program
from snapshot_format.state.residence import resident_values
from snapshot_format.target import Leanings, Target


@dataclass(frozen=True, eq=False)
class MappedSubgraph:
    graph: Graph
    plan: Plan
    program: Program
    weights_layout: WeightsLayout
    timeline: Timeline
    lower_bound_cycles: float
    data_parallel_cycles: float
    history: tuple[SearchPoint, ...]
    output_formats: tuple[NativeFormat, ...]
    interrupted: bool
    """Ctrl-C stopped the search."""

    def weights(self, shared: bytes | None = None) -> bytes:
        """`shared` is a file of the same sizes, which holds another program's weights too."""
        return self.weights_layout.pack(self.graph, shared)


@dataclass(frozen=True, eq=False)
class Compiled:
    """`lowered` is the network before fusion, with the same steps. `mapped` has one entry an NPU subgraph."""

    lowered: Network
    quantized: Quantized
    mapped: tuple[MappedSubgraph, ...]
    target: Target
    strategy: str
    precision: Precision
    batch: int
    images: ImageSettings
    exchange: Exchange
    prefill: "Compiled | None" = None

    @cached_property
    def steps(self) -> tuple[Step, ...]:
        return stored_steps(self.quantized.network, [each.output_formats for each in self.mapped])

    @cached_property
    def runs(self) -> tuple[ProgramRuns, ...]:
        return tuple(program_runs(each.program, each.timeline, self.target) for each in self.mapped)

    @cached_property
    def leanings(self) -> Leanings:
        """Kept, since finding them takes two more simulations. It needs an NPU subgraph."""
        return leanings_of([(each.program, each.timeline) for each in self.mapped], self.target)


def stored_steps(network: Network, output_formats: Sequence[Sequence[NativeFormat]]) -> tuple[Step, ...]:
    """As the manifest holds them, but for a CPU step's side file."""
    steps: list[Step] = []
    formats_by_subgraph = iter(output_formats)
    for index, step in enumerate(network.steps):
        if isinstance(step, CpuSubgraph):
            reads, makes = (tuple(value.name for value in values) for values in (step.inputs, step.outputs))
            steps.append(CpuStep(f"cpu_{index}.onnx", reads, makes, work=step.work))
            continue
        formats = [native_format(step.graph.tensors[port.tensor].shape) for port in step.inputs]
        inputs = _ports(step.graph, step.inputs, formats)
        outputs = _ports(step.graph, step.outputs, next(formats_by_subgraph))
        steps.append(NpuStep(f"npu_{index}.msgpack", f"npu_{index}.weights", inputs, outputs))
    return _with_resident_ports(steps, network)


def _with_resident_ports(steps: Sequence[Step], network: Network) -> tuple[Step, ...]:
    ports = (port for step in network.npu_subgraphs for port in (*step.inputs, *step.outputs))
    shapes = {port.value.name: port.value.shape for port in ports}
    resident = resident_values(network.states, steps, shapes, {value.name for value in network.results})

    def marked(ports: Sequence[NpuPort]) -> tuple[NpuPort, ...]:
        return tuple(replace(port, resident=port.value in resident) for port in ports)

    return tuple(
        replace(step, inputs=marked(step.inputs), outputs=marked(step.outputs)) if isinstance(step, NpuStep) else step
        for step in steps
    )


def _ports(graph: Graph, ports: Sequence[Port], formats: Sequence[NativeFormat]) -> tuple[NpuPort, ...]:
    tensors = (graph.tensors[port.tensor] for port in ports)
    return tuple(
        NpuPort(port.value.name, tensor.shape, tensor.type, port.layout, native, port.holds_codes)
        for port, tensor, native in zip(ports, tensors, formats, strict=True)
    )
