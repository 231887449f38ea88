import csv
import io
from pathlib import Path
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from mapper.compiler import prepare
from mapper.tools.markup import Heading, TextTable, markdown_table
from tests.small_models import A080, A128, DIGITS, conv_model, from_text, split_model
from tests.tools.helpers import saved

SVG = "{http://www.w3.org/2000/svg}"


def test_by_default_it_runs_every_strategy_but_exact_and_draws_them(cli, tmp_path):
    model = saved(split_model(), tmp_path / "split.onnx")
    results = cli("compare", model, "--ip", A080, "--effort", "fast", "--json", "--chart", "c.svg").json["results"]
    by_name = {each["strategy"]: each for each in results}
    assert list(by_name) == ["data_parallel", "tensor_parallel", "pipeline", "greedy", "local_search"]
    search = by_name["local_search"]
    assert search["latency_ms"] == min(each["latency_ms"] for each in results)
    # Each step counts both NPU subgraphs, on the way from AMD's rule to the result.
    least_ms, most_ms = 0.7 * search["latency_ms"], 1.3 * by_name["data_parallel"]["latency_ms"]
    assert all(least_ms < step["estimate_ms"] < most_ms for step in search["search"])
    works = [step["work"] for step in search["search"]]
    assert works and works == sorted(works)

    chart = ElementTree.parse("c.svg").getroot()
    texts = [each.text for each in chart.iter(f"{SVG}text")]
    assert {*by_name, "The search's progress", f"{search['latency_ms']:#.4g} +CPU"} <= set(texts)
    bars = [float(each.get("width")) for each in chart.iter(f"{SVG}rect") if each.get("height") == "16"][:5]
    scale = bars[0] / results[0]["latency_ms"]
    assert bars == pytest.approx([scale * each["latency_ms"] for each in results], abs=0.2)
    assert not list(tmp_path.glob("snapshot.*"))


def test_it_quantizes_once_and_agrees_with_compile(cli, monkeypatch):
    calls, quantize = [], prepare.quantize
    monkeypatch.setattr(prepare, "quantize", lambda *args, **more: calls.append(1) or quantize(*args, **more))
    cases = (
        "--ip",
        f"{A080},{A128.lower()}",
        "--batch",
        "5",
        "--batch",
        "native",
        "--strategy",
        "greedy,Data-Parallel",
    )
    results = cli("compare", DIGITS, *cases, "--json", "--dump", "dump").json["results"]
    assert len(calls) == 1
    assert [(each["ip"], each["batch"]) for each in results[::2]] == [(A080, 5), (A128, 5), (A128, 8)]
    assert len(list(Path("dump").rglob("*.details.json"))) == 6
    for each in results:
        flags = ("--ip", each["ip"], "--batch", each["batch"], "--strategy", each["strategy"])
        assert cli("compile", DIGITS, *flags, "-o", "snap", "--json").json.items() <= each.items()


def test_a_models_name_stays_text_in_every_format(cli, tmp_path):
    name = "=1+1|<b>&*x*"
    command = ("compare", saved(conv_model(), tmp_path / f"{name}.onnx"), "--strategy", "data_parallel")
    [row] = csv.DictReader(io.StringIO(cli(*command, "--csv", "-", "--markdown", "m.md", "--chart", "c.html").out))
    assert row["network"] == f"'{name}"
    assert float(row["latency_ms"]) == cli(*command, "--json").json["results"][0]["latency_ms"]
    for page in (MarkdownIt().render(Path("m.md").read_text()), Path("c.html").read_text()):
        assert "=1+1|&lt;b&gt;&amp;*x*" in page and "<b>" not in page


@pytest.mark.parametrize("text", ["a|b", "_x_ y_z", "[a](b)", "`c` \\", "<i>&amp;", "a\\|b", "~~s~~ www.a.b http://c"])
def test_markdown_cells_read_back_as_written(text):
    page = (
        MarkdownIt().enable(["table", "strikethrough"]).render(markdown_table(TextTable((Heading("h"),), ((text,),))))
    )
    [cell] = ElementTree.fromstring(page).iter("td")
    assert (cell.text, len(cell)) == (text, 0)


def test_a_case_that_is_refused_leaves_the_others(cli, odd_strategies):
    done = cli("compare", DIGITS, "--strategy", "refuses,data_parallel", "--json", status=1)
    assert [each["strategy"] for each in done.json["results"]] == ["data_parallel"]
    assert "not to my taste" in done.json["refused"][0]["error"]
    assert "not to my taste" in cli("compare", DIGITS, "--strategy", "refuses", status=2).err


def test_an_interrupted_search_ends_the_comparison_with_what_it_has(cli, odd_strategies):
    done = cli("compare", DIGITS, "--strategy", "data_parallel,interrupted,greedy", "--json")
    assert [each["strategy"] for each in done.json["results"]] == ["data_parallel", "interrupted"]
    assert "2 of 3 cases" in done.err


def test_a_model_with_nothing_for_the_npu_is_still_shown(cli, tmp_path):
    model = saved(from_text("g (float[1,8] x) => (int64[2,M] y) { y = NonZero(x) }"), tmp_path / "g.onnx")
    assert "0 +CPU" in cli("compare", model, "--chart", "c.svg").out
    ElementTree.parse("c.svg")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--strategy", "gredy"], "Did you mean greedy?"),
        (["--batch", "1,0"], "--batch"),
        (["--ip", ","], "--ip is empty"),
        (["--chart", "c.png"], ".svg or .html"),
        (["--csv", "-", "--json"], "only one"),
        (["--csv", "x", "--markdown", "x"], "overwrite"),
    ],
)
def test_bad_flags_are_refused_before_any_work(cli, flags, cause):
    done = cli("compare", DIGITS, *flags, status=2)
    assert cause in done.err and "Lowering" not in done.err
