"""What the reports are built from."""

from dataclasses import dataclass
from functools import cached_property

from mapper.codegen.weights import WeightsLayout
from mapper.io.data import ImageSettings
from mapper.ir.graph import Graph
from mapper.ir.network import Network
from mapper.machine.timeline import Timeline
from mapper.placement import Plan, SearchPoint
from mapper.quantize.settings import Quantized
from mapper.report.leanings import leanings_of
from mapper.report.runs import ProgramRuns
from mapper.report.timeline_runs import program_runs
from snapshot_format.layout import NativeFormat
from snapshot_format.manifest import Precision
from snapshot_format.program import Program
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

    def weights(self) -> bytes:
        return self.weights_layout.pack(self.graph)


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

    @cached_property
    def runs(self) -> tuple[ProgramRuns, ...]:
        return tuple(program_runs(each.program, each.timeline, self.target) for each in self.mapped)

    @cached_property
    def leanings(self) -> Leanings:
        """Kept, since finding them takes two more simulations. It needs an NPU subgraph."""
        return leanings_of([(each.program, each.timeline) for each in self.mapped], self.target)
