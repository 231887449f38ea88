"""Several snapshots on one device."""

from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace

from mapper import MapperError, Runner
from mapper.runtime.board import Workload, conflict_between
from mapper.target import resolve_target
from snapshot_format.target import ControlCosts, Evidence, Profile
from tests.small_models import A080, A128, A304, compiled, conv_model, dense_model, random_inputs, rgbx_model

LEFT, RIGHT = "VE2802_NPU_IP_O00_A128_M1", "VE2802_NPU_IP_O24_A064_M1"


def test_disjoint_ips_give_the_outputs_that_each_gives_alone(cli, conv):
    other = compiled(rgbx_model(), "a+b", ip=A128, batch=4)
    np.savez("conv.npz", **random_inputs(conv_model(), 7))
    np.savez("rgbx.npz", **random_inputs(rgbx_model(), 5))
    cli("run", conv, "--inputs", "conv.npz", "--outputs", "conv_alone.npz")
    cli("run", other, "--inputs", "rgbx.npz", "--outputs", "rgbx_alone.npz")
    both = ("run", f"{conv}+{other}", "--inputs", "conv.npz+rgbx.npz", "--outputs")
    models = cli(*both, "both.npz", "--json").json["models"]
    cli(*both, "first.npz+second.npz", "--zero-copy")
    assert [(each["network"], each["ip"]) for each in models] == [("conv", A080), ("rgbx", A128)]
    for network, apart in (("conv", "first.npz"), ("rgbx", "second.npz")):
        alone = np.load(f"{network}_alone.npz")["y"]
        np.testing.assert_array_equal(np.load("both.npz")[f"{network}/y"], alone)
        np.testing.assert_array_equal(np.load(apart)["y"], alone)


def test_two_ddr_bound_models_slow_each_other(cli):
    folders = [compiled(dense_model(2048), ip, ip=ip, strategy="tensor_parallel") for ip in (LEFT, RIGHT)]
    alone_ms = [cli("inspect", folder, "--json").json["latency_ms"] for folder in folders]
    models = cli("run", "+".join(folders), "--json").json["models"]
    assert [each["alone_ms"] for each in models] == pytest.approx(alone_ms)
    assert all(each["latency_ms"] > 1.2 * each["alone_ms"] for each in models)
    with Runner(folders[0]) as left, Runner(folders[1]) as right:
        x = random_inputs(dense_model(2048), 1)["x"]
        left([x])
        assert left.latency_ms == pytest.approx(alone_ms[0])
        right([x])
        assert [left.latency_ms, right.latency_ms] == [each["latency_ms"] for each in models]


def test_snapshots_on_one_ip_take_turns(cli, conv, rgbx):
    models = cli("run", f"{conv}+{rgbx}", "--json").json["models"]
    period_ms = sum(each["alone_ms"] for each in models)
    assert [each["latency_ms"] for each in models] == pytest.approx([period_ms] * 2)


@pytest.mark.parametrize("is_old", [False, True])
def test_a_neighbour_on_the_ip_makes_every_inference_a_first_one(cli, is_old):
    old = Path(__file__).parents[1] / "released/first/snapshot"
    ip = cli("inspect", old, "--json").json["ip"]
    kept = compiled(dense_model(256), "kept", ip=ip, batch=1, strategy="tensor_parallel", objective="throughput")
    summary = cli("inspect", kept, "--json").json
    reloading_ms = summary["first_inference_ms"] - summary["latency_ms"]
    assert reloading_ms > 0.1 * summary["latency_ms"]
    other, own = cli("run", f"{old if is_old else compiled(rgbx_model(), 'new', ip=ip)}+{kept}", "--json").json[
        "models"
    ]
    assert own["latency_ms"] == pytest.approx(other["alone_ms"] + summary["first_inference_ms"])
    assert own["whole_graph_ms"] == pytest.approx(summary["end_to_end_ms"]["float"] + reloading_ms)


def test_a_snapshot_of_format_1_shares_an_ip_and_keeps_its_stored_latency(cli):
    old = Path(__file__).parents[1] / "released/first/snapshot"
    stored = cli("inspect", old, "--json").json
    new = compiled(rgbx_model(), "new", ip=stored["ip"])
    models = cli("run", f"{old}+{new}", "--json").json["models"]
    assert models[0]["alone_ms"] == stored["latency_ms"]
    assert [each["latency_ms"] for each in models] == pytest.approx([sum(each["alone_ms"] for each in models)] * 2)


def test_timing_constants_do_not_make_another_device():
    target = resolve_target(A080)
    device = target.device

    def conflict(**changes):
        other = replace(target, device=replace(device, **changes))
        return conflict_between(Workload("one", target, ()), Workload("other", other, ()))

    assert not conflict(
        control=ControlCosts(controllers="one", write_cycles=90),
        ddr=replace(device.ddr, memory_gb_s=1, short_run_efficiency=1),
        streams=replace(device.streams, hop_cycles=9),
        core=replace(device.core, accumulators=2, accumulator_cycles=7, tile_cycles=1, stall_share=0.5),
        profile=Profile(name="other", spill_passes=2),
        evidence=Evidence(timings=99),
    )
    assert "different devices" in conflict(core=replace(device.core, l1_bytes=1 << 15))
    assert "different devices" in conflict(ddr=replace(device.ddr, memories=1))


@pytest.mark.parametrize(
    ("ip", "message"),
    [
        (A304, "overlap in columns 16 to 25"),
        ("VE2802_NPU_IP_O24_A064_M3", "overlap in columns 24 to 25"),
        ("VE2802_NPU_IP_O16_A080_M1", "overlap in columns 16 to 25"),
        ("VE2302_NPU_IP_O00_A016_M1", "(columns 0 to 7 of VE2302) are for different devices"),
    ],
)
def test_overlapping_ips_and_different_devices_are_refused(cli, conv, ip, message):
    other = compiled(rgbx_model(), "other", ip=ip)
    assert message in cli("run", f"{conv}+{other}", status=2).err
    first = Runner(conv)
    with pytest.raises(MapperError) as refusal:
        Runner(other)
    assert message in str(refusal.value)
    Runner(other, own_device=True).close()
    del first
    Runner(other).close()


def test_one_runner_uses_anothers_buffer_in_place(conv, tmp_path):
    with Runner(conv) as first, Runner(compiled(rgbx_model(), tmp_path / "rgbx", ip=A128)) as second:
        buffer = first.malloc_buffer(0, 240)
        buffer[:] = np.arange(240)
        second.set_input_native()
        (in_place,) = second([first.get_physical_addr(buffer)])
        assert "Input copy" not in second.summary()
        np.testing.assert_array_equal(in_place, second([buffer.copy()])[0])
