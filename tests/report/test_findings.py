import pytest
from msgspec.structs import replace

from mapper.report import build_details
from mapper.report.profile.channels import _blocked_cycles
from mapper.report.runs import integers
from mapper.target import resolve_target
from tests.onnx_builder import GraphBuilder
from tests.report.compiles import chopped, conv_layers, dense_layers, place, reads_weights, with_transfers
from tests.small_models import A304, split_model


@pytest.fixture(scope="module")
def ddr_bound():
    return place(dense_layers(4, 1024))


def npu_findings(compiled):
    profile = build_details(compiled).profile
    return profile, [finding for finding in profile.findings if finding.limit != "host"]


def test_dense_layers_are_limited_by_their_weights(ddr_bound):
    profile, findings = npu_findings(ddr_bound)
    assert (profile.findings[0].kind, profile.findings[0].limit) == ("weights", "ddr")
    assert "more DDR channels than this one's 4" in findings[0].advice
    assert {(layer.bound, layer.limit) for layer in profile.layers} == {("memory", "ddr")}
    assert not any("channel" in finding.kind for finding in findings)
    assert profile.layers[0].operations_per_l3_byte == pytest.approx(2, rel=0.03)


def test_a_single_memory_starves_the_reads_and_is_named():
    profile, findings = npu_findings(place(dense_layers(2, 2048), resolve_target("VE2802_NPU_IP_O00_A304_M1")))
    assert "more DDR memories than this one's 1" in findings[0].advice
    reads = [channel for channel in profile.channels if channel.direction == "read"]
    # The weights' channels could draw 1.3 times what the memory gives, and wait for the rest.
    assert sum(each.starvation_cycles for each in reads) > 0.3 * sum(each.running_cycles for each in reads)


def test_wide_convolutions_are_limited_by_the_cores():
    compiled = place(conv_layers(4, 128, 48), resolve_target(A304), strategy="data_parallel")
    profile, findings = npu_findings(compiled)
    assert (findings[0].kind, findings[0].limit) == ("compute", "cores")
    assert "on 2 of 38 columns" in findings[0].message
    assert "36 columns that stay idle" in findings[0].advice
    assert {(layer.bound, layer.limit) for layer in profile.layers} == {("compute", "cores")}


def test_one_slow_channel_is_named(ddr_bound):
    def chop_channel_two(transfer, program):
        return (
            chopped(transfer, 128) if reads_weights(transfer, program) and transfer.source_channel == 2 else [transfer]
        )

    profile, findings = npu_findings(with_transfers(ddr_bound, chop_channel_two))
    channel = profile.channels[findings[0].channel]
    assert (findings[0].kind, channel.direction, channel.column, channel.channel) == ("slow_channel", "read", 23, 0)
    assert "larger transfers" in findings[0].advice
    assert (channel.grade, profile.directions[0].verdict) == ("critical", "load_balancing")
    assert all(layer.lowest.low for layer in profile.layers)


def test_an_overloaded_channel_is_named_and_idle_ones_are_not_slow(ddr_bound):
    def use_one_channel(transfer, program):
        return [replace(transfer, source_channel=1) if reads_weights(transfer, program) else transfer]

    profile, findings = npu_findings(with_transfers(ddr_bound, use_one_channel))
    assert [(each.kind, each.channel) for each in findings if "channel" in each.kind] == [("overloaded_channel", 1)]
    assert findings[0].kind == "overloaded_channel"
    assert {each.grade for each in profile.channels if not each.bytes} == {"idle"}


def test_a_free_channel_with_a_waiting_transfer_is_the_arrays_fault():
    # Channel 0: the third transfer is ready at 10, and the channel stands free from 20 to 30 and from 40 to 55.
    channel, ready, start, end = map(integers, ([0, 0, 0, 1], [0, 30, 10, 5], [0, 30, 55, 9], [20, 40, 60, 12]))
    assert _blocked_cycles(channel, ready, start, end).tolist() == [0, 0, 25, 4]


def test_the_host_has_findings_of_its_own():
    findings = {each.kind: each for each in build_details(place(split_model(), batch=2)).profile.findings}
    assert "1 CumSum" in findings["cpu_subgraphs"].message
    assert f"{2 * 3 * 280:,} input and output values" in findings["host_conversion"].message
    assert {findings[kind].limit for kind in ("cpu_subgraphs", "host_conversion")} == {"host"}


def test_a_model_with_nothing_on_the_npu_has_a_profile():
    g = GraphBuilder()
    details = build_details(place(g.model(g.op("CumSum", g.input("x", (1, 8)), 1))))
    assert (details.summary.latency_ms, details.summary.samples_per_s, details.profile.layers) == (0, None, ())
    assert [finding.kind for finding in details.profile.findings] == ["cpu_subgraphs"]
