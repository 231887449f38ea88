"""What one inference costs: on the board's host by its model, and on this machine by the clock."""

import contextlib
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Literal

from mapper.target.host import call_time, cpu_time, input_time, output_time
from snapshot_format.manifest import Exchange, NpuPort, OperatorWork
from snapshot_format.summary import HostTime
from snapshot_format.target import Host

LocalWork = Literal["emulator", "onnxruntime", "Runner"]


class Meter:
    """`own_ports` stand in for the ports of tensors that the application has in another layout than the model."""

    def __init__(self, host: Host, own_ports: Mapping[NpuPort, NpuPort]) -> None:
        self._host, self._own_ports = host, own_ports
        self.board = HostTime()
        self.local_ms: defaultdict[LocalWork, float] = defaultdict(float)

    def call(self) -> None:
        self.board += call_time(self._host)

    def cpu(self, work: OperatorWork, executions: int) -> None:
        self.board += cpu_time(self._host, work, executions)

    def input(self, port: NpuPort, exchange: Exchange) -> None:
        """For one execution."""
        self.board += input_time(self._host, self._own_ports.get(port, port), exchange, 1)

    def output(self, port: NpuPort, exchange: Exchange) -> None:
        """For one execution."""
        self.board += output_time(self._host, self._own_ports.get(port, port), exchange, 1)

    @contextlib.contextmanager
    def on(self, work: LocalWork) -> Iterator[None]:
        """Time inside a nested `on` counts for the inner work alone."""
        start, counted_before_ms = time.perf_counter(), sum(self.local_ms.values())
        yield
        inner_ms = sum(self.local_ms.values()) - counted_before_ms
        self.local_ms[work] += (time.perf_counter() - start) * 1e3 - inner_ms
