"""Each thing that calibration data buys, on a model built to need it."""

import numpy as np
import pytest

from mapper.io.data import open_data
from mapper.ir.graph import FloatWeights
from mapper.ir.validate import validate_network
from mapper.progress import Progress
from mapper.quantize.calibration.observe import calibrate
from mapper.quantize.equalization.channel_links import PINNED, link_channels
from mapper.quantize.equalization.rescaling import rescale_channels
from mapper.quantize.structure import graphs_of, map_graphs
from mapper.quantize.weights.error_feedback import fit_weights
from mapper.quantize.weights.scales import quantize_weights, real_weights
from snapshot_format.numbers import NumberType
from tests.onnx_builder import GraphBuilder, random_inputs
from tests.quantize.helpers import emulated, evaluated, in_onnxruntime, lowered, quantized, sqnr
from tests.random_models import random_cnn, random_model


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("make", [random_cnn, random_model])
def test_any_factors_keep_the_outputs_and_give_the_statistics_that_a_new_run_would(make, seed):
    model = make(seed)
    network, data = lowered(model), random_inputs(model, seed)
    executions = open_data(data, network.inputs)
    statistics, rescaled = calibrate(network, executions, Progress()), {}
    for step, graph in graphs_of(network):
        links = link_channels(graph)
        factors = np.exp2(np.random.default_rng(seed).uniform(-3, 3, links.count))
        factors[PINNED] = 1
        rescaled[step] = rescale_channels(graph, statistics[step], links, factors)
    changed = map_graphs(network, lambda step, _: rescaled[step][0])
    validate_network(changed)
    assert sqnr(evaluated(changed, data), evaluated(network, data)) > 80
    for step, measured in calibrate(changed, executions, Progress()).items():
        for name, seen in measured.items():
            assert np.allclose(rescaled[step][1][name].highs, seen.highs, rtol=1e-2, atol=1e-4 * seen.magnitude), name


@pytest.mark.parametrize("activation", ["Relu", "HardSwish"])
def test_channels_a_thousand_times_apart_survive_a_depthwise_block(activation, tmp_path):
    g = GraphBuilder()
    gains = np.geomspace(1, 1000, 16, dtype=np.float32).reshape(16, 1, 1, 1)
    wide = g.op(activation, g.op("Conv", g.input("x", (1, 4, 12, 16)), g.weights(16, 4, 1, 1) * gains))
    even = g.op("Conv", wide, g.weights(16, 1, 3, 3) / gains, group=16, pads=[1] * 4)
    model = g.model(g.conv(g.op("Relu", even), 8))
    data = random_inputs(model, 1, executions=4)
    exact = in_onnxruntime(model, data)
    assert sqnr(emulated(model, tmp_path, data), exact) < 12
    assert sqnr(emulated(model, tmp_path, data, calibration=random_inputs(model, 0, executions=16)), exact) > 26


def test_a_lone_outlier_is_clipped_and_exact_pixels_are_not():
    g = GraphBuilder()
    model = g.model(g.conv(g.input("x", (1, 4, 256, 256)), 2))

    def input_type(values):
        (subgraph,) = quantized(model, {"x": values.astype(np.float32)}).network.npu_subgraphs
        return subgraph.graph.tensors[subgraph.graph.inputs[0]].type

    values = np.abs(g.weights(8, 4, 256, 256))
    values[0, 0, 0, 0] = 100
    assert 20 < input_type(values).scale * 255 < 80
    assert input_type(g.random.integers(0, 256, values.shape)) == NumberType("uint8", 1.0)


@pytest.mark.parametrize(("taps", "inputs", "groups"), [(9, 3, 1), (9, 1, 8), (1, 700, 1), (9, 80, 2)])
def test_fitted_weights_beat_the_nearest_on_inputs_they_have_not_seen(taps, inputs, groups):
    random = np.random.default_rng(0)
    real = FloatWeights(random.normal(size=(16, 1, taps, inputs)).astype(np.float32), np.zeros(16, np.float32))
    mixing = random.normal(size=(4, inputs * groups))
    patches = 100 + 20 * random.normal(size=(3000, 1, 4)) @ mixing + random.normal(size=(3000, taps, inputs * groups))
    seen, unseen = np.split(np.rint(patches).astype(np.float32), 2)
    nearest = quantize_weights(real, 1.0, power_of_two=False)

    def errors(weights):
        rounded = real_weights(weights, 1.0)
        difference = (rounded.values - real.values).reshape(groups, -1, taps, inputs)
        products = np.einsum("gotc,ntgc->ngo", difference, unseen.reshape(len(unseen), taps, groups, inputs))
        return products.reshape(len(unseen), -1) + rounded.bias

    before, after = errors(nearest), errors(fit_weights(real, nearest, seen, NumberType("uint8")))
    assert after.var(axis=0).sum() < before.var(axis=0).sum() / 2
    assert np.abs(after.mean(axis=0)).max() < np.abs(before.mean(axis=0)).max() / 20
