import csv
import io
import re
import shutil
import sys
from pathlib import Path

import pytest

import mapper
from mapper.options.strategy_call import StrategyCall, split_strategies
from tests.small_models import conv_model
from tests.tools.helpers import saved

GUIDE = Path(__file__).parents[2] / "docs/guides/strategies.md"
IDEA = """
from __future__ import annotations
import dataclasses
from mapper.placement import Grid, Sketch, Spot
from helpers import COLUMNS

@dataclasses.dataclass
class Unused:
    size: int

def place(context, columns=None, label=""):
    print("thinking")
    spots = {name: Spot(0, Grid(rows=columns or COLUMNS)) for name in context.problem.specs}
    return context.complete(Sketch(context.units(), tuple((name,) for name in spots), spots, 1))

def needs(context, depth): ...
def takes_nothing(): ...
def forgets(context): ...
def divides(context):
    return 1 / 0
def leaves(context):
    raise SystemExit(0)
"""


def write_idea(folder, columns):
    Path(folder).mkdir(exist_ok=True)
    Path(folder, "idea.py").write_text(IDEA)
    Path(folder, "helpers.py").write_text(f"COLUMNS = {columns}\n")


@pytest.fixture
def model(cli):
    write_idea(".", 2)
    return saved(conv_model(), Path("m.onnx"))


def test_the_guides_strategy_runs_from_its_file_with_the_guides_parameters(cli, model):
    page = GUIDE.read_text()
    Path("halves.py").write_text(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], encoding="utf-16")
    named = re.search(r"--strategy '(.*?)'", page)[1]
    results = cli("compare", model, "--strategy", named, "--json").json["results"]
    assert [each["strategy"] for each in results] == split_strategies(named)


def test_parameters_reach_the_function_in_compile_plan_and_python(cli, model):
    summary = cli("compile", model, "--strategy", "./idea.py ( columns = 3 )", "--json").json
    assert (summary["strategy"], len(summary["columns"])) == ("idea.py:place(columns=3)", 3)
    assert mapper.compile(model, strategy=summary["strategy"]) == summary
    planned = cli("plan", model, "--ip", summary["ip"], "--batch", 1, "--strategy", "idea.py(columns=3)", "--json").json
    assert cli("inspect", planned["assignments"][0]["snapshot"], "--json").json["columns"] == summary["columns"]


def test_an_edit_counts_at_once_and_nothing_is_left_behind(cli, model):
    path = list(sys.path)
    for columns in (2, 3):
        write_idea("ideas", columns)
        assert len(mapper.compile(model, strategy=Path("ideas/idea.py"))["columns"]) == columns
    assert sys.path == path and "helpers" not in sys.modules and not list(Path().rglob("__pycache__"))


def test_each_folder_has_its_own_helpers_and_names_stay_text(cli, model):
    write_idea("=a,b", 3)
    odd = f"idea.py:place(columns=1, label='../<b>$\\\\x$,)|{'x' * 300}')"
    flags = ("--strategy", "=a,b/idea.py", "--strategy", f"idea.py,{odd}", "--dump", "dump", "--chart", "c.html")
    rows = list(csv.DictReader(io.StringIO(cli("compare", model, *flags, "--csv", "-").out)))
    assert [row["strategy"] for row in rows] == ["'=a,b/idea.py:place", "idea.py:place", odd]
    assert len({row["latency_ms"] for row in rows}) == 3
    assert len(list(Path("dump").glob("*.details.json"))) == 3 and "<b>" not in Path("c.html").read_text()


