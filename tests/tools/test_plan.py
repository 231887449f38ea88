import functools
import itertools
import math
import random
import signal
import threading
from pathlib import Path

import pytest
from ortools.sat.python import cp_model

import mapper
import snapshot_format
from mapper.placement.search import solver
from mapper.runtime.board import Workload, conflict_between, shared_latencies_ms
from mapper.target import listed_targets, resolve_target
from mapper.tools.plan.candidates import IpAndBatch
from mapper.tools.plan.choose import BatchTime, choose
from mapper.tools.plan.demands import Goal, ModelDemand
from tests.small_models import A080, A128, conv_model, dense_model, from_text, split_model
from tests.tools.helpers import saved

IPS = ("VE2802_NPU_IP_O00_A304_M3", A128, A080, "VE2802_NPU_IP_O24_A112_M3")
BATCHES = (1, 8, 19)
AMD = ("--strategy", "data_parallel")
SMALL = ("--ip", ",".join(IPS), "--batch", ",".join(map(str, BATCHES)), *AMD, "--exchange", "zero-copy")


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """One waits for DDR and one for its cores."""
    folder = tmp_path_factory.mktemp("models")
    busy = from_text(
        "g (float[N,64,28,28] x) => (float[N,64,28,28] y) { y = Conv<pads=[1,1,1,1]>(x, w) }", w=(64, 64, 3, 3)
    )
    return saved(dense_model(768), folder / "dense.onnx"), saved(busy, folder / "busy.onnx")


@pytest.fixture(scope="module")
def brute_force(models, tmp_path_factory):
    """Each model's best rate alone, and for every legal pair of snapshots each model's (rate, ms), end to end."""
    folder, choices = tmp_path_factory.mktemp("brute") / "snapshot", [[], []]
    for (index, model), ip, batch in itertools.product(enumerate(models), IPS, BATCHES):
        summary = mapper.compile(model, ip=ip, batch=batch, strategy="data_parallel", output=folder)
        choices[index].append(
            (summary, Workload(model.stem, resolve_target(ip), snapshot_format.load(folder).programs))
        )
    alone = [max(1e3 * it["batch"] / it["end_to_end_ms"]["zero-copy"] for it, _ in each) for each in choices]
    outcomes = []
    for pair in itertools.product(*choices):
        summaries, workloads = zip(*pair, strict=True)
        if not conflict_between(*workloads):
            worst_ms = map(max, shared_latencies_ms(workloads), (each["latency_ms"] for each in summaries))
            times = [
                (it["batch"], ms + it["end_to_end_ms"]["zero-copy"] - it["latency_ms"])
                for it, ms in zip(summaries, worst_ms, strict=True)
            ]
            outcomes.append([(1e3 * batch / ms, ms) for batch, ms in times])
    return alone, outcomes


def test_it_equals_brute_force_without_placing_everything(cli, models, brute_force):
    alone, outcomes = brute_force
    result = cli("plan", *models, *SMALL, "--json").json
    best = max(min(dense[0] / alone[0], busy[0] / alone[1]) for dense, busy in outcomes)
    assert min(each["share"] for each in result["assignments"]) == pytest.approx(best, rel=1e-4)
    assert [each["alone_samples_per_s"] for each in result["assignments"]] == pytest.approx(alone, rel=1e-4)
    assert result["proven"] and result["placed"] < result["candidates"]


@pytest.mark.parametrize("share", [0.1, 0.5, 0.95])
def test_with_a_rate_for_one_it_equals_brute_force(cli, models, brute_force, share):
    _, outcomes = brute_force
    rate = share * max(busy[0] for _, busy in outcomes)
    dense, busy = cli("plan", *models, *SMALL, "--rate", f"busy={rate}", "--json").json["assignments"]
    assert busy["samples_per_s"] >= rate
    assert dense["samples_per_s"] == pytest.approx(max(one[0] for one, two in outcomes if two[0] >= rate), rel=1e-4)


