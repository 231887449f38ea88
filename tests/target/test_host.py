"""The host's model, against AMD's run summaries for the VEK280 and on its own terms."""

from pathlib import Path

import numpy as np
import pytest

import snapshot_format
from mapper.errors import MapperError
from mapper.frontend import load_model
from mapper.frontend.partition.cpu import cpu_work
from mapper.target import DEVICE_NAMES, load_device
from mapper.target.host import input_time, snapshot_steps, step_times
from snapshot_format.layout import HostLayout, native_format
from snapshot_format.manifest import EXCHANGES, CpuStep, NpuPort, NpuStep
from snapshot_format.numbers import NumberType
from snapshot_format.summary import HostTime
from tests.onnx_builder import GraphBuilder

HOST = load_device("VE2802").device.host
RELEASED = Path(__file__).parent.parent / "released"


def port(name, rows, width, channels, planar=False, holds_codes=False):
    shape = (rows, width, channels)
    layout = HostLayout((channels, rows * width), (1, 0)) if planar else HostLayout(shape, (0, 1, 2))
    return NpuPort(name, shape, NumberType("int8", 0.1, 0), layout, native_format(shape), holds_codes)


def npu(inputs, outputs):
    return NpuStep("npu.msgpack", "npu.weights", tuple(inputs), tuple(outputs))


def cpu(g, result):
    model = load_model(g.model(result))
    return CpuStep("cpu.onnx", tuple(each.name for each in model.inputs), ("y",), work=cpu_work(model.nodes))


def resnet(softmax=False):
    g = GraphBuilder()
    tail = [cpu(g, g.op("Softmax", g.input("scores", (1, 1001))))] if softmax else []
    return [npu([port("x", 224, 224, 3)], [port("scores" if softmax else "y", 1, 1, 1001)]), *tail]


def yolox():
    g, sides = GraphBuilder(), (80, 40, 20)
    maps = [g.op("Reshape", g.input(f"map{side}", (1, 85, side, side)), [1, 85, -1]) for side in sides]
    tail = cpu(g, g.op("Transpose", g.op("Concat", *maps, axis=2), perm=[0, 2, 1]))
    return [npu([port("x", 640, 640, 3, True)], [port(f"map{side}", side, side, 85, True) for side in sides]), tail]


def time_of(steps, exchange, batch=1):
    return sum(step_times(HOST, steps, {"y"}, exchange, batch), HostTime())


@pytest.mark.parametrize(
    ("steps", "batch", "exchange", "measured"),
    [
        (resnet, 19, "float", {"total_ms": 17.29, "input_ms": 16.85}),
        (resnet, 19, "quantized", {"total_ms": 12.85, "input_reorder_ms": 11.19, "input_copy_ms": 1.06}),
        (lambda: resnet(softmax=True), 19, "native", {"total_ms": 2.11, "input_ms": 1.05, "cpu_subgraphs_ms": 0.27}),
        (resnet, 19, "zero-copy", {"total_ms": 0.54}),
        (resnet, 19, "zero-copy", {"total_ms": 0.50}),
        (resnet, 1, "zero-copy", {"total_ms": 0.20}),
        (lambda: [npu([port("x", 640, 640, 3)], [port("y", 105, 80, 85)])], 1, "zero-copy", {"total_ms": 0.23}),
        (yolox, 1, "zero-copy", {"total_ms": 22.55, "output_reorder_ms": 11.73, "cpu_subgraphs_ms": 8.18}),
        (yolox, 1, "native", {"total_ms": 22.55, "output_copy_ms": 1.07, "output_dequantize_ms": 1.22}),
    ],
)
def test_amds_timings_are_met_within_a_fifth(steps, batch, exchange, measured):
    time = time_of(steps(), exchange, batch)
    assert {name: getattr(time, name) for name in measured} == pytest.approx(measured, rel=0.2)


def test_each_exchange_spares_a_step_but_not_at_a_cpu_subgraph():
    totals = [time_of(resnet(), exchange).total_ms for exchange in EXCHANGES]
    assert totals == sorted(set(totals), reverse=True)
    assert len({time_of(yolox(), exchange).output_ms for exchange in EXCHANGES}) == 1


def test_an_input_that_the_cpu_also_reads_stays_float():
    g = GraphBuilder()
    steps = [npu([port("x", 8, 8, 3)], [port("z", 8, 8, 8)]), cpu(g, g.op("Neg", g.input("x", (1, 8, 8, 3))))]
    assert time_of(steps, "zero-copy").input_ms == time_of(steps, "float").input_ms > 0


def test_only_work_that_a_tensor_needs_is_priced():
    def time(each):
        return input_time(HOST, each, "float", 1)

    assert time(port("x", 8, 8, 4)).input_reorder_ms == 0 < time(port("x", 8, 8, 3)).input_reorder_ms
    assert time(port("x", 8, 8, 3, holds_codes=True)).input_quantize_ms == 0
    # The same values: few planes stream through the cache, and many do not.
    assert time(port("x", 64, 64, 4, True)).input_reorder_ms < time(port("x", 16, 16, 64, True)).input_reorder_ms / 3


def test_operators_count_weights_selections_and_open_sizes():
    def work(build, shape=(1, 256), dtype=np.float32):
        g = GraphBuilder()
        return cpu(g, build(g, g.input("x", shape, dtype))).work

    product = work(lambda g, x: g.op("MatMul", x, g.weights(256, 64)))
    assert (product.macs, product.moved_bytes) == (256 * 64, 4 * (256 + 256 * 64 + 64))
    assert work(lambda g, x: g.op("Gather", g.weights(1000, 16), x), (1, 2), np.int64).moved_bytes == 2 * 4 * 2 * 16
    assert (product.unsized_nodes, work(lambda g, x: g.op("NonZero", x)).unsized_nodes) == (0, 1)


def test_an_old_snapshot_is_priced_on_an_assumed_host():
    snapshot = snapshot_format.load(RELEASED / "bf16" / "snapshot")
    host, steps = snapshot.manifest.target.device.host, snapshot_steps(snapshot)
    assert host.is_extrapolated
    assert "assumed" in host.name
    assert step_times(host, steps, (), "float", 1)[1].cpu_subgraphs_ms > 0
    assert steps[1].work.moved_bytes > 0


def test_only_the_vek280s_processor_is_timed():
    timed = [name for name in DEVICE_NAMES if not load_device(name).device.host.is_extrapolated]
    assert timed == ["VE2802", "VE2602", "VE2302", "VE2202"]


def test_a_changed_cost_drops_the_bases_evidence(tmp_path):
    def host(text):
        (tmp_path / "own.toml").write_text(f'base = "VE2302"\nname = "OWN"\n[host]\n{text}\n')
        return load_device(tmp_path / "own.toml").device.host

    assert (host("cores = 4").is_extrapolated, host("call_us = 50").is_extrapolated) == (False, True)
    for text, words in (("cores = 0", "cores"), ("call_us = -1", "call_us"), ("cal_us = 1", "Did you mean")):
        with pytest.raises(MapperError, match=words):
            host(text)
