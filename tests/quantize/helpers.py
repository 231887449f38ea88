"""Quantizes small models, and runs them on the emulator."""

import warnings

import numpy as np

import mapper
import snapshot_format
from mapper.frontend import load_model
from mapper.frontend.partition import build_network
from mapper.io.data import open_data
from mapper.ir.passes.fuse import fuse
from mapper.ir.validate import validate_network
from mapper.progress import Progress
from mapper.quantize import QuantizeSettings, quantize
from mapper.quantize.evaluation import Evaluator
from mapper.quantize.mixed.selection import layers_of
from mapper.runtime import Session
from mapper.runtime.batches import run_all
from mapper.target.kernel_work import layer_macs
from tests.onnx_builder import run_onnxruntime
from tests.small_models import A080


def lowered(model):
    return fuse(build_network(load_model(model)))


def quantized(model, data, progress=None, precision="int8", **settings):
    network = lowered(model)
    result = quantize(
        network,
        QuantizeSettings(precision, **settings),
        None if data is None else open_data(data, network.inputs),
        layer_cycles=lambda spec: 1 + layer_macs(spec) * (1 if spec.stages[0].arithmetic == "integer" else 2),
        progress=progress or Progress(),
    )
    validate_network(result.network)
    return result


def joined(executions):
    return [np.stack(arrays) for arrays in zip(*executions, strict=True)]


def evaluated(network, data):
    return joined(map(Evaluator().schedule(network).run, open_data(data, network.inputs)))


def in_onnxruntime(model, data):
    inputs = lowered(model).inputs
    feeds = ({value.name: array for value, array in zip(inputs, each, strict=True)} for each in open_data(data, inputs))
    return joined(run_onnxruntime(model, each) for each in feeds)


def emulated(model, folder, data, **options):
    options.setdefault("precision", "int8")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        mapper.compile(model, ip=A080, output=folder / "snapshot", strategy="data_parallel", **options)
    snapshot = snapshot_format.load(folder / "snapshot")
    with Session(snapshot) as session:
        return joined(run_all(session, open_data(data, snapshot.manifest.inputs)))


def sqnr(found, expected):
    """Of the worst output, if given lists."""
    if isinstance(found, list):
        return min(sqnr(*pair) for pair in zip(found, expected, strict=True))
    noise = np.square(found.astype(np.float64) - expected).sum()
    return 10 * np.log10(np.square(expected, dtype=np.float64).sum() / noise) if noise else np.inf


def conv_arithmetic(network):
    """By the name of each layer that has weights."""
    return {layer.name: layer.stages[0].arithmetic for layer in layers_of(network) if layer.stages[0].weights}
