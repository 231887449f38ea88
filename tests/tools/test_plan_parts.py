"""`mapper plan` as a buyer uses it: end to end, with the wait for a batch, over several parts."""

import itertools
import random
from pathlib import Path

import pytest

from mapper.tools.plan.demands import ModelDemand
from mapper.tools.plan.host_cores import HostThread, shared_host_ms
from tests.small_models import from_text
from tests.tools.helpers import saved

QUICK = ("--strategy", "data_parallel", "--effort", "fast", "--json")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    text = "g (float[N,64,28,28] x) => (float[N,64,28,28] y) { y = Conv<pads=[2,2,2,2]>(x, w) }"
    return saved(from_text(text, w=(64, 64, 5, 5)), tmp_path_factory.mktemp("model") / "conv.onnx")


def test_it_names_the_host_and_the_exchange_that_helps(cli, model):
    command = ("plan", model, "--device", "VE2302,VE2802", "--batch", 1, "--rate", 700, *QUICK)
    done = cli(*command, status=1)
    assert done.json["device"] is None and not list(Path().iterdir())
    assert [each["resource"] for each in (*done.json["unmet"], *done.json["parts"])] == ["host"] * 3
    assert "The host fails" in done.err and "Try --exchange native" in done.err
    assert "Overlapping batches on 2" in done.err
    assert cli(*command, "--exchange", "native").json["device"] == "VE2302"


def test_it_picks_the_smallest_part_that_serves_when_asked_alone(cli, model):
    command = ("plan", model, "--batch", 1, "--exchange", "zero-copy", *QUICK)
    alone = {name: cli(*command, "--device", name).json["assignments"][0]["total_ms"] for name in ("VE2302", "VE2602")}
    result = cli(*command, "--device", "any", "--latency", sum(alone.values()) / 2, "-o", "out").json
    assert [each["device"] for each in result["parts"]] == ["VE2202", "VE2302", "VE2602", "XC2VE3858", "VE2802"]
    assert [each["serves"] for each in result["parts"]] == [False, False, True, True, True]
    assert result["device"] == "VE2602" and result["parts"][1]["resource"] == "npu"
    assert result["assignments"][0]["total_ms"] == alone["VE2602"]
    assert [each.name for each in Path("out").iterdir()] == ["snapshot.VE2602_NPU_IP_O00_A064_M1.conv"]


def test_the_wait_for_a_batch_counts_against_a_latency(cli, model):
    command = ("plan", model, "--device", "VE2202", "--exchange", "zero-copy", "--rate", 100, "--latency", 15, *QUICK)
    assert cli(*command).json["assignments"][0]["batch"] == 1
    assert cli(*command, "--batch", 4, status=1).json["unmet"][0]["resource"] == "batch"
    [together] = cli(*command, "--batch", 4, "--streams", 4).json["assignments"]
    assert together["wait_ms"] == 0
    [pair] = cli(*command, "--batch", 2).json["assignments"]
    assert pair["total_ms"] == pytest.approx(10 + pair["host_ms"] + pair["latency_ms"])


def test_three_models_share_two_cores(cli, model):
    command = ("--device", "VE2202", "--batch", 1, *QUICK)
    [alone] = cli("plan", model, *command).json["assignments"]
    rate = 1e3 / (alone["host_ms"] + 3.3 * alone["latency_ms"])
    done = cli("plan", model, model, model, *command, "--rate", rate, status=1)
    assert {each["resource"] for each in done.json["unmet"]} == {"host"} and "share 2 cores" in done.err


def test_the_verdict_is_under_amds_rule_with_the_search_beside_it(cli, model):
    command = ("plan", model, "--device", "VE2202", "--batch", 1, "--effort", "fast", "--json")
    by_rule, searched = cli(*command).json, cli(*command, "--strategy", "local_search").json
    assert (by_rule["strategy"], by_rule["compared_strategy"]) == ("data_parallel", "local_search")
    [one], [other] = by_rule["assignments"], searched["assignments"]
    assert one["compared_total_ms"] == other["total_ms"] < one["total_ms"] == other["compared_total_ms"]


@pytest.mark.parametrize(("batch", "streams"), list(itertools.product((1, 2, 3, 4, 6, 12), (1, 2, 4, 5))))
def test_no_sample_of_a_played_stream_waits_longer_than_the_total(batch, streams):
    demand, work_ms = ModelDemand(1000, None, streams), 0.5 * batch
    arrivals_ms = [sample // streams * streams for sample in range(3 * batch * streams)]
    free_ms, longest_ms = 0, 0
    for first in range(0, len(arrivals_ms), batch):
        free_ms = max(free_ms, arrivals_ms[first + batch - 1]) + work_ms
        longest_ms = max(longest_ms, free_ms - arrivals_ms[first])
    assert longest_ms <= demand.total_ms(batch, work_ms)
    if batch % streams == 0 or streams % batch == 0:
        assert longest_ms == demand.total_ms(batch, work_ms)


@pytest.mark.parametrize("seed", range(20))
def test_threads_never_get_more_cores_than_there_are(seed):
    generator = random.Random(seed)
    cores, count = generator.randint(1, 4), generator.randint(1, 8)
    threads = [HostThread(generator.uniform(0, 9), generator.uniform(0.1, 3), None) for _ in range(count)]
    times_ms = shared_host_ms(threads, cores)
    assert sum(each.host_ms / (ms + each.npu_ms) for each, ms in zip(threads, times_ms, strict=True)) <= cores + 1e-6
    if count <= cores:
        assert times_ms == tuple(each.host_ms for each in threads)
