"""Runs a snapshot and its model on the same data."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mapper.errors import MapperError
from mapper.io.data import Executions, synthetic_data
from mapper.progress import Progress
from mapper.quantize.sqnr import FLOOR_DB
from mapper.runtime import Session
from mapper.runtime.batches import run_all
from mapper.runtime.exchange.endpoints import interface_of
from mapper.tools.verify.layers import layer_losses, lower_again
from mapper.tools.verify.metrics import OutputMeter, channel_axis
from mapper.tools.verify.reference import Reference
from mapper.tools.verify.report import AccuracyReport, LayerLoss, OutputAccuracy
from snapshot_format.manifest import HostValue, Manifest
from snapshot_format.numbers import CHANNELS, INTEGER_RANGES
from snapshot_format.snapshot import Snapshot

LAYERS_REPORTED = 5
SYNTHETIC_SEED = 1
"""Not calibration's."""
DEVIATIONS_IN_RANGE = 8
FEW_VALUES = 1 << 14
MOST_SMALL_EXECUTIONS = 8


def measure_accuracy(
    snapshot: Snapshot, model: Path, data: Executions | None, min_sqnr_db: float | None, progress: Progress
) -> AccuracyReport:
    """With no data it uses synthetic data, and with no least SQNR the default floor."""
    manifest = snapshot.manifest
    reference = Reference(model, manifest)
    executions = data or _synthetic_in_range(manifest)
    interface = interface_of(manifest, keeps_states=False)
    with Session(
        snapshot, interface, progress=progress if data else Progress()
    ) as session:  # Random data may saturate.
        outputs = _compare_outputs(session, reference, executions, min_sqnr_db, progress)
    layers = _worst_layers(snapshot, model, reference, executions, progress)
    passed = {each.passed for each in outputs} - {None} == {True}
    floor_db = FLOOR_DB if min_sqnr_db is None else min_sqnr_db
    return AccuracyReport(passed, floor_db, "given" if data else "synthetic", len(executions), outputs, layers)


def _compare_outputs(
    session: Session, reference: Reference, data: Executions, min_sqnr_db: float | None, progress: Progress
) -> tuple[OutputAccuracy, ...]:
    manifest = session.manifest
    meters = [OutputMeter(each.name, _channel_axis(manifest, each)) for each in manifest.outputs]
    progress.step("Measuring accuracy", 0, len(data))
    for done, (expected, found) in enumerate(zip(reference.run_all(data), run_all(session, data), strict=True)):
        for value, meter, ours, theirs in zip(manifest.outputs, meters, found, expected, strict=True):
            if value.shape is not None and theirs.shape != value.shape:
                raise MapperError(
                    f"the model gives {value.name!r} the shape {theirs.shape}, and the snapshot {value.shape}. "
                    "Give the model that the snapshot was compiled from."
                )
            meter.add(ours, theirs)
        progress.step("Measuring accuracy", done + 1, len(data))
    return tuple(meter.result(min_sqnr_db) for meter in meters)


def _worst_layers(
    snapshot: Snapshot, model: Path, reference: Reference, data: Executions, progress: Progress
) -> tuple[LayerLoss, ...]:
    progress.step("Comparing layers")
    network = lower_again(snapshot, model, reference)
    if network is None:
        progress.warn(f"{model} does not divide into the snapshot's subgraphs, so its layers are not compared")
        return ()
    return tuple(layer_losses(snapshot, network, data.spread(_enough_executions(snapshot.manifest)))[:LAYERS_REPORTED])


def _synthetic_in_range(manifest: Manifest) -> Executions:
    """An input that the NPU takes in 8 bits holds only what those can, so that it does not saturate."""
    data = synthetic_data(manifest.inputs, _enough_executions(manifest), SYNTHETIC_SEED)
    ports = (port for step in manifest.npu_steps for port in step.inputs if port.type.is_integer)
    types = {port.value: port.type for port in ports if not port.holds_codes}

    def in_range(value: HostValue, array: NDArray[Any]) -> NDArray[Any]:
        if value.name not in types or array.dtype.kind != "f":
            return array
        number = types[value.name]
        least, most = ((end - number.zero_point) * number.scale for end in INTEGER_RANGES[number.dtype])
        return np.asarray(np.clip((least + most) / 2 + array * (most - least) / DEVIATIONS_IN_RANGE, least, most))

    return Executions(len(data), lambda: (tuple(map(in_range, manifest.inputs, each)) for each in data))


def _enough_executions(manifest: Manifest) -> int:
    """One execution of a large model says enough; a small one needs several."""
    size = sum(int(np.prod(port.shape)) for step in manifest.npu_steps for port in step.inputs)
    return min(MOST_SMALL_EXECUTIONS, -(-FEW_VALUES // max(size, 1)))


def _channel_axis(manifest: Manifest, value: HostValue) -> int | None:
    ports = (port for step in manifest.npu_steps for port in step.outputs if port.value == value.name)
    last = value.shape[-1:] if value.shape else ()
    channels_last = any(not port.layout.reorders and last == (port.shape[CHANNELS],) != (1,) for port in ports)
    return channel_axis(value.shape, channels_last)
