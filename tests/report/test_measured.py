import csv
import io
import statistics

import numpy as np
import pytest

from mapper.errors import MapperError
from mapper.io.csv_text import csv_text
from mapper.report.profile.measured import measured_profile
from mapper.report.profile.samples import Sample, read_samples
from mapper.report.profile.throughput import analyze, grade
from mapper.target import resolve_target

TARGET = resolve_target("ve2-xc2ve3858")
PEAK = 10_000
HEADER = "inference,layer,column,channel,direction,MB/s"
TWO_READS = [(0, 0, "read"), (0, 1, "read")]


def samples(rate, runs=12, layers=10):
    return [
        Sample(run, f"layer{layer}", 0, channel, "read", float(rate(run, layer, channel)))
        for run in range(runs)
        for layer in range(layers)
        for channel in (0, 1)
    ]


def read(tmp_path, text, encoding="utf-8"):
    path = tmp_path / "board.csv"
    path.write_bytes(text.encode(encoding))
    return read_samples(path, TARGET.device)


def test_statistics_agree_with_the_standard_library_and_leave_out_idle_layers():
    rates = np.random.default_rng(0).uniform(500, 9000, (30, 2))
    rates[::5, 1] = 0
    found = analyze(rates, TWO_READS, PEAK)
    first, second = (rates[rates[:, 1] > 0, index].tolist() for index in (0, 1))
    channel = found.channels[1]
    assert (channel.layers, channel.low_layers) == (24, sum(rate < 2000 for rate in second))
    assert (channel.mean_mb_s, channel.min_mb_s, channel.max_mb_s, channel.deviation_mb_s) == pytest.approx(
        (statistics.mean(second), min(second), max(second), statistics.stdev(second)), abs=0.01
    )
    assert channel.variation_percent == pytest.approx(
        100 * statistics.stdev(second) / statistics.mean(second), abs=0.01
    )
    assert found.correlations[0].r == pytest.approx(statistics.correlation(first, second), abs=0.001)
    assert found.lowest[0].channel == 0


def test_grades_change_at_their_shares_of_the_peak():
    rates = (999, 1000, 4999, 5000, 8000, 8001)
    assert [grade(rate, PEAK) for rate in rates] == ["critical", "warning", "warning", "good", "good", "excellent"]


@pytest.mark.parametrize(
    ("odd_layers", "verdict"),
    [
        ([(900, 900)], "neutral"),
        ([(900, 900)] * 2, "shared_bottleneck"),
        ([(900, 9000)] * 2, "neutral"),
        ([(900, 9000), (9000, 900), (900, 9000)], "load_balancing"),
        ([(900, 9000)] * 3 + [(900, 900)] * 2, "shared_bottleneck"),
        ([(0, 9000)] * 8, "neutral"),
        ([(1900, 2100)] * 8, "neutral"),
    ],
)
def test_the_verdict_on_ten_layers(odd_layers, verdict):
    rates = np.array(odd_layers + [(9000, 9000)] * (10 - len(odd_layers)), float)
    assert analyze(rates, TWO_READS, PEAK).verdict == verdict


def test_one_slow_write_among_many_good_reads_is_no_shared_bottleneck():
    rates = np.array([(9000, 0)] * 19 + [(9000, 100)], float)
    found = analyze(rates, [(0, 0, "read"), (0, 0, "write")], PEAK)
    assert (found.verdict, [each.verdict for each in found.directions]) == ("neutral", ["neutral", "shared_bottleneck"])


def test_warm_up_runs_are_dropped():
    found = measured_profile(samples(lambda run, *_: 500 if run < 3 else 9000, runs=13), TARGET)
    assert (found.warmup_runs, found.runs, found.warnings, found.findings) == (3, 10, (), ())
    assert [channel.mean_mb_s for channel in found.channels] == [9000, 9000]


def test_few_runs_and_impossible_rates_are_warned_of():
    few, fast = measured_profile(samples(lambda *_: 11_000, runs=5), TARGET).warnings
    assert "only 4 of 5 runs" in few
    assert "11,000 MB/s" in fast
    with pytest.raises(MapperError, match="leaves none"):
        measured_profile(samples(lambda *_: 9000, runs=5), TARGET, warmup_runs=5)


def test_a_layer_that_is_slow_every_time_is_told_from_one_that_is_slow_once():
    found = measured_profile(
        samples(lambda run, layer, _: 800 if layer == 3 or (layer, run) == (5, 7) else 9000), TARGET
    )
    assert found.always_slow_layers == ("layer3",)
    assert (found.layers[5].low_runs, found.layers[5].runs) == (1, 11)
    assert [(finding.kind, finding.layer) for finding in found.findings] == [("always_slow_layer", "layer3")]


