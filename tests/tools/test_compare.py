import csv
import io
import math
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from markdown_it import MarkdownIt
from PIL import Image

import mapper
from mapper.compiler import prepare
from mapper.io import output_kinds
from mapper.options.strategies import BUILT_IN_STRATEGIES
from mapper.tools.markup import Heading, TextTable, markdown_table
from tests.small_models import A080, A128, DIGITS, DIGITS_CALIBRATION, conv_model, from_text, split_model
from tests.tools.helpers import saved

SVG = "{http://www.w3.org/2000/svg}"
SEEDED = """
import math
from mapper import MapperError
from mapper.placement import Grid, Sketch, Spot

def place(context, most_layers=99, label=""):
    if len(context.problem.specs) > most_layers:
        raise MapperError("too many layers")
    for cycles in (math.inf, 9e4, 6e4 / (1 + context.settings.seed)):
        context.note(cycles, "guess")
    rows = 1 + context.settings.seed
    spots = {name: Spot(0, Grid(rows=min(rows, each.shape[0]))) for name, each in context.problem.specs.items()}
    return context.complete(Sketch(context.units(), tuple((name,) for name in spots), spots, 1))
"""


@pytest.fixture
def conv(cli):
    Path("seeded.py").write_text(SEEDED)
    return saved(conv_model(), Path("conv.onnx"))


def geomean(values):
    return math.exp(np.mean(np.log(list(values))))


def test_by_default_it_runs_every_strategy_but_exact_and_draws_them(cli, tmp_path):
    model = saved(split_model(), tmp_path / "split.onnx")
    results = cli("compare", model, "--ip", A080, "--effort", "fast", "--json", "--chart", "c.svg").json["results"]
    by_name = {each["strategy"]: each for each in results}
    assert list(by_name) == [name for name in BUILT_IN_STRATEGIES if name != "exact"]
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
    bars = [float(each.get("width")) for each in chart.iter(f"{SVG}rect") if each.get("height") == "16"][: len(results)]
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


def test_means_and_spread_follow_from_the_rows_and_every_format_records_the_run(cli, conv):
    flags = ("--strategy", "data_parallel,seeded.py", "--seeds", "1-2", "--batch", "1,2", "--exchange", "native")
    files = ("--csv", "c.csv", "--means-csv", "means.csv", "--markdown", "m.md", "--chart", "c.svg", "--dump", "dump")
    data = ("--calibration", f"digits={DIGITS_CALIBRATION}", "--precision", "int8", "--effort", "fast")
    done = cli("compare", conv, DIGITS, *flags, *files, *data, "--time-limit", 99, "--json").json
    rows = list(csv.DictReader(io.StringIO(Path("c.csv").read_text())))
    assert len(rows) == len(list(Path("dump").rglob("*.details.json"))) == 16
    assert {(row["network"], row["calibration"]) for row in rows} == {("conv", "synthetic"), ("digits", "data")}
    assert [float(row["end_to_end_ms"]) for row in rows] == [it["end_to_end_ms"]["native"] for it in done["results"]]

    assert [(each["batch"], each["cases"]) for each in done["means"]] == [(None, 4), (1, 2), (2, 2)]
    for means in done["means"]:
        own = [row for row in rows if means["batch"] in (None, int(row["batch"]))]
        seeded = means["strategies"][1]
        for key, speedup in (("latency_ms", "speedup"), ("end_to_end_ms", "end_to_end_speedup")):
            times = np.array([float(row[key]) for row in own]).reshape(-1, 2, 2)  # Case, strategy, seed.
            gains = [geomean(first) / geomean(second) for first, second in times]
            assert seeded[key] == pytest.approx(geomean(times[:, 1].flat))
            assert seeded[speedup] == pytest.approx(geomean(gains))
            assert seeded[f"{speedup}_range"] == pytest.approx([min(gains), max(gains)])
        assert seeded["wins"] == sum(gain >= 1 for gain in gains)
        seeds_ms = np.array([float(row["latency_ms"]) for row in own]).reshape(-1, 2, 2)[:, 1]
        assert 1 < seeded["seed_spread"] == pytest.approx(max(seeds_ms.max(1) / seeds_ms.min(1)))
    mean_rows = list(csv.DictReader(io.StringIO(Path("means.csv").read_text())))
    expected = [each for means in done["means"] for each in means["strategies"]]
    for row, each in zip(mean_rows, expected, strict=True):
        assert {key: type(each[key])(row[key]) for key in each.keys() & row.keys()}.items() <= each.items()
    assert f"| {expected[1]['speedup']:.2f}x |" in Path("m.md").read_text()

    assert (done["compiler_version"], done["effort"], done["seeds"]) == (mapper.__version__, "fast", [1, 2])
    assert [row["seed"] for row in rows] == [str(each["seed"]) for each in done["results"]] == ["1", "2"] * 8
    runs = {(row["compiler_version"], row["effort"], row["search_options"]) for row in (*rows, *mean_rows)}
    assert runs == {(mapper.__version__, "fast", "time_limit=99.0")}
    for name in ("m.md", "c.svg"):
        assert f"mapper {mapper.__version__}; effort fast; seeds 1, 2; --time-limit 99" in Path(name).read_text()


