"""What the reports are built from."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

from mapper.ir.graph import Graph
from mapper.ir.network import Network
from mapper.machine.timeline import Timeline
from mapper.quantize.settings import Precision, Quantized
from mapper.report.runs import ProgramRuns, program_runs
from snapshot_format.program import Program
from snapshot_format.target import Target


class SearchStep(Protocol):
    @property
    def work(self) -> int: ...
    @property
    def cycles(self) -> float: ...
    @property
    def move(self) -> str: ...


class Mapped(Protocol):
    """The part of the backend's result for an NPU subgraph that reports read."""

    @property
    def graph(self) -> Graph: ...
    @property
    def program(self) -> Program: ...
    @property
    def timeline(self) -> Timeline: ...
    @property
    def lower_bound_cycles(self) -> float: ...
    @property
    def data_parallel_cycles(self) -> float | None: ...
    @property
    def history(self) -> Sequence[SearchStep]: ...


@dataclass(frozen=True, eq=False)
class Compiled:
    """`lowered` is the network before fusion, with the same steps. `mapped` has one entry an NPU subgraph."""

    lowered: Network
    quantized: Quantized
    mapped: Sequence[Mapped]
    target: Target
    strategy: str
    precision: Precision
    batch: int
    notices: tuple[str, ...] = ()

    @cached_property
    def runs(self) -> tuple[ProgramRuns, ...]:
        return tuple(program_runs(each.program, each.timeline, self.target) for each in self.mapped)
