import json
import re
from pathlib import Path

import pytest
from msgspec.structs import replace

from mapper import MapperError
from mapper.tools.zoo.baseline import Tolerances, find_changes
from mapper.tools.zoo.options import Requirements
from mapper.tools.zoo.results import read_results
from snapshot_format.manifest import EXCHANGES
from snapshot_format.summary import CpuNode, HostSummary, HostTime

FORMAT_1 = Path(__file__).parents[1] / "released" / "results.format1.json"
"""Written by the first release. Every later one must read it."""


@pytest.fixture
def old():
    return read_results(FORMAT_1).results[0]


def changes(old, tolerances=None, **differences):
    found = find_changes([old], [replace(old, **differences)], tolerances or Tolerances())
    return [(each.kind, each.regression, each.layers) for each in found]


def slower(old, factor):
    layer, growth_ms = list(old.layer_ms)[2], old.latency_ms * (factor - 1)
    return {
        "latency_ms": old.latency_ms + growth_ms,
        "layer_ms": old.layer_ms | {layer: old.layer_ms[layer] + growth_ms},
    }


def test_latency_counts_past_its_tolerance_and_names_the_layer(old):
    layer = list(old.layer_ms)[2]
    assert changes(old) == changes(old, **slower(old, 1.02)) == []
    assert changes(old, **slower(old, 1.03)) == [("latency", True, (layer,))]
    assert changes(old, Tolerances(latency_percent=5), **slower(old, 1.03)) == []
    assert changes(old, **slower(old, 0.9)) == [("latency", False, (layer,))]


def test_a_new_timing_model_fails_and_the_rest_is_still_compared(old):
    assert changes(old, timing_model="other", **slower(old, 2)) == [("timing_model", True, ())]
    assert ("npu_share", True, ()) in changes(old, timing_model="other", macs_npu=old.macs_npu // 2)


def test_accuracy_counts_on_every_output_and_names_the_layer(old):
    layer = next(iter(old.layer_sqnr_db))
    old = replace(old, sqnr_db=30.0, output_sqnr_db={"a": 30.0, "b": 50.0})
    assert changes(old, sqnr_db=29.5, output_sqnr_db={"a": 29.5, "b": 50.0}) == []
    worse = {"output_sqnr_db": {"a": 30.0, "b": 40.0}, "layer_sqnr_db": old.layer_sqnr_db | {layer: 3.0}}
    assert changes(old, **worse) == [("accuracy", True, (layer,))]
    assert changes(old, sqnr_db=20.0, output_sqnr_db={"renamed": 20.0}) == [("accuracy", True, ())]
    assert changes(old, sqnr_db=None, output_sqnr_db={}) == [("accuracy", True, ())]


def test_a_node_that_falls_to_the_cpu_counts_even_without_macs(old):
    fallen = {"cpu_nodes": (CpuNode("softmax_1", "Softmax", "too wide"),)}
    assert changes(old, **fallen) == [("npu_share", True, ("softmax_1",))]
    assert changes(old, Tolerances(npu_share_percent=1), **fallen) == [("npu_share", False, ("softmax_1",))]


def test_a_message_never_goes_from_a_figure_to_the_same(old):
    def message(**differences):
        [change] = find_changes([old], [replace(old, **differences)], Tolerances(0, 0))
        return change.message

    assert "%" not in message(cpu_nodes=(CpuNode("softmax_1", "Softmax", "too wide"),))
    assert "from 100.000% to 99.9998%" in message(macs_npu=old.macs_npu - 1)
    before, now = re.search(r"from (\S+) to (\S+) ms", message(**slower(old, 1.000001))).groups()
    assert float(before) < float(now)


def test_a_job_may_come_but_neither_go_nor_change_its_settings(old):
    assert changes(old, network="other", job="other") == [("new", False, ()), ("missing", True, ())]
    assert changes(old, batch=7, **slower(old, 7)) == [("batch", True, ())]
    assert changes(old, job="other", ip="other", strategy="other") == [("ip", True, ()), ("strategy", True, ())]
    assert changes(old, calibration="synthetic") == [("calibration", True, ())]
    added = find_changes([old], [replace(old, job="other", ip="other"), old], Tolerances())
    assert [(each.kind, each.regression) for each in added] == [("new", False)]


def test_a_released_job_that_is_now_auto_is_compared_by_its_figures(old):
    assert changes(old, job="auto", precision="auto") == [("precision", False, ())]
    assert changes(old, job="auto", precision="auto", **slower(old, 2))[1][:2] == ("latency", True)


def test_a_limit_is_missed_when_its_figure_is_short_or_unknown(old):
    def missed(required, **differences):
        return [each.limit for each in required.misses(replace(old, **differences))]

    every = Requirements(old.latency_ms, old.sqnr_db, 1, 0.9)
    assert missed(every, top1=0.9) == missed(every, top1=1, sqnr_db=None, calibration_sqnr_db=99) == []
    assert missed(every, top1=0.89, macs_npu=old.macs_npu - 1) == ["min_npu_share", "min_top1"]
    assert missed(every, npu_subgraphs=0, sqnr_db=None) == ["max_latency_ms", "min_sqnr", "min_top1"]


def test_the_format_is_versioned_and_open_to_new_keys(tmp_path):
    document, path = json.loads(FORMAT_1.read_text()), tmp_path / "results.json"
    assert [each.job.partition(".")[0] for each in read_results(FORMAT_1).failed] == ["absent"]
    document["results"][0]["novelty"] = document["novelty"] = 1
    path.write_text(json.dumps(document), encoding="utf-8-sig")
    assert read_results(path) == read_results(FORMAT_1)
    escaping = {"results": [document["results"][0] | {"job": "../up"}]}
    for change, cause in [({"format_version": 2}, "Upgrade"), ({"format": 1}, "does not hold"), (escaping, "damaged")]:
        path.write_text(json.dumps(document | change))
        with pytest.raises(MapperError, match=cause):
            read_results(path)


def with_host(result, float_ms, **differences):
    times = {each: HostTime(input_copy_ms=float_ms * (each == "float"), calls_ms=0.2) for each in EXCHANGES}
    result = replace(result, **differences)
    end_to_end_ms = {each: result.latency_ms + time.total_ms for each, time in times.items()}
    return replace(
        result,
        host=HostSummary(name="A72", cores=2, extrapolated=False, unsized_nodes=0, times=times),
        end_to_end_ms=end_to_end_ms,
        end_to_end_range_ms={each: (ms, ms) for each, ms in end_to_end_ms.items()},
    )


def test_the_host_is_gated_under_the_exchange_and_hides_no_slower_npu(old):
    def kinds(before, now):
        return [(each.kind, each.regression) for each in find_changes([before], [now], Tolerances())]

    before = with_host(old, 10)
    assert kinds(before, with_host(old, 11)) == [("end_to_end", True)]
    assert kinds(before, with_host(old, 11, exchange="native")) == kinds(old, before) == []
    assert kinds(before, with_host(old, 10, **slower(old, 1.1))) == [("latency", True)]
    assert kinds(before, with_host(old, 5, **slower(old, 1.1))) == [("latency", False), ("end_to_end", False)]


def test_a_latency_limit_is_end_to_end(old):
    limit = Requirements(max_latency_ms=old.latency_ms + 1)
    [miss] = limit.misses(with_host(old, 10))
    assert "end to end with float" in miss.message and "--exchange quantized gives" in miss.message
    assert not list(limit.misses(with_host(old, 10, exchange="zero-copy")))