@pytest.mark.parametrize(
    ("strategy", "cause"),
    [
        ("gone.py:place", "there is no file gone.py"),
        ("idea.py:plaec", "no function 'plaec'. Did you mean place?"),
        ("idea.py:COLUMNS", "is of type int"),
        ("idea.py:takes_nothing", "takes no Context"),
        ("idea.py:needs", "missing a required argument: 'depth'"),
        ("idea.py:needs(dept=1)", "unexpected keyword argument 'dept'. After the Context it takes: depth"),
        ("greedy(depth=1)", "It takes no parameters"),
        ("idea.py:place(3)", "Name each"),
        ("idea.py:place(columns=1, columns=2)", "twice"),
        ("idea.py:place(label=open('made', 'w'))", "not a plain value"),
        ("idea.py:place:columns=3", "FILE.py:FUNCTION(depth=8"),
        ("typo.py", "raised SyntaxError: expected ':'. Correct its code:\n  File \"typo.py\", line 1"),
        ("lonely.py", "No module named 'nowhere'"),
    ],
)
@pytest.mark.parametrize("command", ["compile", "compare", "plan"])
def test_a_strategy_that_cannot_be_called_is_refused_before_the_work(cli, model, command, strategy, cause):
    Path("typo.py").write_text("def place(context)\n")
    Path("lonely.py").write_text("import nowhere\n")
    said = cli(command, model, "--strategy", strategy, status=2).err
    assert cause in said and "Lowering" not in said and not Path("made").exists()


def test_a_fault_in_the_users_code_shows_their_line_and_none_of_ours(cli, model):
    said = cli("compile", model, "--strategy", "idea.py:divides", status=2).err
    line = IDEA.split("\n").index("    return 1 / 0") + 1
    assert "raised ZeroDivisionError" in said and re.findall(r'File "(.*)", line (\d+)', said) == [
        ("idea.py", str(line))
    ]
    done = cli("compare", model, "--strategy", "idea.py:leaves,idea.py:forgets,idea.py", "--json", status=1).json
    leaves, forgets = (each["error"] for each in done["refused"])
    assert "raised SystemExit" in leaves and "returned NoneType" in forgets and len(done["results"]) == 1


@pytest.mark.parametrize("line", [("compile", "m.onnx"), ("plan", "m.onnx"), ("zoo", ".", "-o", "out")])
@pytest.mark.parametrize("in_file", [True, False])
def test_no_setting_that_mapper_picks_up_runs_a_file(cli, model, monkeypatch, line, in_file):
    Path("marks.py").write_text("open('ran', 'w')\n")
    if in_file:
        Path("vaisw.ini").write_text("[devicemapper]\nforceClusterAlgorithm = marks.py:place\n")
    else:
        monkeypatch.setenv("VAISW_DEVICEMAPPER_FORCECLUSTERALGORITHM", "marks.py:place")
    assert "runs no file" in cli(*line, status=2).err and not Path("ran").exists()


def test_a_zoo_finds_the_file_from_its_manifest_and_its_cache_follows_the_content(cli, model):
    write_idea("zoo", 3)
    Path("zoo/zoo.toml").write_text('[models.m]\npath = "../m.onnx"\nstrategy = ["idea.py:place(label=\'a, b\')"]\n')

    def run(folder):
        done = cli("zoo", f"{folder}/zoo.toml", "-o", "out", "--no-pages", "--json")
        [result] = done.json["results"]
        assert result["strategy"] == "idea.py:place(label='a, b')"
        return len(result["columns"]), "cached" in done.err

    assert run("zoo") == (3, False)
    shutil.move("zoo", "moved")
    assert run("moved") == (3, True)
    write_idea("moved", 1)
    assert run("moved") == (1, False)
    assert "both be called" in cli("zoo", ".", "-o", "out", "--strategy", "idea.py,moved/idea.py", status=2).err


@pytest.mark.parametrize("value", [1e-3, -2, None, 'it\'s, (a) "b.py:c"\n', [1, (2, "é")], {"a": {1}}])
def test_a_strategys_name_reads_back_with_its_values(value):
    call = StrategyCall.read(f"a (1).py/b.py:f(z={value!r}, a=True)")
    assert (call.file, call.name, call.values()) == (Path("a (1).py/b.py"), "f", {"a": True, "z": value})
    assert StrategyCall.read(str(call)) == call and str(call).isprintable()
    assert split_strategies(f"greedy,{call},{call}") == ["greedy", str(call), str(call)]