def test_with_demands_for_all_it_has_the_widest_margin(cli, models, brute_force):
    alone, outcomes = brute_force
    rate, latency = 0.2 * alone[1], 2 * min(dense[1] for dense, _ in outcomes)
    demands = ("--latency", f"{models[0]}={latency}", "--rate", f"busy={rate}")
    dense, busy = cli("plan", *models, *SMALL, *demands, "--json").json["assignments"]
    best = max(min(latency / one[1], two[0] / rate) for one, two in outcomes)
    assert min(latency / dense["total_ms"], busy["samples_per_s"] / rate) == pytest.approx(best, rel=1e-4)


def test_it_says_which_demand_cannot_be_met_and_writes_nothing(cli, models, brute_force):
    alone, _ = brute_force
    done = cli("plan", *models, *SMALL, "--rate", f"dense=10,busy={1.1 * alone[1]}", "--json", status=1)
    assert [each["network"] for each in done.json["unmet"]] == ["busy"]
    assert "even with the device to itself" in done.err and done.json["assignments"] == []
    done = cli("plan", *models, *SMALL, "--rate", f"dense={0.99 * alone[0]},busy={0.99 * alone[1]}", status=1)
    assert "beside" in done.err and "The closest" in done.out
    assert not list(Path().glob("snapshot.*"))


def test_run_finds_the_latencies_that_it_promised(cli, models):
    chosen = cli("plan", *models, "--ip", f"{A128},{A080}", "--batch", "5", *AMD, "-o", "out", "--json").json[
        "assignments"
    ]
    assert {each["ip"] for each in chosen} == {A128, A080}
    ran = cli("run", "+".join(each["snapshot"] for each in chosen), "--json").json["models"]
    alone = [cli("inspect", each["snapshot"], "--json").json["latency_ms"] for each in chosen]
    worst = [max(each["latency_ms"], ms) for each, ms in zip(ran, alone, strict=True)]
    assert [each["latency_ms"] for each in chosen] == pytest.approx(worst) and sum(worst) > sum(alone)


def test_it_keeps_to_the_catalogue_and_two_ips_unless_told_otherwise(cli, tmp_path):
    model = saved(conv_model(), tmp_path / "conv.onnx")
    listed = {each.ip for each in listed_targets("VE2802")}

    def ips(*flags):
        chosen = cli("plan", model, model, model, "--batch", "1", *AMD, "--effort", "fast", "--json", *flags)
        assert [each["network"] for each in chosen.json["assignments"]] == ["conv", "conv_2", "conv_3"]
        return {each["ip"] for each in chosen.json["assignments"]}

    usual = ips("--device", "ve2802")
    assert len(usual) == 2 and usual <= listed
    assert len(ips("--max-ips", "1")) == 1
    assert len(ips("--device", "VE2302", "--any-ip", "--max-ips", "3")) == 3
    free = ips("--device", "VE2302", "--any-ip")
    assert len(free) == 2 and not free <= {each.ip for each in listed_targets("VE2302")}


def test_flags_reach_the_model_that_they_name(cli, tmp_path):
    open_size = from_text("g (float[N,3,H,W] image) => (float[N,3,H,W] y) { y = Relu(image) }")
    paths = saved(open_size, tmp_path / "open.onnx"), saved(split_model(), tmp_path / "split.onnx")
    flags = ("--input-shape", "image=1x3x8x8", "--precision", "split=bf16", "--batch", "2", "--batch", "open=3")
    out = cli("plan", *paths, "--ip", A080, *flags, "--effort", "fast").out
    assert "With local_search" in out and "take turns" in out
    first, second = (cli("inspect", f"snapshot.{A080}.{name}", "--json").json for name in ("open", "split"))
    assert (first["batch"], first["precision"], second["batch"], second["precision"]) == (3, "auto", 2, "bf16")
    assert first["strategy"] == "data_parallel"


def test_too_few_tries_still_give_a_division_but_no_proof(cli, models):
    result = cli("plan", *models, *AMD, "--tries", "1", "--json").json
    assert len(result["assignments"]) == 2 and result["placed"] <= 4 and not result["proven"]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--rate", "bussy=5"], "Did you mean busy?"),
        (["--rate", "1", "--rate", "2"], "given twice"),
        (["--latency", "0"], "above 0"),
        (["--rate", "nan"], "above 0"),
        (["--streams", "1.5"], "whole number"),
        (["--device", "any"], "demand nothing"),
        (["--device", "VE2302,VE2032"], "Did you mean"),
        (["--device", ","], "is empty"),
        (["--device", "VE2302", "--ip", A080], "not on the device"),
        (["--input-shape", "z=1x2"], "no model has an input 'z'"),
    ],
)
def test_bad_flags_are_refused(cli, models, flags, cause):
    assert cause in cli("plan", *models, *flags, status=2).err


