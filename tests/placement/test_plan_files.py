"""Plans that users save and edit, and strategies that other packages add."""

import json
import re
from pathlib import Path

import pytest

from mapper.placement import plans_json, read_plans
from tests.placement.support import context_of, random_graph, random_plan
from tests.small_models import A080, DIGITS, ROOT
from tests.targets import tiny_target

RELEASED = Path(__file__).parents[1] / "released" / "digits.format1.plan.json"
COMPILE = ("compile", DIGITS, "--ip", A080, "--batch", 4, "--json")


@pytest.mark.parametrize("seed", range(5))
def test_any_plan_survives_saving(seed, tmp_path):
    problem = context_of(random_graph(seed), tiny_target(columns=6), 4).problem
    plans = (random_plan(problem, seed), random_plan(problem, seed + 1))
    (tmp_path / "plan.json").write_bytes(plans_json(plans))
    assert read_plans(tmp_path / "plan.json") == plans


def test_a_saved_plan_gives_the_same_program(cli):
    searched = cli(*COMPILE, "-o", "searched", "--save-plan", "plan.json").json
    replayed = cli(*COMPILE, "-o", "replayed", "--plan", "plan.json").json
    assert (replayed["strategy"], replayed["latency_ms"]) == ("plan", searched["latency_ms"])
    (program,) = Path("searched").glob("*.msgpack")
    assert program.read_bytes() == (Path("replayed") / program.name).read_bytes()


def test_a_format_1_plan_compiles(cli):
    assert cli(*COMPILE, "--plan", RELEASED).json["columns"] == list(range(16, 24))


def edited(change):
    document = json.loads(RELEASED.read_text())
    plan = document["subgraphs"][0]
    change(document, plan, plan["chains"][0]["layers"][0])
    Path("plan.json").write_text(json.dumps(document))
    return "plan.json"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda file, plan, layer: file.update(plan_format=2), "Upgrade mapper"),
        (lambda file, plan, layer: file.update(plan_format="1"), "Write the whole number 1"),
        (lambda file, plan, layer: file.pop("plan_format"), "is not a Plan"),
        (lambda file, plan, layer: plan["units"].update(columns=9), "exceed the 10"),
        (lambda file, plan, layer: plan["units"].update(samples=3), "do not divide a batch of 4"),
        (lambda file, plan, layer: plan["chains"].reverse(), "comes before"),
        (lambda file, plan, layer: plan["chains"].pop(), "is missing"),
        (lambda file, plan, layer: plan["chains"].append(plan["chains"][-1]), "stands 2 times"),
        (lambda file, plan, layer: plan["chains"][0].update(stripes={"width": 2}), "in no other way"),
        (lambda file, plan, layer: plan["chains"][-1].update(stripes={"rows": 2}), "alone in its chain"),
        (lambda file, plan, layer: layer.update(layer=layer["layer"] + "x"), "has no layer .* Did you mean"),
        (lambda file, plan, layer: layer.update(first_colum=1), "Did you mean first_column"),
        (lambda file, plan, layer: layer.update(first_column=4), "takes columns 4 to"),
        (lambda file, plan, layer: layer.update(split={"samples": 3}), "allows at most 2"),
        (lambda file, plan, layer: layer.update(split={"rows": 0}), ">= 1"),
        (lambda file, plan, layer: layer.update(tiles={"rows": 2}), "in a chain of several"),
        (lambda file, plan, layer: layer.update(home="ddr"), "home"),
    ],
)
def test_a_bad_plan_is_refused_with_its_cause(cli, change, message):
    assert re.search(message, " ".join(cli(*COMPILE, "-o", "out", "--plan", edited(change), status=2).err.split()))
    assert not Path("out").exists()


def test_the_strategy_in_the_docs_works_through_its_entry_point(cli, tmp_path, monkeypatch):
    page = (ROOT / "docs/guides/strategies.md").read_text()
    (tmp_path / "halves.py").write_text(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1])
    entry = re.search(r'\[project.entry-points."(.*)"\]\n(\w+) = "(.*)"', page)
    metadata = tmp_path / "halves-1.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: halves\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text(f"[{entry[1]}]\n{entry[2]} = {entry[3]}\nbroken = nowhere:place\n")
    monkeypatch.syspath_prepend(tmp_path)
    summary = cli("compile", DIGITS, "--ip", A080, "--strategy", "Halves", "--json").json
    assert summary["strategy"] == "halves"
    assert {16, 21} <= set(summary["columns"])
    assert "could not be loaded" in cli(*COMPILE, "--strategy", "broken", status=2).err
