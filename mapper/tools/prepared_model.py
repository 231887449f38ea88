"""A model that is lowered and quantized once, and placed many times."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from mapper.compiler import pipeline, stage_settings
from mapper.frontend.onnx.reading import open_model
from mapper.frontend.partition import cpu_reasons
from mapper.ir.network import Network
from mapper.options import Options
from mapper.placement.registry import check_strategy
from mapper.progress import Progress
from mapper.report import Compiled
from mapper.report.compiled import stored_steps
from mapper.target.host import step_times
from snapshot_format.manifest import Exchange
from snapshot_format.summary import HostTime
from snapshot_format.target import Device, Host, Target


class PreparedModel:
    def __init__(self, path: Path, options: Options, progress: Progress, name: str | None = None) -> None:
        check_strategy(options.strategy)
        model = pipeline.load(path, options, progress)
        self.model = replace(model, name=name or model.name)
        self.options, self._progress = options, progress
        self._prepared: defaultdict[frozenset[str], dict[Device, pipeline.Prepared]] = defaultdict(dict)
        """By the nodes that run on the CPU."""

    def for_target(self, target: Target, batch: int | None = None) -> pipeline.Prepared:
        options = replace(self.options, batch=batch or self.options.batch)
        choice = stage_settings.partition_choice(self.model, options, target)
        by_device = self._prepared[frozenset(cpu_reasons(self.model, {}, choice))]
        # Only promoted layers are chosen by a device's cycles, so a result with none serves every device.
        if target.device not in by_device:
            shared = next((each for each in by_device.values() if not each.quantized.promoted), None)
            by_device[target.device] = shared or pipeline.prepare(self.model, options, target, self._progress)
        return by_device[target.device]

    def place(self, target: Target, batch: int, strategy: str, seed: int | None = None) -> Compiled:
        """What `mapper compile` would make. Only its warnings are passed on."""
        options = replace(
            self.options, batch=batch, strategy=strategy, seed=self.options.seed if seed is None else seed
        )
        return pipeline.place(self.for_target(target, batch), options, target, _WarningsOnly(self._progress))


def unplaced_host_time(network: Network, options: Options, host: Host, batch: int, exchange: Exchange) -> HostTime:
    """What a compile's summary would give for a quantized network. No placement changes it."""
    steps = stored_steps(network, [stage_settings.output_formats(each, options) for each in network.npu_subgraphs])
    outputs = {value.name for value in network.outputs}
    return sum(step_times(host, steps, outputs, exchange, batch // network.samples_per_execution), HostTime())


def was_interrupted(compiled: Compiled) -> bool:
    return any(subgraph.interrupted for subgraph in compiled.mapped)


def shapes_for(path: Path, shapes: Mapping[str, tuple[int, ...]]) -> dict[str, tuple[int, ...]]:
    """Of shapes that were given for several models, those of this model's inputs."""
    names = {value.name for value in open_model(path)[0].graph.input} if shapes else set()
    return {name: shape for name, shape in shapes.items() if name in names}


class _WarningsOnly(Progress):
    def __init__(self, progress: Progress) -> None:
        self._progress = progress

    def warn(self, message: str) -> None:
        self._progress.warn(message)
