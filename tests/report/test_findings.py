import pytest
from msgspec.structs import replace

from mapper.report import build_details
from mapper.report.profile.channels import _blocked_cycles
from mapper.report.runs import integers
from mapper.target import resolve_target
from snapshot_format.target import Profile
from tests.onnx_builder import GraphBuilder
from tests.report.compiles import conv_layers, dense_layers, place, with_control_costs, with_ddr_reads
from tests.small_models import A080, A304, split_model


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


def overhead_findings(**constants):
    """Those of two layers, where each column calls each for several samples."""
    target = resolve_target(A080)
    target = replace(target, device=replace(target.device, profile=Profile(name="vendor", **constants)))
    profile, findings = npu_findings(place(conv_layers(2, 8, 16), target, batch=3))
    assert sum(each.stake_ms for each in findings) == pytest.approx(target.milliseconds(profile.cycles))
    return [each for each in findings if each.kind == "overhead"]


def test_a_layers_overhead_is_shared_by_a_batch():
    first, *_ = overhead_findings(layer_overhead_cycles=50_000)
    assert "starting and synchronising" in first.message and "DDR" not in first.message
    assert "a larger batch" in first.advice


def test_a_profiles_spills_are_not_shared_by_a_batch():
    (only,) = overhead_findings(spill_passes=200)
    assert only.message.endswith("through DDR that the profile vendor adds.")
    assert "a smaller input" in only.advice and "batch" not in only.advice


@pytest.mark.parametrize(("layer_cycles", "advice"), [(1000, "a smaller input"), (500_000, "a larger batch")])
def test_the_larger_part_of_an_overhead_sets_the_advice(layer_cycles, advice):
    first, *_ = overhead_findings(spill_passes=200, layer_overhead_cycles=layer_cycles)
    assert "through DDR" in first.message and "on starting kernels" in first.message
    assert advice in first.advice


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


@pytest.mark.parametrize(
    ("walk_of", "grade", "advice"),
    [
        (lambda walk: replace(walk, dimensions=((1, 1), (0, 16))), "warning", "short runs"),
        (
            lambda walk: replace(walk, length_words=1, iterations=walk.length_words * walk.iterations),
            "critical",
            "larger transfers",
        ),
    ],
)
def test_one_slow_channel_is_named(ddr_bound, walk_of, grade, advice):
    target = ddr_bound.target

    def slow_down(group):
        (task,) = group.tasks
        if (target.first_column + group.column, task.channel) != (23, 0):
            return group
        descriptor = replace(task.descriptors[0], walk=walk_of(task.descriptors[0].walk), release=None)
        return replace(group, tasks=(replace(task, descriptors=(descriptor,), repeats=descriptor.walk.iterations),))

    profile, findings = npu_findings(with_ddr_reads(ddr_bound, slow_down))
    channel = profile.channels[findings[0].channel]
    assert (findings[0].kind, channel.direction, channel.column, channel.channel) == ("slow_channel", "read", 23, 0)
    assert advice in findings[0].advice
    assert (channel.grade, profile.directions[0].verdict) == (grade, "load_balancing")
    assert all(layer.lowest.low for layer in profile.layers)


def test_an_overloaded_channel_is_named_and_idle_ones_are_not_slow():
    target = with_control_costs(resolve_target(A080), controllers="one")

    def use_one_channel(group):
        return replace(group, column=22 - target.first_column, tasks=(replace(group.tasks[0], channel=1),))

    profile, findings = npu_findings(with_ddr_reads(place(dense_layers(4, 1024), target), use_one_channel))
    assert [(each.kind, each.channel) for each in findings if "channel" in each.kind] == [("overloaded_channel", 1)]
    assert findings[0].kind == "overloaded_channel"
    assert {each.grade for each in profile.channels if not each.bytes} == {"idle"}


@pytest.mark.parametrize(
    ("costs", "layers", "work", "advice"),
    [
        ({"write_cycles": 2000}, 24, "writing descriptors", "fewer kernel calls and transfers"),
        ({"write_cycles": 2000}, 1, "setting routes", "a larger batch, since routes"),
        ({"token_cycles": 100_000}, 4, "reacting to tokens", "fewer exchanges between columns"),
    ],
)
def test_a_slow_controller_is_named_with_what_it_spends_its_time_on(costs, layers, work, advice):
    profile, findings = npu_findings(
        place(conv_layers(layers, 8, 16), with_control_costs(resolve_target(A080), **costs))
    )
    assert (findings[0].kind, findings[0].limit) == ("control", "control")
    assert f"waiting for controllers ({work}" in findings[0].message
    assert advice in findings[0].advice
    assert sum(layer.critical.control for layer in profile.layers) > profile.cycles / 2
    assert "control" in {layer.limit for layer in profile.layers}


def test_free_control_takes_only_the_fetch_of_its_first_page():
    target = with_control_costs(resolve_target(A080), write_cycles=1e-9, word_cycles=1e-9, token_cycles=0)
    profile, _ = npu_findings(place(conv_layers(2, 8, 16), target))
    assert 325 < profile.layers[0].critical.control <= 325 + 2048
    assert profile.layers[1].critical.control == 0


def test_a_free_channel_with_a_waiting_transfer_is_the_arrays_fault():
    # Channel 0: the third transfer is ready at 10, and the channel stands free from 20 to 30 and from 40 to 55.
    channel, ready, start, end = map(integers, ([0, 0, 0, 1], [0, 30, 10, 5], [0, 30, 55, 9], [20, 40, 60, 12]))
    assert _blocked_cycles(channel, ready, start, end).tolist() == [0, 0, 25, 4]


def test_the_host_has_findings_of_its_own():
    details = build_details(place(split_model(), batch=2))
    findings, time = {each.kind: each for each in details.profile.findings}, details.summary.host.times["float"]
    assert "1 Asinh" in findings["cpu_subgraphs"].message
    stakes_ms = [findings[kind].stake_ms for kind in ("cpu_subgraphs", "host_conversion")]
    assert min(stakes_ms) > 0 and sum(stakes_ms) == pytest.approx(time.total_ms - time.calls_ms)
    assert {findings[kind].limit for kind in ("cpu_subgraphs", "host_conversion")} == {"host"}


def test_a_model_with_nothing_on_the_npu_has_a_profile():
    g = GraphBuilder()
    details = build_details(place(g.model(g.op("Asinh", g.input("x", (1, 8))))))
    assert (details.summary.latency_ms, details.summary.samples_per_s, details.profile.layers) == (0, None, ())
    assert [finding.kind for finding in details.profile.findings] == ["cpu_subgraphs"]
