"""Every command that shows a latency shows its range, the reason and the device's profile."""

import csv
import io
from pathlib import Path

import pytest
from markdown_it import MarkdownIt
from msgspec.structs import replace

from mapper.tools import figures
from mapper.tools.zoo.reports.tables import results_csv, results_markdown, results_table
from mapper.tools.zoo.results import read_results
from tests.small_models import A080, ROOT, conv_model, from_text
from tests.tools.helpers import saved

RELEASED = ROOT / "tests" / "released"
AMD = ("--strategy", "data_parallel")
ODD_PROFILE = "=<b>|*x*"


@pytest.fixture
def model(tmp_path):
    return saved(conv_model(), tmp_path / "conv.onnx")


def device_file(path, profile):
    """Its constants come from timings of the device TIMED."""
    tables = f'[profile]\nname = "{profile}"\n[evidence]\ndevice = "TIMED"\ntimings = 5\n'
    path.write_text(f'base = "VE2802"\nname = "{path.stem}"\nips = ["O16_A080_M3"]\n{tables}')
    return path


@pytest.fixture
def timed_device(tmp_path):
    return device_file(tmp_path / "TIMED.toml", "vendor")


@pytest.fixture
def untimed_device(tmp_path):
    return device_file(tmp_path / "UNTIMED.toml", ODD_PROFILE)


def span(summary):
    low_ms, high_ms = summary["latency_range_ms"]
    return f"{figures.number(low_ms)} to {figures.number(high_ms)}"


@pytest.mark.parametrize("command", ["inspect", "profile"])
def test_a_snapshot_has_a_line_for_its_range_and_one_for_the_reason(cli, digits_snapshot, command):
    summary = cli("inspect", digits_snapshot, "--json").json
    lines = cli(command, digits_snapshot).out.splitlines()
    [at] = [index for index, line in enumerate(lines) if span(summary) in line]
    assert "simulated" in lines[at - 1].lower()
    assert f"ms, estimated, with the profile {summary['profile']}" in lines[at]
    assert lines[at + 1].endswith(summary["latency_range_reason"])
    document = cli(command, digits_snapshot, "--json").json
    for key in ("latency_range_ms", "latency_range_reason", "profile", "extrapolated"):
        assert document[key] == summary[key] is not None


@pytest.mark.parametrize("command", ["inspect", "profile"])
def test_a_snapshot_of_format_1_has_no_range(cli, command):
    text = cli(command, RELEASED / "first/snapshot").out
    assert "Range" not in text and "None" not in text


def test_a_model_with_nothing_on_the_npu_has_no_range(cli, tmp_path):
    model = saved(from_text("g (float[1,8] x) => (int64[2,M] y) { y = NonZero(x) }"), tmp_path / "g.onnx")
    text = cli("compile", model, "-o", "snap").out + cli("profile", "snap").out + cli("compare", model, *AMD).out
    assert "0 to 0" not in text and "that wide" not in text


def test_ips_and_compile_say_which_device_is_extrapolated(cli, model, timed_device, untimed_device):
    for device, profile, is_extrapolated in ((timed_device, "vendor", False), (untimed_device, ODD_PROFILE, True)):
        [listed] = cli("ips", "--device", device, "--json").json["ips"]
        assert (listed["profile"], listed["extrapolated"]) == (profile, is_extrapolated)
        assert f"{profile}{', extrapolated' * is_extrapolated}  " in cli("ips", "--device", device).out
        text = cli("compile", model, "--ip", f"{device}:O16_A080_M3", *AMD).out
        assert f"with the profile {profile}{', on an extrapolated device' * is_extrapolated}\n" in text