@pytest.mark.parametrize("seed", range(40))
def test_the_solver_equals_enumeration(seed):
    generator = random.Random(seed)
    targets, max_ips = generator.sample(listed_targets("VE2802"), 5), generator.randint(1, 3)
    candidates = [IpAndBatch(target, batch) for target in targets for batch in (1, 4)]
    times = [
        {each: BatchTime(generator.uniform(0.5, 4), generator.uniform(0, 1)) for each in candidates} for _ in range(3)
    ]
    demands = [
        ModelDemand(10 ** generator.uniform(2.5, 3.5)),
        ModelDemand(None, generator.uniform(1, 6)),
        ModelDemand(10 ** generator.uniform(2.5, 3.5), generator.uniform(4, 16), generator.randint(1, 4)),
        ModelDemand(),
    ]
    goals = [Goal(ModelDemand(10 ** generator.uniform(-3, 9)))]
    goals += [Goal(generator.choice(demands), generator.random() < 0.6) for _ in range(2)]

    def score(division):
        used = {each.target for each in division}
        columns = [column for ip in used for column in range(ip.first_column, ip.first_column + ip.columns)]
        periods = {
            ip: sum(ms[each].npu_ms for ms, each in zip(times, division, strict=True) if each.target == ip)
            for ip in used
        }
        scores = [
            (goal, goal.demand.score(it.batch, periods[it.target] + ms[it].host_ms))
            for goal, it, ms in zip(goals, division, times, strict=True)
        ]
        if (
            len(used) > max_ips
            or len(set(columns)) < len(columns)
            or any(it < 1 for goal, it in scores if goal.is_hard)
        ):
            return -math.inf
        return min(it for goal, it in scores if not goal.is_hard)

    best = max(map(score, itertools.product(candidates, repeat=3)))
    solve = functools.partial(choose, times, goals, max_ips, work=10)
    chosen, is_proven = solve(above=0, excluded=())
    assert is_proven and (-math.inf if chosen is None else score(chosen)) == pytest.approx(best, rel=1e-5)
    if chosen:
        assert solve(above=best * 1.0001, excluded=()) == (None, True)
        assert solve(above=0, excluded=[chosen]).division != chosen


def test_a_solver_that_runs_out_of_work_proves_nothing(cli, models, monkeypatch):
    monkeypatch.setattr("mapper.tools.plan.run._SOLVER_WORK", {"normal": 0.0})
    assert "reached its limit" in cli("plan", *models, *SMALL, status=2).err
    monkeypatch.setattr("mapper.tools.plan.run._SOLVER_WORK", {"normal": 10.0})
    monkeypatch.setattr(
        "mapper.tools.plan.search.choose", lambda *args, **more: choose(*args, **more)._replace(is_proven=False)
    )
    result = cli("plan", *models, *SMALL, "--json").json
    assert len(result["assignments"]) == 2 and not result["proven"]


def test_an_invalid_problem_is_an_error():
    model = cp_model.CpModel()
    model.maximize(sum((1 << 40) * model.new_int_var(0, 1 << 40, "") for _ in range(2)))
    with pytest.raises(mapper.MapperError, match=r"CP-SAT refused.*overflow"):
        solver.solve(model, work=1)


def test_ctrl_c_stops_the_solver():
    """The shortest ruler with 16 marks and distinct distances takes far longer to prove than the limit allows."""
    model = cp_model.CpModel()
    marks = [model.new_int_var(0, 400, "") for _ in range(16)]
    for first, second in itertools.pairwise(marks):
        model.add(first < second)
    model.add_all_different(second - first for first, second in itertools.combinations(marks, 2))
    model.minimize(marks[-1])
    engine = cp_model.CpSolver()
    engine.parameters.num_workers, engine.parameters.max_deterministic_time = 1, 30
    threading.Timer(0.2, signal.pthread_kill, [threading.get_ident(), signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        solver.run_solver(engine, model)
    assert engine.response_proto.deterministic_time < 30