def test_one_slow_channel_is_named():
    found = measured_profile(samples(lambda _run, _layer, channel: 1000 if channel else 9000), TARGET)
    assert (found.verdict, found.findings[0].kind, found.findings[0].channel) == ("load_balancing", "slow_channel", 1)


def test_a_falling_channel_has_a_trend_and_a_missing_layer_makes_none():
    found = measured_profile(samples(lambda run, _, channel: 9000 - 200 * run * channel), TARGET)
    assert [trend.trend for trend in found.trends] == ["steady", "falling"]
    assert found.trends[1].change_percent == pytest.approx(-100 * 2000 / 7800, abs=0.01)
    gappy = samples(lambda run, layer, _: 3000 if layer > 4 else 9000 * (run < 6))
    assert [trend.trend for trend in measured_profile(gappy, TARGET).trends] == ["steady", "steady"]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (f"{HEADER}\n1,é,2,0,read,1234.5\n", "utf-8"),
        (f"{HEADER.upper()}\r\n\r\n1,é,2,0,READ,1234.5\r\n,,,,,\r\n", "utf-8-sig"),
        (f"sep=;\nBoard 7\n{HEADER.replace(',', ';')}\n1;é;2;0;read;1.234,5\n", "utf-8"),
        ("mb_s\tnote\tdirection\tchannel\tcolumn\tlayer\trun\n1 234,5\tx\tRead\t0\t2.0\té\t1\n", "utf-16"),
        (f'{HEADER}\n1, "é", 2, 0, read, "1,234.5"\n{HEADER}\n', "utf-8"),
    ],
)
def test_samples_read_the_same_however_they_were_saved(tmp_path, text, encoding):
    assert read(tmp_path, text, encoding) == [Sample(1, "é", 2, 0, "read", 1234.5)]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no header"),
        (HEADER, "no samples"),
        (HEADER.replace("channel", "chanel"), "'chanel'"),
        (HEADER.replace("MB/s", "GB/s") + "\n1,a,0,0,read,4", "no column is headed MB/s"),
        (f"{HEADER}\n1,a,0,0,read,1234,5", "line 2: it has 7 cells"),
        (f'{HEADER}\n1,a,0,0,read,"1,234"', "decimals or a thousands separator"),
        (f'{HEADER}\n1,a,0,0,read,1.5\n1,b,0,0,read,"2,5"', "line 3: the MB/s"),
        (f"{HEADER}\n1,a,0,0,read,-3", "the MB/s"),
        (f"{HEADER}\n1,a,0,0,read,1e999", "the MB/s"),
        (f"{HEADER}\n1,a,0,0,up,3", "read or write"),
        (f"{HEADER}\n1,a,0,2,read,3", "no channel 0:2"),
    ],
)
def test_a_doubtful_file_is_refused_with_the_cause(tmp_path, text, cause):
    with pytest.raises(MapperError, match=cause):
        read(tmp_path, text)


def test_names_stay_text_in_csv_and_numbers_stay_numbers():
    names = ["=1+1", " @SUM(A1)", "-x", "\t=1", 'a,"b"\nc', "a;=1", "plain"]
    text = csv_text(["name", "value"], [(name, -1.5) for name in names])
    rows = list(csv.reader(io.StringIO(text)))[1:]
    assert [name for name, _ in rows] == ["'=1+1", "' @SUM(A1)", "'-x", "'\t=1", *names[4:]]
    assert {value for _, value in rows} == {"-1.5"}
    assert '"a;=1"' in text


def test_the_command_analyses_samples_without_a_snapshot(tmp_path, cli):
    path = tmp_path / "board.csv"
    path.write_text(csv_text(HEADER.split(","), samples(lambda _run, _layer, channel: 1000 if channel else 9000, 5)))
    arguments = ("profile", "--measured", path, "--ip", TARGET.ip)
    result = cli(*arguments, "--json")
    assert [channel["mean_mb_s"] for channel in result.json["channels"]] == [9000, 1000]
    assert "warning: only 4 of 5 runs" in result.err
    assert "DDR verdict: load balancing" in cli(*arguments).out
    narrowed = cli(*arguments, "--json", "--interface-tile", "detailed_ddr_read_bandwidth:0")
    assert narrowed.json["verdict"] == "neutral"
