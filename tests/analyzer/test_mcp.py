"""`mapper mcp`, through the SDK's own client."""

import asyncio
import json
import os
import shutil
import statistics
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from mapper.analyzer.dumps import find_dumps
from mapper.analyzer.library import Library
from mapper.analyzer.queries.catalogue import MOST_ANSWER_BYTES, QUERIES
from tests.analyzer.board import RUNS, write_samples
from tests.small_models import ROOT

mcp = pytest.importorskip("mcp")

STATISTICS = ("mean_mb_s", "min_mb_s", "max_mb_s", "deviation_mb_s", "variation_percent")
BOARD = "board.measured.csv"


def call_all(server, calls):
    async def session():
        async with mcp.Client(server) as client:
            return (await client.list_tools()).tools, [await client.call_tool(*each) for each in calls]

    with ThreadPoolExecutor(1) as thread:  # The browser's driver may have a loop running in this one.
        return thread.submit(asyncio.run, session()).result()


def in_process(folder, *calls):
    from mapper.analyzer.mcp_server import mcp_server

    return call_all(mcp_server(Library(lambda: find_dumps(folder))), calls)[1]


def channel_of(row):
    return f"{row['direction']} {row['column']}:{row['channel']}"


def files_in(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.fixture(scope="module")
def asked(folder, digits, tmp_path_factory):
    """The folder that the server is asked about."""
    root = tmp_path_factory.mktemp("asked")
    for name in ("digits", "searched", "awkward"):
        shutil.copytree(folder / name, root / name)
    write_samples(root / BOARD, [layer.name for layer in digits.profile.layers], digits.profile.channels[0].column)
    return root


@pytest.fixture(scope="module")
def answers(asked):
    """The six questions, asked of the command over stdio."""
    searched, board = {"compile": "searched", "limit": 50}, {"compile": "digits", "samples": BOARD}
    calls = {
        "statistics": ("channel_statistics", searched),
        "board statistics": ("channel_statistics", board),
        "minimum": ("channel_minimum", searched),
        "board minimum": ("channel_minimum", board),
        "repeatability": ("repeatability", searched),
        "board repeatability": ("repeatability", board),
        "bounds": ("bounds", searched),
        "fallback": ("cpu_fallbacks", {"compile": "awkward", "node": "@cpu"}),
        "compare": ("compare", searched | {"other": "digits"}),
    }
    before = files_in(asked)
    command = mcp.StdioServerParameters(command=sys.executable, args=["-m", "mapper", "mcp", str(asked)], cwd=ROOT)
    tools, results = call_all(command, calls.values())
    assert [tool.name for tool in tools] == list(QUERIES)
    assert all(tool.description and tool.annotations.read_only_hint for tool in tools)
    assert files_in(asked) == before
    for name, result in zip(calls, results, strict=True):
        assert json.loads(result.content[0].text) == result.structured_content
        assert ("board's samples" if "board" in name else "simulated") in result.structured_content["note"]
    return {name: result.structured_content for name, result in zip(calls, results, strict=True)}


@pytest.fixture
def profile(cli, asked):
    return lambda name, *flags: cli("profile", asked / name, "--json", *flags).json


def microseconds(report, cycles):
    return pytest.approx(1000 * report["latency_ms"] * cycles / report["cycles"], abs=0.002)


def rates_by_channel(report):
    rates = {}
    for row in report["layer_channels"]:
        rates.setdefault(channel_of(row), {})[row["layer"]] = row["mb_s"]
    return rates


def test_1_the_statistics_of_each_channel_and_column(answers, profile, asked):
    for answer, report in (
        (answers["statistics"], profile("searched")),
        (answers["board statistics"], profile("digits", "--measured", asked / BOARD)),
    ):
        assert answer["source"] == report["source"]
        found = {row["channel"]: [row[key] for key in STATISTICS] for row in answer["channels"]["rows"]}
        assert found == {channel_of(row): [row[key] for key in STATISTICS] for row in report["channels"]}
        pooled = {(str(row["column"]), row["direction"]): [] for row in report["channels"]}
        for row in report["layer_channels"]:
            pooled[str(row["column"]), row["direction"]].append(row["mb_s"])
        assert answer["columns"]["total"] == len(pooled)
        for row in answer["columns"]["rows"]:
            rates = pooled[row["column"], row["direction"]] or [0]
            mean, deviation = statistics.mean(rates), statistics.stdev(rates) if len(rates) > 1 else 0
            expected = mean, min(rates), max(rates), deviation, 100 * deviation / (mean or 1)
            assert [row[key] for key in STATISTICS] == pytest.approx(expected, abs=0.01)


def test_2_the_layer_behind_a_minimum_and_whether_it_is_so_every_time(answers, profile, asked):
    report = profile("searched")
    rates, rows = rates_by_channel(report), answers["minimum"]["channels"]["rows"]
    least = {channel_of(row): row["min_mb_s"] for row in report["channels"] if row["layers"]}
    assert {row["channel"]: row["min_mb_s"] for row in rows} == least
    assert all(rates[row["channel"]][row["layer"]] == row["min_mb_s"] and row["every_time"] for row in rows)
    assert "every inference repeats these rates exactly" in answers["minimum"]["answer"]

    report = profile("digits", "--measured", asked / BOARD)
    first, second = (layer["name"] for layer in report["layers"][:2])
    zero, one = (row["min_mb_s"] for row in report["channels"])
    keys = ("layer", "min_mb_s", "every_time", "runs_as_minimum", "runs")
    assert [tuple(map(row.get, keys)) for row in answers["board minimum"]["channels"]["rows"]] == [
        (first, zero, True, RUNS, report["runs"]),
        (second, one, False, RUNS * 2 // 3, report["runs"]),
    ]


def test_3_whether_layers_that_share_a_channel_repeat(answers, profile, asked):
    measured = profile("digits", "--measured", asked / BOARD)
    for answer, report in ((answers["repeatability"], profile("searched")), (answers["board repeatability"], measured)):
        rates = rates_by_channel(report)
        means = {channel_of(row): row["mean_mb_s"] for row in report["channels"]}
        assert answer["by_channel"]["total"] == sum(len(each) for each in rates.values() if len(each) > 1) > 0
        for row in answer["by_channel"]["rows"]:
            assert row["mb_s"] == rates[row["channel"]][row["layer"]]
            assert row["of_channel_mean_percent"] == pytest.approx(100 * row["mb_s"] / means[row["channel"]], abs=0.01)
    paces = {(row["layer"], row["channel"][-1]): row["pace"] for row in answer["by_channel"]["rows"]}
    names = [layer["name"] for layer in measured["layers"]]
    assert [paces[name, "0"] for name in names] == ["slow", "fast", "fast", "typical"]
    assert [paces[name, "1"] for name in names] == ["typical", "erratic", "fast", "typical"]
    assert f"Erratic on some channel: {names[1]}." in answer["answer"]


def test_4_what_bounds_each_layer_and_what_to_try(answers, profile):
    report, answer = profile("searched"), answers["bounds"]
    rows = {row["layer"]: row for row in answer["layers"]["rows"]}
    assert set(rows) == {layer["name"] for layer in report["layers"]}
    for layer in report["layers"]:
        row = rows[layer["name"]]
        assert (row["bound"], row["efficiency"]) == (layer["bound"], layer["efficiency"])
        assert row["latency_us"] == microseconds(report, layer["latency_cycles"])
        assert layer["critical"].get(row["main_cause"], 0) == max(layer["critical"].values())
        assert row["advice"].startswith("Try " if layer["latency_cycles"] else "Nothing")
    for total in answer["totals"]:
        own = [layer["latency_cycles"] for layer in report["layers"] if layer["bound"] == total["bound"]]
        assert (total["layers"], total["latency_us"]) == (len(own), microseconds(report, sum(own)))


def test_5_why_a_node_fell_to_the_cpu(answers, profile, cli, asked):
    answer, (node,) = answers["fallback"], cli("inspect", asked / "awkward", "--json").json["cpu_nodes"]
    (row,) = answer["nodes"]["rows"]
    assert (row["node"], row["op_type"], row["reason"]) == (node["name"], node["op_type"], node["reason"])
    assert node["reason"].rstrip(".") in answer["answer"]
    assert answer["cpu_subgraphs"] == profile("awkward")["cpu_subgraphs"] == 1


def test_6_what_changed_and_why_one_is_faster(answers, profile):
    answer, sides = answers["compare"], {"this_us": profile("searched"), "other_us": profile("digits")}
    rows = {row["layer"]: row for row in answer["layers"]["rows"]}
    for side, report in sides.items():
        assert answer[side] == microseconds(report, report["cycles"])
        for layer in report["layers"]:
            assert rows[layer["name"]][side] == microseconds(report, layer["latency_cycles"])
        for row in answer["causes"]:
            assert row[side] == microseconds(report, sum(each["critical"][row["cause"]] for each in report["layers"]))
    assert sum(row["net_us"] for row in rows.values()) == pytest.approx(
        answer["this_us"] - answer["other_us"], abs=0.01
    )
    assert answer["settings"] == [{"setting": "strategy", "other": "data_parallel", "this": "local_search"}]
    assert f"gained, most of all {min(rows.values(), key=lambda row: row['net_us'])['layer']} (" in answer["answer"]


def test_only_the_folder_is_read_and_bad_calls_name_the_cure(asked, tmp_path):
    inside = tmp_path / "inside"
    shutil.copytree(asked / "digits", inside / "own")
    (inside / "out.details.json").symlink_to(asked / "searched/details.json")
    (inside / "out.measured.csv").symlink_to(asked / BOARD)
    (inside / "linked").symlink_to(asked / "searched")
    (inside / "bad.measured.csv").write_text("inference,layer,column,channel,direction,MB/s\n1,a,0,0,up,5\n")
    os.mkfifo(inside / "pipe.measured.csv")
    refused = {
        "outside the folder": ("overview", {"compile": "out"}),
        "no compile 'linked'": ("overview", {"compile": "linked"}),
        "no compile '../": ("compare", {"other": os.path.relpath(asked / "searched", inside)}),
        "Choose from: own/details.json": ("overview", {"compile": str(asked / "searched/details.json")}),
        "out.measured.csv links to a file outside": ("correlations", {"samples": "out.measured.csv"}),
        "there are no samples": ("correlations", {"samples": str(asked / BOARD)}),
        "Write read or write": ("correlations", {"samples": "bad.measured.csv"}),
        "is not a file": ("correlations", {"samples": "pipe.measured.csv"}),
        "Did you mean layers?": ("layer", {}),
        "Its arguments are": ("layers", {"top": 3}),
        "<= 50": ("layers", {"limit": 51}),
        "missing required field `layer`": ("layer_causes", {}),
        "no layer on the NPU has": ("layer_causes", {"layer": "nothing like it"}),
        "They go from read": ("channel_minimum", {"channel": "99:0"}),
    }
    for cure, result in zip(refused, in_process(inside, *refused.values()), strict=True):
        assert result.is_error, cure
        assert cure in result.content[0].text
        assert str(tmp_path) not in result.content[0].text


def test_answers_stay_small_and_a_clipped_name_is_found_again(asked, digits, tmp_path):
    details = json.loads((asked / "digits/details.json").read_text())
    details["nodes"] = [details["nodes"][0] | {"name": f"{'é' * 5000}/node {each}"} for each in range(300)]
    (tmp_path / "details.json").write_text(json.dumps(details))
    (first,) = in_process(tmp_path, ("cpu_fallbacks", {"node": "node", "limit": "50", "compile": None}))
    table = first.structured_content["nodes"]
    assert len(first.content[0].text.encode()) <= MOST_ANSWER_BYTES
    assert (table["total"], 10 < len(table["rows"]) < 50) == (300, True)
    following, again = in_process(
        tmp_path,
        ("cpu_fallbacks", {"node": "node", "offset": 299}),
        ("cpu_fallbacks", {"node": table["rows"][0]["node"]}),
    )
    assert [row["node"][-9:] for row in following.structured_content["nodes"]["rows"]] == ["/node 299"]
    assert again.structured_content["nodes"]["rows"] == table["rows"][:1]


def test_the_command_names_what_it_lacks(cli, asked, monkeypatch):
    assert "absolute path" in cli("mcp", "missing", status=2).err
    monkeypatch.setitem(sys.modules, "mcp", None)
    assert "pip install '.[mcp]'" in cli("mcp", asked, status=2).err