def test_the_means_are_over_the_cases_that_every_strategy_finished(cli, conv):
    unshaped = saved(from_text("g (float[1,3,H,W] x) => (float[1,3,H,W] y) { y = Relu(x) }"), Path("open.onnx"))
    strategies = ("--strategy", "seeded.py(most_layers=0),data_parallel,seeded.py(most_layers=3)")
    done = cli("compare", unshaped, conv, DIGITS, *strategies, "--json", "--markdown", "m.md", status=1)
    [means] = done.json["means"]
    assert [each["strategy"] for each in means["strategies"]] == ["data_parallel", "seeded.py:place(most_layers=3)"]
    assert [each["latency_ms"] for each in means["strategies"]] == [it["latency_ms"] for it in done.json["results"][:2]]
    assert means["cases"] == 1 and "for the NPU: digits on" in Path("m.md").read_text()
    assert done.err.count("no result for open") == 1
    shaped = cli("compare", unshaped, conv, "--strategy", "greedy", "--input-shape", "open:x=1x3x8x8")
    assert "Geometric means over 2 cases" in shaped.out


def test_the_searchs_plot_starts_at_zero_and_holds_only_estimates(cli, conv):
    done = cli("compare", conv, "--strategy", "data_parallel,seeded.py", "--chart", "c.svg", "--json")
    steps = done.json["results"][1]["search"]
    shapes = list(ElementTree.parse("c.svg").getroot().find(f"{SVG}g"))
    texts = [each.text for each in shapes]
    plot = shapes[texts.index("The search's progress") :]
    assert {"NPU latency, ms", "End to end, ms", "Moves tried", "Estimated latency, ms"} <= set(texts)
    [zero_y] = (float(each.get("y")) - 4 for each in plot if (each.text, each.get("text-anchor")) == ("0", "end"))
    heights = [zero_y - float(each.get("y")) - 1.5 for each in plot if each.tag == f"{SVG}rect"]
    assert len(heights) == len(steps) == 2
    assert heights[1] / heights[0] == pytest.approx(steps[1]["estimate_ms"] / steps[0]["estimate_ms"], abs=0.01)
    assert not any(each.get("stroke-dasharray") for each in plot)


def test_a_png_has_the_svgs_bars_and_only_mappers_own_pictures_are_replaced(cli, conv):
    command = ("compare", conv, "--strategy", r"data_parallel,seeded.py(label='$\bad{$ 字')", "--chart")
    for name in ("c.svg", "c.png", "c.PDF"):
        assert ("font lacks" in cli(*command, name).err) == (name != "c.svg")
        assert output_kinds.CHART.is_own(Path(name))
    svg, png = ElementTree.parse("c.svg").getroot(), Image.open("c.png")
    assert png.size == (2 * int(svg.get("width")), 2 * int(svg.get("height")))
    for bar in [each for each in svg.iter(f"{SVG}rect") if each.get("height") == "16"][:4]:
        end, y = float(bar.get("x")) + float(bar.get("width")), float(bar.get("y")) + 1
        inside, outside = ("#" + bytes(png.getpixel((2 * (end + step), 2 * y))[:3]).hex() for step in (-2, 2))
        assert inside == bar.get("fill") != outside
    recorded = f"mapper {mapper.__version__}; effort normal; seed 0."
    assert png.info["Description"] == recorded and recorded.encode() in Path("c.PDF").read_bytes()
    for name in ("users.png", "users.pdf"):
        png.convert("RGB").resize((8, 8)).save(name)
        assert "left alone" in cli(*command, name, status=2).err


def test_a_steady_state_is_shown_with_the_cost_of_the_first_inference(cli, conv):
    flags = ("--strategy", "local_search", "--effort", "fast", "--objective", "throughput", "--markdown", "m.md")
    [result] = cli("compare", conv, *flags, "--json").json["results"]
    page = Path("m.md").read_text()
    assert f"up to {result['first_inference_ms'] / result['latency_ms']:.2f}x" in page
    assert "--objective throughput" in page


def test_only_pdf_and_png_need_the_extra(cli, conv, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    said = cli("compare", conv, "--chart", "c.pdf", status=2).err
    assert "mapper[plot]" in said and "Lowering" not in said
    cli("compare", conv, "--strategy", "data_parallel", "--chart", "c.html")
    assert "NPU latency, ms" in Path("c.html").read_text()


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
    assert "2 of the results" in done.err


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
        (["--chart", "c.jpg"], ".svg, .html, .pdf or .png"),
        (["--seeds", "3-1"], "lower one first"),
        (["--seeds", "0-4000000000"], "over 1000 seeds"),
        (["--seed", "-1"], "--seed"),
        (["missing.onnx"], "missing.onnx"),
        (["--calibration", "digit=a.npz"], "Did you mean digits?"),
        (["--csv", "-", "--json"], "only one"),
        (["--csv", "x", "--markdown", "x"], "overwrite"),
    ],
)
def test_bad_flags_are_refused_before_any_work(cli, flags, cause):
    done = cli("compare", DIGITS, *flags, status=2)
    assert cause in done.err and "Lowering" not in done.err
