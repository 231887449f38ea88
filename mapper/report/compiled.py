"""What the reports are built from."""

from dataclasses import dataclass
from functools import cached_property

from mapper.backend import MappedSubgraph
from mapper.data import ImageSettings
from mapper.ir.network import Network
from mapper.quantize.settings import Quantized
from mapper.report.runs import ProgramRuns, program_runs
from snapshot_format.manifest import Precision
from snapshot_format.target import Target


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
