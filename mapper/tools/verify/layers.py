"""Finds the layers that lose most, by watching every kernel of the emulator."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from mapper.frontend import load_model, with_pixel_inputs
from mapper.frontend.partition import build_network
from mapper.io.data import Execution
from mapper.ir.network import Network
from mapper.ir.passes.fuse import fuse
from mapper.machine.emulator import emulate
from mapper.quantize.equalization.factors import nearest_factors
from mapper.quantize.evaluation import HOST, Evaluator, Key, Values
from mapper.quantize.rounding import Floats, Reals
from mapper.quantize.sqnr import LIMIT_DB, limited_sqnr_db, signal_and_noise
from mapper.quantize.structure import graphs_of
from mapper.runtime import native
from mapper.target.arithmetic import Array, decode, storage_dtype
from mapper.tools.verify.reference import Reference
from mapper.tools.verify.report import LayerLoss
from snapshot_format.boxes import Box
from snapshot_format.manifest import NpuStep, step_inputs
from snapshot_format.snapshot import Snapshot


def lower_again(snapshot: Snapshot, model: Path, reference: Reference) -> Network | None:
    """The float network behind the snapshot. None if this model, or this version, divides it otherwise."""
    manifest = snapshot.manifest
    states = {state.input: state.output or "" for state in manifest.states}
    fixed = {each.name: each.fixed_value for each in manifest.inputs if each.fixed_value is not None}
    loaded = load_model(model, input_shapes=reference.input_shapes, input_values=fixed, states=states)
    if reference.coding:
        loaded = with_pixel_inputs(loaded, reference.coding)
    failsafe = {node.name: node.cpu_reason or "failsafe" for node in snapshot.details.nodes if node.failsafe}
    on_cpu = {each.name: each.reason for each in snapshot.details.summary.cpu_nodes}
    network = fuse(build_network(loaded, failsafe=failsafe, imprecise=on_cpu))
    ours = [[port.value.name for port in each.inputs] for each in network.npu_subgraphs]
    return network if ours == [list(step_inputs(step)) for step in manifest.npu_steps] else None


def layer_losses(snapshot: Snapshot, network: Network, executions: Iterable[Execution]) -> list[LayerLoss]:
    """Every layer that loses anything, worst first. Each NPU subgraph starts from the float model's values."""
    layers = {(step, layer.output): layer for step, graph in graphs_of(network) for layer in graph.layers}
    subgraph_index = {step: index for index, (step, _) in enumerate(graphs_of(network))}
    schedule = Evaluator().schedule(network)
    equalized = snapshot.manifest.calibration in ("data", "synthetic")
    energies: dict[Key, Reals] = defaultdict(lambda: np.zeros(4))
    for execution in executions:
        exact, actual = schedule.start(execution), schedule.start(execution)
        emulated: dict[int, dict[str, Floats]] = {}
        for index, task in enumerate(schedule.tasks):
            step, _ = key = task.outputs[0]
            if step != HOST and step not in emulated:
                emulated = {step: _trace(snapshot, subgraph_index[step], exact)}
            results = schedule.advance(index, exact)
            if step == HOST:
                actual.update(zip(task.outputs, results, strict=True))
                continue
            (ideal,) = schedule.advance(index, actual)
            found = emulated[step].pop(layers[key].name, None) if key in layers else None
            if found is not None and found.shape == ideal.shape:
                actual[key] = found = _unequalized(found, ideal) if equalized else found
                energies[key] += [*signal_and_noise(found, ideal), *signal_and_noise(found, results[0])]
    losses = (
        LayerLoss(layers[key].name, layers[key].nodes, limited_sqnr_db(*sums[:2]), limited_sqnr_db(*sums[2:]))
        for key, sums in energies.items()
    )
    return sorted((each for each in losses if each.sqnr_db < LIMIT_DB), key=lambda each: each.sqnr_db)


def _trace(snapshot: Snapshot, index: int, values: Values) -> dict[str, Floats]:
    """Each layer's result for one sample, as (1, channels, rows, width)."""
    step: NpuStep = snapshot.manifest.npu_steps[index]
    program = snapshot.programs[index]
    results = [np.zeros(each.spec.shape, storage_dtype(each.spec.result)) for each in program.layers]

    def record(layer: int, box: Box, codes: Array) -> None:
        if box.n0 == 0:
            results[layer][box.h0 : box.h1, box.w0 : box.w1, box.c0 : box.c1] = codes[0]

    inputs = [native.to_native(native.quantize(values[HOST, port.value], port), port).tobytes() for port in step.inputs]
    emulate(program, snapshot.weights(step), snapshot.manifest.target, [inputs], on_kernel=record)
    return {
        layer.name: np.ascontiguousarray(decode(codes, layer.spec.result).transpose(2, 0, 1)[None])
        for layer, codes in zip(program.layers, results, strict=True)
    }


def _unequalized(found: Floats, ideal: Floats) -> Floats:
    """Undoes the factor by which equalization multiplied each channel."""
    with np.errstate(all="ignore"):
        gains = np.einsum("nchw,nchw->c", found, ideal, dtype=np.float64)
        gains /= np.einsum("nchw,nchw->c", ideal, ideal, dtype=np.float64)
    known = np.isfinite(gains) & (gains > 0)
    return found / nearest_factors(np.where(known, gains, 1)).astype(np.float32)[:, None, None]
