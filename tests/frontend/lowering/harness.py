"""Runs a float network with the reference interpreter, and compares it with onnxruntime."""

import numpy as np

from mapper.frontend import load_model
from mapper.frontend.partition import build_network
from mapper.ir.network import CpuSubgraph
from mapper.ir.passes.fuse import fuse
from mapper.ir.validate import validate_network
from snapshot_format.operators import kind_of
from tests.onnx_builder import random_inputs, run_onnxruntime
from tests.reference import run_graph


def lower(model, **shapes):
    network = build_network(load_model(model, **shapes))
    validate_network(network)
    fused = fuse(network)
    validate_network(fused)
    return fused


def run_network(network, feeds):
    cuts = network.model_batch // network.samples_per_execution
    if cuts == 1:
        return _run_once(network, feeds)
    runs = [_run_once(network, {name: np.split(array, cuts)[i] for name, array in feeds.items()}) for i in range(cuts)]
    return [np.concatenate(parts) for parts in zip(*runs, strict=True)]


def _run_once(network, feeds):
    values = dict(feeds)
    for step in network.steps:
        if isinstance(step, CpuSubgraph):
            results = run_onnxruntime(step.model, {value.name: values[value.name] for value in step.inputs})
            values.update(zip((value.name for value in step.outputs), results, strict=True))
            continue
        tensors = step.graph.tensors
        results = run_graph(
            step.graph, {port.tensor: _enter(port, tensors[port.tensor], values) for port in step.inputs}
        )
        values.update((port.value.name, _leave(port, tensors[port.tensor], results)) for port in step.outputs)
    return [values[value.name] for value in network.outputs]


def _enter(port, tensor, values):
    array = values[port.value.name].astype(np.float64)
    if port.holds_codes:
        array = (array - tensor.given_type.zero_point) * tensor.given_type.scale
    return array.reshape(port.layout.dims).transpose(port.layout.order).reshape(tensor.shape)


def _leave(port, tensor, results):
    array, layout = results[port.tensor], port.layout
    if port.holds_codes:
        array = np.rint(array / tensor.given_type.scale) + tensor.given_type.zero_point
    array = array.reshape([layout.dims[axis] for axis in layout.order]).transpose(np.argsort(layout.order))
    return array.reshape(port.value.shape).astype(port.value.dtype)


def check(model, *, on_npu=True, feeds=None, tolerance=1e-4, **shapes):
    """Returns the fused network, having shown that it computes what onnxruntime does."""
    network = lower(model, **shapes)
    if on_npu:
        assert not cpu_reasons(network)
    feeds = feeds or random_inputs(model)
    for actual, expected in zip(run_network(network, feeds), run_onnxruntime(model, feeds), strict=True):
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
        largest = float(np.abs(expected[np.isfinite(expected)].astype(np.float64)).max(initial=0))
        np.testing.assert_allclose(
            actual.astype(np.float64), expected.astype(np.float64), rtol=0, atol=tolerance * largest + 1e-7
        )
    return network


def cpu_reasons(network):
    return {node.name: node.reason for step in network.cpu_subgraphs for node in step.nodes}


def kinds(network):
    """Each layer's stages, as "conv+elementwise"."""
    layers = (layer for step in network.npu_subgraphs for layer in step.graph.layers)
    return ["+".join(kind_of(stage.operator) for stage in layer.stages) for layer in layers]