def test_compare_gives_each_row_its_range_in_every_format(cli, model, timed_device, untimed_device):
    command = ("compare", model, "--ip", f"{timed_device}:O16_A080_M3,{untimed_device}:O16_A080_M3", *AMD)
    files = ("--csv", "c.csv", "--markdown", "m.md")
    timed, untimed = results = cli(*command, *files, "--json").json["results"]
    # The second run must know the first one's files for its own.
    printed = cli(*command, *files).out
    page = MarkdownIt().enable("table").render(Path("m.md").read_text())
    rows = list(csv.DictReader(io.StringIO(Path("c.csv").read_text())))
    assert list(rows[0])[17:20] == ["timing_model", "search_s", "latency_low_ms"]
    for result, row in zip(results, rows, strict=True):
        assert [float(row["latency_low_ms"]), float(row["latency_high_ms"])] == result["latency_range_ms"]
        assert row["latency_range_reason"] == result["latency_range_reason"]
        assert all(span(result) in text and result["latency_range_reason"] in text for text in (printed, page))
    assert [(row["profile"], row["extrapolated"]) for row in rows] == [
        ("vendor", "false"),
        (f"'{ODD_PROFILE}", "true"),
    ]
    assert f"vendor on {timed['ip']}; {ODD_PROFILE} on {untimed['ip']}. Extrapolated: {untimed['ip']}." in printed
    assert "=&lt;b&gt;|*x*" in page and "<b>" not in page


def test_plan_scales_each_range_to_the_shared_latency(cli, model):
    result = cli("plan", model, model, "--ip", A080, "--batch", 1, *AMD, "--json").json
    assert len(result["assignments"]) == 2
    for each in result["assignments"]:
        alone = cli("inspect", each["snapshot"], "--json").json
        stretch = each["latency_ms"] / alone["latency_ms"]
        assert stretch > 1.5
        assert each["latency_range_ms"] == pytest.approx([stretch * end_ms for end_ms in alone["latency_range_ms"]])
        assert each["latency_range_reason"] == alone["latency_range_reason"] and not each["demand_at_risk"]
        assert (result["profile"], result["extrapolated"]) == (alone["profile"], alone["extrapolated"])


@pytest.mark.parametrize("flag", ["--latency", "--rate"])
def test_plan_says_when_only_the_high_end_misses_a_demand(cli, model, flag):
    command = ("plan", model, "--ip", A080, "--batch", 1, *AMD)
    [free] = cli(*command, "--json").json["assignments"]
    total_ms, (low_ms, high_ms) = free["total_ms"], free["total_range_ms"]
    for allowed_ms in (1.01 * high_ms, (total_ms + high_ms) / 2, 0.99 * total_ms, 0.99 * low_ms):
        status, is_at_risk = int(allowed_ms < total_ms), total_ms < allowed_ms < high_ms
        text = cli(*command, flag, allowed_ms if flag == "--latency" else 1e3 / allowed_ms, status=status).out
        assert ("conv meets its demand by the simulated time, but not at the high end" in text) == is_at_risk
        assert ("only at the hopeful end" in text) == (low_ms < allowed_ms < total_ms)
        assert span({"latency_range_ms": (low_ms, high_ms)}) in text and free["latency_range_reason"] in text


def test_a_zoos_old_results_are_shown_without_ranges():
    old = read_results(RELEASED / "zoo.results.json")
    assert {row["latency_high_ms"] for row in csv.DictReader(io.StringIO(results_csv(old)))} == {""}
    assert not any(word in results_markdown(old) for word in ("None", "Profile", "Why"))


def test_a_zoo_prints_only_the_widest_ranges_reason():
    old = read_results(RELEASED / "zoo.results.json")
    jobs = {"slow": ((10.0, 20.0), "One."), "wide": ((1.0, 3.0), "Two."), "alike": ((2.0, 4.0), "One.")}
    results = replace(
        old,
        results=tuple(
            replace(old.results[0], job=job, latency_range_ms=ends_ms, latency_range_reason=reason)
            for job, (ends_ms, reason) in jobs.items()
        ),
    )
    assert results_table(results).notes[-2:] == (
        "Why that range for slow, alike: One.",
        "Why that range for wide: Two.",
    )
    [brief] = [note for note in results_table(results, is_brief=True).notes if note.startswith("Why")]
    assert brief.endswith("that of wide, is that wide: Two.")
